import { MetaqError } from '@metaq/common/protocol';
import { parseConnectString } from '@metaq/common/zookeeper';
import { findDocker } from './docker.ts';
import { findInstalled } from './installed.ts';
import type { Launcher } from './launcher.ts';
import { installCommand, runInstall } from './package-manager.ts';

export interface SourceOptions {
  /** Allows the system's package manager to install ZooKeeper, when there is none and no Docker. */
  install?: boolean;
  /** Starts a server even if METAQ_LOCAL_ZOOKEEPER names a shared one, for a caller that needs to stop it. */
  exclusive?: boolean;
  /** Called with a notice before anything is installed. The default writes it to standard error. */
  say?: (line: string) => void;
  env?: NodeJS.ProcessEnv;
}

const SYSTEM = { findInstalled, findDocker, installCommand, runInstall };

const NO_ENGINE = { obstacle: 'no Docker engine answers', remedy: 'Start Docker' };
const NO_TESTCONTAINERS = {
  obstacle: 'the package testcontainers, which runs it in Docker, is missing',
  remedy: 'Install that beside metaq with "npm install --save-dev testcontainers"',
};

/** Decides where a local ZooKeeper comes from, and returns the address of a running one or a launcher for a new one. */
export async function chooseSource(options: SourceOptions, system = SYSTEM): Promise<Launcher | string> {
  const { install, exclusive, say = console.error, env = process.env } = options;
  // METAQ_ZOOKEEPER is deliberately ignored here, because it may name a production cluster.
  const forced = env.METAQ_LOCAL_ZOOKEEPER?.trim();
  if (forced === 'docker') {
    const docker = await system.findDocker();
    if (typeof docker === 'object') return docker;
    const { obstacle, remedy } = docker ? NO_TESTCONTAINERS : NO_ENGINE;
    refuse(`METAQ_LOCAL_ZOOKEEPER is "docker", but ${obstacle}. ${remedy}, or unset it.`);
  }
  if (forced && !exclusive) {
    parseConnectString(forced);
    return forced;
  }

  const found = system.findInstalled(env) ?? (await system.findDocker());
  if (typeof found === 'object') return found;

  const { obstacle, remedy } = found ? NO_TESTCONTAINERS : NO_ENGINE;
  const missing = `A local cluster needs ZooKeeper, but none is installed and ${obstacle}.`;
  const command =
    system.installCommand(env) ??
    refuse(`${missing} ${remedy}, or unpack a ZooKeeper release and set ZOOKEEPER_HOME to its folder.`);
  if (!install) refuse(`${missing} ${remedy}, or run: ${command}`);
  say(`${missing} Running: ${command}`);
  await system.runInstall(command, env);
  return (
    system.findInstalled(env) ??
    refuse(`ZooKeeper was not found after "${command}". Set ZOOKEEPER_HOME to its folder.`)
  );
}

function refuse(message: string): never {
  throw new MetaqError('ZOOKEEPER_UNAVAILABLE', message);
}
