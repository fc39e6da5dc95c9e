import { codecs, paths, Registry, readNode } from '@metaq/common/zookeeper';
import { expect, type TestContext } from 'vitest';
import { valuesIn } from './batches.ts';
import { brokerSite, topicOn } from './embedded-broker.ts';
import { until } from './registry.ts';
import type { TestDisk } from './test-disk.ts';
import { freshRoot } from './zookeeper.ts';

type Started = Awaited<ReturnType<Awaited<ReturnType<typeof brokerSite>>['start']>>;

/** Replicas of broker 0 in this process. The first leads. */
export async function replicaSet(
  context: TestContext,
  count: number,
  { system = {}, disks = [] as TestDisk[], systemOf = (_replicaId: number) => ({}) } = {},
) {
  const site = await brokerSite(context);
  const replicas: Started[] = [];
  const zookeeper = { 'zk.zkConnect': site.zookeeper, 'zk.zkSessionTimeoutMs': 2000 };
  const start = async (replicaId: number, options = {}) => {
    const settings = { system: { replicaId, ...system, ...systemOf(replicaId) }, zookeeper };
    replicas[replicaId] = await site.start(settings, { disk: disks[replicaId], ...options });
    return replicas[replicaId];
  };
  const inSync = (replicaId: number) =>
    until(() => expect(replicas[replicaId].broker.readiness()).toEqual({ ready: true }));
  for (let replicaId = 0; replicaId < count; replicaId++)
    await start(replicaId).then(() => inSync(replicaId));
  const topicAt = (replicaId: number, topic?: string) =>
    until(async () => topicOn(await replicas[replicaId].connect(), topic)) as ReturnType<typeof topicOn>;
  const stop = (replicaId: number) => replicas[replicaId].broker.close();
  /** The set's node, with replica ids in place of storage ids. */
  const standing = async () => {
    const { members, leader, inSync, epoch } = await withRegistry(
      zookeeper['zk.zkConnect'],
      async (registry) => (await readNode(registry, paths.replicaSet(0), codecs.replicaSet)).value,
    );
    const idOf = (name) => Number(Object.keys(members).find((id) => members[id].storageId === name));
    return { leader: idOf(leader), inSync: inSync.map(idOf).sort(), epoch };
  };
  /** Copies the lasting nodes to a new root. After a call of what it gives, replicas start on that copy. */
  const snapshotRegistry = async () => {
    const copy = freshRoot();
    await withRegistry(site.zookeeper, (from) => withRegistry(copy, (to) => copyChildren(from, to, '')));
    return () => {
      zookeeper['zk.zkConnect'] = copy;
    };
  };
  return { ...site, replicas, start, stop, inSync, topicAt, standing, snapshotRegistry };
}

async function withRegistry<T>(zookeeper: string, use: (registry: Registry) => Promise<T>) {
  const registry = await Registry.connect({ zookeeper });
  return use(registry).finally(() => registry.close());
}

async function copyChildren(from: Registry, to: Registry, parent: string) {
  for (const name of await from.children(parent || '/')) {
    const path = `${parent}/${name}`;
    const node = await from.read(path);
    if (!node || node.owner) continue;
    await to.ensure(path);
    await to.write(path, node.data);
    await copyChildren(from, to, path);
  }
}

export async function readAll(topic: Awaited<ReturnType<typeof topicOn>>, count: number) {
  const values: unknown[] = [];
  const gaps: unknown[] = [];
  let offset = 0;
  await until(async () => {
    while (values.length < count) {
      const { reply, body } = await topic.fetch([offset]);
      const [found] = reply.partitions;
      expect(found?.[1]).toBeTypeOf('number');
      values.push(...valuesIn(body).values());
      if (found[5]) gaps.push(found[5]);
      offset = found[2];
    }
  });
  return { values, gaps };
}
