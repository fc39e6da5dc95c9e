import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { chown, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { watchdog } from '../../packages/testing/src/zookeeper/installed.ts';
import { QUIET_INSTALL, systemProgram } from './system-program.ts';

const DEBIAN_VERSIONS = '/usr/lib/postgresql';
const HOMEBREW_FOLDERS = ['/opt/homebrew', '/usr/local', '/home/linuxbrew/.linuxbrew'].map(
  (prefix) => `${prefix}/opt/postgresql@17/bin`,
);
const NO_CLUSTER = '/etc/postgresql-common/createcluster.d/metaq.conf';
/** PostgreSQL refuses to run as root. */
const NOBODY = { uid: 65534, gid: 65534 };

const PACKAGE = {
  // Debian makes a cluster and starts it as a service, unless it is told not to while the server is installed.
  apt: [
    `${QUIET_INSTALL} postgresql-common`,
    `mkdir -p ${dirname(NO_CLUSTER)}`,
    `sh -c 'echo create_main_cluster = false > ${NO_CLUSTER}'`,
    `${QUIET_INSTALL} postgresql`,
    `rm ${NO_CLUSTER}`,
  ],
  brew: 'postgresql@17',
};

export const POSTGRES = systemProgram('PostgreSQL', ['initdb'], PACKAGE, () => {
  const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS) : [];
  return [...versions.map((version) => join(DEBIAN_VERSIONS, version, 'bin')), ...HOMEBREW_FOLDERS];
});

/** An empty server that listens only on a socket in a private folder. `url` suits `pg` and `psql`. */
export async function startPostgres() {
  const initdb = POSTGRES.path();
  const folder = await mkdtemp(join(tmpdir(), 'metaq-pg-'));
  const user = process.getuid?.() === 0 ? NOBODY : undefined;
  const options = { ...user, cwd: folder, env: { PATH: process.env.PATH, LC_ALL: 'C' } };
  const removeFolder = () => rm(folder, { recursive: true, force: true });
  try {
    if (user) await chown(folder, user.uid, user.gid);
    const settings = ['-D', 'data', '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-sync'];
    await promisify(execFile)(initdb, settings, options);
    const stop = await serve(join(dirname(initdb), 'postgres'), options);
    return {
      url: `postgresql://postgres@/postgres?host=${encodeURIComponent(folder)}&port=5432`,
      close: () => stop().then(removeFolder),
    };
  } catch (error) {
    await removeFolder();
    throw error;
  }
}

async function serve(postgres: string, options: { cwd: string }) {
  const command = [postgres, '-D', 'data', '-k', options.cwd, '-h', '', '-c', 'fsync=off'];
  // SIGQUIT, unlike SIGKILL, lets the server give its shared memory back.
  const server = spawn('/bin/sh', ['-c', watchdog('QUIT'), 'postgres', ...command], {
    ...options,
    detached: true,
    stdio: ['pipe', 'ignore', 'pipe'],
  });
  const exited = once(server, 'close');
  await new Promise<void>((resolve, reject) => {
    let output = '';
    server.stderr.setEncoding('utf8').on('data', (text) => {
      output = `${output}${text}`.slice(-2000);
      if (output.includes('ready to accept connections')) resolve();
    });
    exited.then(() => reject(new Error(`PostgreSQL ended while starting: ${output}`)), reject);
  });
  return async () => {
    server.stdin.destroy();
    await exited;
  };
}
