import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { CONFIG_FILE, JVM_FLAGS, type Launcher, type RunningServer, scriptEnvironment } from './launcher.ts';

const DEBIAN_JAR = '/usr/share/java/zookeeper.jar';
const HOMEBREW_FOLDERS = ['/opt/homebrew/bin', '/usr/local/bin', '/home/linuxbrew/.linuxbrew/bin'];
/** This class runs standalone when one server is configured. Unlike ZooKeeperServerMain, it also purges old logs. */
const MAIN_CLASS = 'org.apache.zookeeper.server.quorum.QuorumPeerMain';
const KEPT_OUTPUT_LENGTH = 2000;

/**
 * Returns a shell script that execs the server, and forks a watchdog that signals their process group when standard
 * input closes. The kernel closes standard input however the parent dies, so the server never outlives it.
 */
export function watchdog(signal: 'KILL' | 'QUIT'): string {
  return `exec 3<&0; (read _ <&3; kill -${signal} 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-`;
}

export function findProgram(names: string[], folders: string[]): string | undefined {
  return folders.flatMap((folder) => names.map((name) => join(folder, name))).find(existsSync);
}

export function searchPath(env: NodeJS.ProcessEnv): string[] {
  return env.PATH?.split(delimiter).filter(Boolean) ?? [];
}

/** Looks for an installed ZooKeeper: in ZOOKEEPER_HOME, then Debian's package, then on the PATH or from Homebrew. */
export function findInstalled(env: NodeJS.ProcessEnv): Launcher | undefined {
  const command = process.platform === 'win32' ? undefined : findCommand(env);
  if (command === undefined) return undefined;
  return {
    source: 'installed',
    bindAddress: '127.0.0.1',
    launch: async (folder) => run(command, folder, env),
  };
}

function findCommand(env: NodeJS.ProcessEnv): string[] | undefined {
  const bin = (home: string | undefined): string[] => (home ? [join(home, 'bin')] : []);
  const script = (folders: string[]): string[] | undefined => {
    const found = findProgram(['zkServer', 'zkServer.sh'], folders);
    return found === undefined ? undefined : [found, 'start-foreground'];
  };
  const java = findProgram(['java'], [...bin(env.JAVA_HOME), ...searchPath(env)]);
  const debian =
    java && existsSync(DEBIAN_JAR) ? [java, ...JVM_FLAGS, '-cp', DEBIAN_JAR, MAIN_CLASS] : undefined;
  return script(bin(env.ZOOKEEPER_HOME)) ?? debian ?? script([...searchPath(env), ...HOMEBREW_FOLDERS]);
}

function run(command: string[], folder: string, env: NodeJS.ProcessEnv): RunningServer {
  const child = spawn('/bin/sh', ['-c', watchdog('KILL'), 'zookeeper', ...command, `./${CONFIG_FILE}`], {
    cwd: folder,
    // In an ASCII locale, Java cannot open a folder with other letters in its path.
    env: { ...env, ...scriptEnvironment('.'), LC_ALL: 'C.UTF-8' },
    // In its own process group ZooKeeper does not get Ctrl-C, so it stays up while the brokers stop.
    detached: true,
  });
  let output = '';
  const keep = (text: unknown): void => {
    output = `${output}${text}`.slice(-KEPT_OUTPUT_LENGTH);
  };
  child.stdout.setEncoding('utf8').on('data', keep);
  child.stderr.setEncoding('utf8').on('data', keep);
  child.on('error', keep);
  const exited = new Promise<string>((resolve) => child.on('close', () => resolve(output)));
  return {
    pid: child.pid,
    exited,
    // Killing ZooKeeper is safe, because it syncs each write before it answers, and it has no cleaner way to stop.
    async stop() {
      child.stdin.destroy();
      await exited;
    },
  };
}
