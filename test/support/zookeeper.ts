import { randomUUID } from 'node:crypto';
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
