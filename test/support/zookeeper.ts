import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { parseConnectString } from '@metaq/common/zookeeper';
import { startZooKeeper, type ZooKeeperOptions } from '../../packages/testing/src/zookeeper/index.ts';
import { findInstalled } from '../../packages/testing/src/zookeeper/installed.ts';
import { installCommand } from '../../packages/testing/src/zookeeper/package-manager.ts';
import { startProxy } from './proxy.ts';

/** A connect string with a root of its own, not yet created, on the run's shared ZooKeeper. */
export function freshRoot() {
  return `${process.env.METAQ_LOCAL_ZOOKEEPER}/test-${randomUUID()}`;
}

/** A server for one test to stop and start, from the same source as the shared one. The test closes it. */
export async function ownZooKeeper(options: ZooKeeperOptions = {}) {
  const env = { ...process.env, METAQ_LOCAL_ZOOKEEPER: process.env.METAQ_TEST_ZOOKEEPER_SOURCE };
  const server = await startZooKeeper({ env, ...options, exclusive: true });
  // So that a test which could not pass with Docker fails everywhere.
  return Object.defineProperty(server, 'pid', {
    get() {
      throw new Error('A ZooKeeper in a container has no pid. Use installedZooKeeper.');
    },
  });
}

/** A server in a child process, for a test that signals it, sets its environment or joins it to others over loopback. */
export async function installedZooKeeper({ env: more, ...options }: ZooKeeperOptions = {}) {
  const env = { ...process.env, METAQ_LOCAL_ZOOKEEPER: '', ...more };
  if (findInstalled(env)) return startZooKeeper({ ...options, env });
  const fix = installCommand(env) ?? 'unpack a release and set ZOOKEEPER_HOME';
  throw new Error(`This test needs an installed ZooKeeper, even where Docker runs. To install it: ${fix}`);
}

/** A fault proxy in front of `zookeeper`, and the connect string that leads through it to the same root. */
export async function proxyZooKeeper(zookeeper: string) {
  const { servers, root } = parseConnectString(zookeeper);
  const proxy = await startProxy(servers[0]);
  return { proxy, zookeeper: proxy.address + root };
}

/** The answer to one of ZooKeeper's four-letter commands, or nothing if it gives none. */
export function askZooKeeper({ address }: { address: string }, command: string) {
  const socket = connect({ ...parseConnectString(address).servers[0], signal: AbortSignal.timeout(1000) });
  socket.write(command);
  return text(socket).catch(() => '');
}
