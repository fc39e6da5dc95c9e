import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { parseConnectString } from '@metaq/common/registry';
import { startZooKeeper, type ZooKeeperOptions } from '../../packages/testing/src/zookeeper/index.ts';
import { startProxy } from './proxy.ts';

/** A connect string with a root of its own, not yet created, on the run's shared ZooKeeper. */
export function freshRoot() {
  return `${process.env.METAQ_LOCAL_ZOOKEEPER}/test-${randomUUID()}`;
}

/** A server for one test to stop, start or freeze. The test closes it. */
export function ownZooKeeper(options: ZooKeeperOptions = {}) {
  return startZooKeeper({ ...options, exclusive: true });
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
