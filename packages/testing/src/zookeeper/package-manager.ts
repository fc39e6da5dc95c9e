import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { MetaqError } from '@metaq/common/protocol';
import { findProgram, searchPath } from './installed.ts';

/** The shell command that installs ZooKeeper here, if this system has apt or Homebrew. */
export function installCommand(env: NodeJS.ProcessEnv): string | undefined {
  if (findProgram(['apt-get'], searchPath(env))) {
    const apt = process.getuid?.() === 0 ? 'apt-get' : 'sudo apt-get';
    // The library alone: the package "zookeeperd" would also start a system service.
    return `${apt} update && ${apt} install -y --no-install-recommends libzookeeper-java default-jre-headless`;
  }
  return findProgram(['brew'], searchPath(env)) && 'brew install zookeeper';
}

/** Runs it on the user's terminal, where sudo can ask for a password, and keeps standard output clean. */
export async function runInstall(command: string, env: NodeJS.ProcessEnv): Promise<void> {
  const [status] = await once(spawn(command, { shell: true, env, stdio: ['inherit', 2, 2] }), 'close');
  if (status !== 0) {
    throw new MetaqError(
      'ZOOKEEPER_UNAVAILABLE',
      `Installing ZooKeeper failed. Run this yourself, or start Docker, and try again: ${command}`,
    );
  }
}
