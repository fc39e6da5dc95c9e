import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { BENCH } from '../lab/settings.ts';
import { Unavailable } from '../lab/workspace.ts';

/** The programs that each peer needs, with Debian's package for each. */
const PROGRAMS: Record<string, Record<string, string>> = {
  rabbitmq: { 'rabbitmq-server': 'rabbitmq-server' },
  kafka: { javac: 'default-jdk-headless', mvn: 'maven', go: 'golang-go' },
  redis: { 'redis-server': 'redis-server' },
  nats: { 'nats-server': 'nats-server' },
};

// RabbitMQ's own script comes first: the one that Debian puts on the PATH changes user and folders.
const FOLDERS = ['/usr/lib/rabbitmq/bin', ...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];

function find(program: string): string | undefined {
  return FOLDERS.map((folder) => join(folder, program)).find(existsSync);
}

export function locate(program: string): string {
  const path = find(program);
  if (!path) throw new Unavailable(`${program} is not installed; --install installs it on Debian and Ubuntu`);
  return path;
}

/** Installs what these systems lack: as root by itself, and otherwise through sudo if `maySudo`. */
export function installPeers(systems: string[], { maySudo }: { maySudo: boolean }): void {
  const lacking = systems
    .flatMap((system) => Object.entries(PROGRAMS[system] ?? {}))
    .flatMap(([program, debianPackage]) => (find(program) ? [] : debianPackage));
  const isRoot = process.getuid?.() === 0;
  if (lacking.length === 0 || !find('apt-get') || !(isRoot || maySudo)) return;
  const [command = '', ...args] = [
    ...(isRoot ? [] : ['sudo']),
    'sh',
    join(BENCH, 'install-peers.sh'),
    ...lacking,
  ];
  console.error(`Running: ${command} ${args.join(' ')}`);
  const { status } = spawnSync(command, args, { stdio: ['inherit', 2, 2] });
  if (status !== 0) console.error('That failed. What it should have installed is shown as missing.');
}
