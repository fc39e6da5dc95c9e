import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { MetaqError } from '@metaq/common/protocol';
import { findProgram, searchPath } from './installed.ts';

export interface SystemPackage {
  /** The commands that install it on Debian, each to be run as root. */
  apt: string[];
  brew: string;
}

export const APT_INSTALL = 'apt-get install -y --no-install-recommends';

const ZOOKEEPER: SystemPackage = {
  // The library alone: the package "zookeeperd" would also start a system service.
  apt: [`${APT_INSTALL} libzookeeper-java default-jre-headless`],
  brew: 'zookeeper',
};

/** The shell command that installs a package here, if this system has apt or Homebrew. */
export function installCommand(env: NodeJS.ProcessEnv, { apt, brew } = ZOOKEEPER): string | undefined {
  if (findProgram(['apt-get'], searchPath(env))) {
    const sudo = process.getuid?.() === 0 ? '' : 'sudo ';
    return ['apt-get update', ...apt].map((step) => sudo + step).join(' && ');
  }
  return findProgram(['brew'], searchPath(env)) && `brew install ${brew}`;
}

/** Runs it on the user's terminal, where sudo can ask for a password, and keeps standard output clean. */
export async function tryInstall(command: string, env: NodeJS.ProcessEnv): Promise<boolean> {
  const [status] = await once(spawn(command, { shell: true, env, stdio: ['inherit', 2, 2] }), 'close');
  return status === 0;
}

export async function runInstall(command: string, env: NodeJS.ProcessEnv): Promise<void> {
  if (await tryInstall(command, env)) return;
  throw new MetaqError(
    'ZOOKEEPER_UNAVAILABLE',
    `Installing ZooKeeper failed. Run this yourself, or start Docker, and try again: ${command}`,
  );
}
