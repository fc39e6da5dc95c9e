import { expect, test } from 'vitest';
import { openRegistry, registryPair, until } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';
import { codecs } from './codecs.ts';
import { ensureCluster, readClusterId, updateNode } from './index.ts';

test.concurrent.for(['check', 'write', 'remove'])('version 0 fences a %s', async (type, context) => {
  const { registry } = await registryPair(context);
  await registry.create('/fence');
  expect(await registry.write('/fence', 'moved', 0)).toBe(1);
  const transact = (version) =>
    registry.transact([
      { type: 'create', path: '/effect' },
      { type, path: '/fence', data: 'x', version },
    ]);

  await expect(transact(0)).rejects.toMatchObject({
    reason: 'bad-version',
    index: 1,
    path: registry.absolute('/fence'),
  });
  expect(await registry.read('/effect')).toBeUndefined();
  expect(await transact(1)).toEqual([0, type === 'write' ? 2 : undefined]);
});

test.concurrent('each refusal has its reason', async (context) => {
  const { registry } = await registryPair(context);
  await registry.ensure('/a/b');
  await expect(registry.create('/a')).rejects.toMatchObject({
    reason: 'node-exists',
    outcome: 'not-written',
  });
  await expect(registry.create('/x/y')).rejects.toMatchObject({ reason: 'no-node' });
  await expect(registry.remove('/a')).rejects.toMatchObject({ reason: 'not-empty' });
  await expect(registry.create('/😀')).rejects.toMatchObject({ reason: 'bad-path' });
});

test.concurrent('text is stored, and parents are empty and persistent, the root too', async (context) => {
  const registry = await openRegistry(context, { zookeeper: `${freshRoot()}/deeper/still/` });
  await Promise.all([registry.ensure('/a/b'), registry.ensure('/a/b')]);
  await registry.create('/a/b/leaf', '订单 😀', { ephemeral: true });
  expect(registry.root).toMatch(/^\/test-.*\/deeper\/still$/);
  expect(await registry.read('/a/b/leaf')).toMatchObject({ data: '订单 😀', owner: registry.session.id });
  expect(await registry.read('/a')).toMatchObject({ data: '', owner: undefined });
});

test.concurrent('a request near 1 MiB is refused alone, and the largest allowed one works', async (context) => {
  const { registry, events } = await registryPair(context);
  const halves = ['/a', '/b'].map((path) => ({ type: 'create', path, data: 'é'.repeat(270_000) }));
  await expect(registry.transact(halves)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  await registry.create('/large', 'x'.repeat(999_800));
  expect((await registry.read('/large')).data).toHaveLength(999_800);
  expect(events).toEqual([]);
});

test.concurrent('requests are pipelined, and take effect in order', async (context) => {
  const { registry, other, proxy } = await registryPair(context);
  proxy.drop('replies');
  const writes = Array.from({ length: 2000 }, (_, version) => registry.write('/', `${version}`, version));
  const settled = Promise.allSettled(writes);
  await until(async () => expect(await other.read('/')).toMatchObject({ data: '1999', version: 2000 }));
  proxy.heal();
  expect(new Set((await settled).map(({ reason }) => reason.outcome))).toEqual(new Set(['unknown']));
});

const increment = (tree, before = () => {}) =>
  updateNode(tree, '/count', codecs.offset, (count = 0) => {
    before();
    return count + 1;
  });

test.concurrent('racing updates all count', async (context) => {
  const { registry, other } = await registryPair(context);
  await Promise.all(Array.from({ length: 20 }, (_, i) => increment(i % 2 ? registry : other)));
  expect(await other.read('/count')).toMatchObject({ data: '20' });
});

test.concurrent.for(['requests', 'replies'])(
  'an update counts once when its %s are cut',
  async (lost, context) => {
    const { registry, proxy, events } = await registryPair(context, { sessionTimeoutMs: 60_000 });
    for (const expected of [1, 2]) {
      const updated = await increment(registry, () => void proxy.cutAfter(lost, 5));
      expect(updated).toEqual({ value: expected, version: expected - 1 });
    }
    expect(events.filter((event) => event === 'disconnected')).toHaveLength(2);
  },
);

test.concurrent('an update that cannot be settled says that its outcome is unknown', async (context) => {
  const { registry, proxy } = await registryPair(context, { sessionTimeoutMs: 2000 });
  await expect(increment(registry, () => proxy.drop('replies'))).rejects.toMatchObject({
    outcome: 'unknown',
  });
});

test.concurrent('brokers that start together agree on one cluster id', async (context) => {
  const zookeeper = freshRoot();
  const registries = await Promise.all([1, 2, 3].map(() => openRegistry(context, { zookeeper })));
  expect(await readClusterId(registries[0])).toBeUndefined();
  const ids = await Promise.all(registries.map((registry) => ensureCluster(registry)));
  expect(new Set(ids)).toEqual(new Set([await readClusterId(registries[0])]));
  expect(await registries[0].children('/brokers')).toEqual(['ids', 'replicas', 'topics']);
});

test.concurrent.for([
  [['/brokers/ids'], '', 'another system'],
  [['/brokers/ids', '/cluster/id'], '', 'another system'],
  [['/brokers', '/cluster'], '{"version":2,"id":"x"}', 'only version 1'],
])('a root with %j and %j is refused and left alone', async ([nodes, cluster, message], context) => {
  const { registry } = await registryPair(context);
  for (const path of nodes) await registry.ensure(path);
  if (cluster) await registry.write('/cluster', cluster);
  await expect(ensureCluster(registry)).rejects.toMatchObject({
    code: 'BAD_REGISTRY',
    message: expect.stringContaining(message),
  });
  expect(await registry.children('/')).toHaveLength(nodes.length);
});
