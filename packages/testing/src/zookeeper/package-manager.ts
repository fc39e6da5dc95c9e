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
  // Only the library is installed, because the package "zookeeperd" would also start a system service.
  apt: [`${APT_INSTALL} libzookeeper-java default-jre-headless`],
  brew: 'zookeeper',
};

/** Returns the shell command that installs a package, if this system has apt or Homebrew. */
export function installCommand(env: NodeJS.ProcessEnv, { apt, brew } = ZOOKEEPER): string | undefined {
  if (findProgram(['apt-get'], searchPath(env))) {
    const sudo = process.getuid?.() === 0 ? '' : 'sudo ';
    return ['apt-get update', ...apt].map((step) => sudo + step).join(' && ');
  }
  return findProgram(['brew'], searchPath(env)) && `brew install ${brew}`;
}

/** Runs the command on the user's terminal, so that sudo can ask for a password. Its output goes to standard error. */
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
