import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { createAdmin } from '@metaq/admin';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { CHECKOUT } from '../support/command.ts';
import { openProducer, readTopic } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { startScript } from '../support/script.ts';
import { ownZooKeeper } from '../support/zookeeper.ts';

let zookeeper: Awaited<ReturnType<typeof ownZooKeeper>>;
let cluster: Cluster;

beforeAll(async () => {
  zookeeper = await ownZooKeeper({ settings: { '4lw.commands.whitelist': 'conf,wchc', forceSync: 'no' } });
  cluster = await startCluster({ zookeeper: zookeeper.address, settings: { system: { numPartitions: 1 } } });
});
afterAll(async () => {
  await cluster?.close();
  await zookeeper.close();
});

const named = (prefix, count) => Array.from({ length: count }, (_, n) => `${prefix}-${n}`);

/** The most topics with this prefix that any one session watches, the broker's aside. */
async function watchedTopics(prefix) {
  const [host, port] = zookeeper.address.split(':');
  const socket = connect(Number(port), host);
  socket.write('wchc');
  const sessions = (await text(socket)).split(/^0x/m);
  const clients = sessions.filter((paths) => !paths.includes('/brokers/drains'));
  return Math.max(...clients.map((paths) => paths.split(`/topics/${prefix}-`).length - 1));
}

test('a keyed topic takes a few kilobytes of a producer', async (context) => {
  const { nextLine } = await startScript(
    context,
    `import v8 from 'node:v8';
    import vm from 'node:vm';
    import { createProducer } from '${CHECKOUT}/packages/producer/src/index.ts';
    v8.setFlagsFromString('--expose-gc');
    const usedBytes = () => (vm.runInNewContext('gc')(), process.memoryUsage().heapUsed);
    const producer = await createProducer({ zookeeper: '${cluster.zookeeper}', sessionTimeoutMs: 20000 });
    const send = (topics) => Promise.all(topics.map((topic) => producer.send(topic, 1, { key: 'a' })));
    await send(${JSON.stringify(named('warm', 10))});
    const before = usedBytes();
    await send(${JSON.stringify(named('heap', 50))});
    console.log((usedBytes() - before) / 50);`,
  );
  expect(Number(await nextLine())).toBeLessThan(40_000);
});

test('a deleted topic leaves no watch, and its successor gets every message', async (context) => {
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
  await using admin = await createAdmin({ zookeeper: cluster.zookeeper, sessionTimeoutMs: 20_000 });
  const topics = named('deleted', 3);
  for (const topic of topics) {
    await producer.send(topic, 'old', { key: 'a' });
    await producer.send(topic, 'old', { delayMs: 3_600_000 });
  }
  expect(await watchedTopics('deleted')).toBe(3);
  for (const topic of topics) await admin.deleteTopic(topic, { execute: true });
  await until(async () => expect(await watchedTopics('deleted')).toBe(0));

  await producer.send(topics[0], 'new', { key: 'a' });
  expect((await readTopic(cluster.zookeeper, topics[0], ['0-0'])).map(({ value }) => value)).toEqual(['new']);
});

test('idle topics are forgotten, and later sends to them are not taken for retries', async (context) => {
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, topicIdleMs: 20 });
  await producer.send('first-0', 'plain 1', { key: 'a' });
  await producer.send('first-0', 'delayed 1', { delayMs: 1 });
  await until(async () => {
    await Promise.all(named('idle', 110).map((topic) => producer.send(topic, 1)));
    expect(await watchedTopics('first')).toBe(0);
  });
  await until(async () => expect(await watchedTopics('idle')).toBe(100));

  await producer.send('first-0', 'plain 2', { key: 'a' });
  await producer.send('first-0', 'delayed 2', { delayMs: 1 });
  await until(async () => {
    const values = (await readTopic(cluster.zookeeper, 'first-0', ['0-0'])).map(({ value }) => value);
    expect(values.sort()).toEqual(['delayed 1', 'delayed 2', 'plain 1', 'plain 2']);
  });
});
