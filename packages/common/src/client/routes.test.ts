import { expect, test, vi } from 'vitest';
import { registryPair, until } from '../../../../test/support/registry.ts';
import { codecs, ensureCluster, paths, updateNode } from '../zookeeper/index.ts';
import { Routes } from './routes.ts';

const brokerData = (port) =>
  codecs.broker.encode({ host: 'h', port, httpPort: 1, replicaId: 0, storageId: 's', epoch: 1 });
const setTopic = (writer, name, brokers) =>
  updateNode(writer, paths.topic(name), codecs.topic, () => ({ id: 7, brokers }));

async function setUp(context) {
  const { registry, other: writer, proxy } = await registryPair(context);
  const logger = { debug() {}, info() {}, warn: vi.fn(), error: vi.fn() };
  return { writer, registry, proxy, logger, routes: await Routes.open(registry, logger) };
}

test.concurrent('a client that starts before any broker learns of brokers and topics', async (context) => {
  const { writer, routes } = await setUp(context);
  const changes = [];
  routes.on('change', (topic) => changes.push(topic));
  expect(await routes.watch('a/b')).toBeUndefined();
  expect([routes.clusterId, routes.brokers.size]).toEqual([undefined, 0]);

  changes.length = 0;
  const clusterId = await ensureCluster(writer);
  await writer.create(paths.broker(10), brokerData(8123), { ephemeral: true });
  await setTopic(writer, 'a/b', { 10: { readable: 2, writable: 1 }, 2: { readable: 1, writable: 1 } });
  await until(() => expect(routes.topic('a/b')).toBeDefined());

  expect(routes.topic('a/b')).toMatchObject({
    id: 7,
    readable: ['2-0', '10-0', '10-1'],
    writable: ['2-0', '10-0'],
  });
  await until(() => expect(routes.brokers.get(10)).toMatchObject({ port: 8123, registered: true }));
  expect(routes.clusterId).toBe(clusterId);
  expect(new Set(changes)).toEqual(new Set([undefined, 'a/b']));

  await writer.remove(paths.topic('a/b'));
  await writer.close();
  expect(await routes.refresh('a/b')).toBeUndefined();
  await until(() => expect(routes.brokers.get(10)).toMatchObject({ port: 8123, registered: false }));
});

test.concurrent('routes outlast an outage, and catch up after it', async (context) => {
  const { writer, registry, routes, proxy } = await setUp(context);
  await ensureCluster(writer);
  await writer.create(paths.broker(0), brokerData(1));
  await setTopic(writer, 'steady', { 0: { readable: 1, writable: 1 } });
  await setTopic(writer, 'growing', { 0: { readable: 1, writable: 1 } });
  const steady = await routes.watch('steady');
  const before = await routes.watch('growing');
  await until(() => expect(routes.brokers.has(0)).toBe(true));

  proxy.refuse();
  await until(() => expect(registry.connected).toBe(false));
  await setTopic(writer, 'growing', { 0: { readable: 2, writable: 2 } });
  expect(await routes.watch('growing')).toBe(before);
  expect(routes.brokers.get(0).registered).toBe(true);

  proxy.heal();
  await until(() => expect(routes.topic('growing').writable).toEqual(['0-0', '0-1']));
  expect(await routes.refresh('steady')).toBe(steady);
});

test.concurrent('a node that cannot be decoded harms only itself', async (context) => {
  const { writer, routes, logger } = await setUp(context);
  await ensureCluster(writer);
  await writer.create(paths.broker(0), brokerData(1));
  await writer.create(paths.broker(1), 'meta://h:8123');
  await writer.create(`${paths.brokerIds}/notes`, 'x');
  await writer.create(paths.topic('bad'), '{"id":1,"brokers":{"0":{"readable":1e9,"writable":1}}}');
  await setTopic(writer, 'good', { 0: { readable: 1, writable: 1 } });

  await expect(routes.watch('bad')).rejects.toMatchObject({
    code: 'BAD_REGISTRY',
    message: expect.stringContaining(writer.absolute('/topics/bad')),
  });
  const good = await routes.watch('good');
  // The brokers have a view of their own, which reading a topic does not wait for.
  await until(() => expect([[...routes.brokers.keys()], routes.faults.length]).toEqual([[0], 2]));

  await writer.write(paths.topic('good'), 'oops');
  expect(await routes.refresh('good')).toBe(good);
  expect(routes.faults).toHaveLength(3);
  expect(logger.warn).toHaveBeenCalledTimes(3);

  await Promise.all([paths.broker(1), paths.topic('good')].map((path) => writer.remove(path)));
  await writer.write(paths.topic('bad'), '{"id":1,"brokers":{}}');
  expect(await routes.refresh('bad')).toMatchObject({ id: 1, readable: [] });
  await until(() => expect(routes.faults).toEqual([]));
});

test.concurrent("another system's root is refused", async (context) => {
  const { writer, registry } = await setUp(context);
  await writer.ensure('/brokers/ids');
  await expect(Routes.open(registry)).rejects.toMatchObject({ code: 'BAD_REGISTRY' });
});
