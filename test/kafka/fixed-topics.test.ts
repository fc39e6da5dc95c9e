import { createAdmin } from '@metaq/admin';
import { codecs, paths, Registry, readNode, updateNode } from '@metaq/common/zookeeper';
import { Partitioners } from 'kafkajs';
import { expect, test } from 'vitest';
import { DescribeConfigs } from '../../packages/broker/src/protocols/kafka/apis/configs.ts';
import { FindCoordinator } from '../../packages/broker/src/protocols/kafka/apis/groups/find-coordinator.ts';
import { Metadata } from '../../packages/broker/src/protocols/kafka/apis/metadata.ts';
import { brokerSite } from '../support/embedded-broker.ts';
import { replicaSet } from '../support/embedded-set.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { assignmentOf, RawGroupClient } from '../support/kafka-groups.ts';
import { createKafkaTopic, errorNameOf, leadersOf, topicMetadata } from '../support/kafka-topics.ts';
import { kcat } from '../support/kcat.ts';
import { openProducer } from '../support/producers.ts';
import { until } from '../support/registry.ts';
import { freshRoot, proxyZooKeeper } from '../support/zookeeper.ts';

async function cluster(context, brokerIds, topics = { elastic: { numPartitions: 2 } }) {
  const site = await brokerSite(context);
  const brokers = {};
  const start = async (brokerId, zookeeper = site.zookeeper, options = {}) => {
    const settings = { system: { brokerId }, zookeeper: { 'zk.zkConnect': zookeeper }, topics };
    brokers[brokerId] = (await site.start(settings, options)).broker;
    return kafkaClient(context, brokers[brokerId].kafkaPort);
  };
  const clients = [];
  for (const brokerId of brokerIds) clients.push(await start(brokerId));
  const admin = await createAdmin({ zookeeper: site.zookeeper });
  const registry = await Registry.connect({ zookeeper: site.zookeeper });
  context.onTestFinished(() => Promise.all([admin.close(), registry.close()]));
  const nodeOf = async (topic) => (await readNode(registry, paths.topic(topic), codecs.topic)).value;
  return { zookeeper: site.zookeeper, brokers, start, client: clients[0], admin, registry, nodeOf };
}

const javaPartitioner = Partitioners.DefaultPartitioner();

function javaPartitionOf(key, partitions) {
  const partitionMetadata = partitions.map((_, partitionId) => ({ partitionId, leader: 0 }));
  return partitions[javaPartitioner({ topic: 't', partitionMetadata, message: { key: Buffer.from(key) } })];
}

const KEYS = [
  '',
  'a',
  'ab',
  'abc',
  'abcd',
  'ünïcödé',
  '订单',
  '😀',
  Buffer.from([0xff, 0xfe, 0x80]),
  ...'0123456789',
];

test("a fixed topic's keys go where Java's producer puts them, however they are sent", async (context) => {
  const { zookeeper, brokers, start, admin, nodeOf } = await cluster(context, [0, 1]);
  const name = 'x'.repeat(249);
  const created = await admin.createTopic(name, { totalPartitions: 5 });
  expect(created.settings).toEqual({ totalPartitions: '5' });
  await start(2);
  const { producer } = await openProducer(context, { zookeeper });
  const addresses = Object.values(brokers).map(({ port }) => `127.0.0.1:${port}`);
  const { producer: direct } = await openProducer(context, { brokers: addresses });
  const placesBy = async (sender) =>
    (await Promise.all(KEYS.map((key) => sender.send(name, 'v', { key })))).map(({ partition }) => partition);
  const five = ['0-0', '0-1', '0-2', '1-0', '1-1'];
  expect(await placesBy(producer)).toEqual(KEYS.map((key) => javaPartitionOf(key, five)));
  expect(await placesBy(direct)).toEqual(KEYS.map((key) => javaPartitionOf(key, five)));

  await producer.transaction((transaction) => transaction.send(name, 'staged', { key: 'k' }));
  await producer.send(name, 'delayed', { key: 'k', delayMs: 1 });
  const home = javaPartitionOf('k', five);
  await until(async () =>
    expect((await admin.browse(name, { key: 'k' })).messages).toMatchObject([
      { partition: home },
      { partition: home },
    ]),
  );
  expect(await nodeOf(name)).not.toHaveProperty('keys');

  const grown = await admin.alterTopic(name, { totalPartitions: 7 });
  expect(grown.partitions.map(({ partition, kafkaPartition }) => [partition, kafkaPartition])).toEqual(
    [...five, '2-0', '2-1'].map((partition, number) => [partition, number]),
  );
  const seven = KEYS.map((key) => javaPartitionOf(key, [...five, '2-0', '2-1']));
  await until(async () => expect(await placesBy(producer)).toEqual(seven));

  for (const [topic, settings, text] of [
    [name, { totalPartitions: 6 }, 'cannot shrink'],
    [name, { totalPartitions: null }, 'stays fixed'],
    [name, { numPartitions: 9 }, 'takes totalPartitions'],
    ['elastic', { totalPartitions: 9 }, 'cannot become fixed'],
  ])
    await expect(admin.alterTopic(topic, settings)).rejects.toThrow(text);
  await expect(admin.drainBroker(1)).rejects.toThrow('which is fixed');
});

test('the numbers of a removed or drained broker go to new partitions, and no others change', async (context) => {
  const { zookeeper, brokers, start, client, admin } = await cluster(context, [5, 1]);
  await admin.createTopic('fixed', { totalPartitions: 2 });
  await start(0);
  await admin.alterTopic('elastic', { numPartitions: 1 });
  expect(await leadersOf(client, 'elastic')).toEqual([5, 5, 1, 1, 0, 0]);

  await brokers[1].close();
  expect(await leadersOf(client, 'fixed')).toEqual([-1, 5]);
  await admin.removeBroker(1, { execute: true, acceptDataLoss: true });
  const { producer } = await openProducer(context, { zookeeper });
  const sent = await Promise.all(KEYS.map((key) => producer.send('fixed', 'v', { key })));
  expect(sent.map(({ partition }) => partition)).toEqual(
    KEYS.map((key) => javaPartitionOf(key, ['0-0', '5-0'])),
  );
  expect((await admin.describeTopic('elastic')).partitionCount).toBe(4);
  expect(await leadersOf(client, 'elastic')).toEqual([5, 5, 0, 5, 0, 0]);

  await admin.deleteTopic('fixed', { execute: true });
  // A running Kafka consumer would take its offsets along to the new partitions.
  await producer.send('elastic', 'v', { partition: '0-0' });
  const port = await until(async () => {
    const { coordinators } = await client.request(FindCoordinator, { keys: ['g'] });
    expect(coordinators[0].errorCode).toBe(0);
    return coordinators[0].port;
  });
  const member = await new RawGroupClient(context, port).lead(assignmentOf('elastic', [4]));
  expect(await member.commit(1, { topic: 'elastic', partition: 4 })).toBe('NONE');
  await admin.drainBroker(0, { wait: false });
  await until(async () =>
    expect((await admin.drainBroker(0, { wait: false })).waitingFor).toEqual([
      expect.stringContaining('Stop its Kafka consumers'),
    ]),
  );
  await member.leave();
  await admin.drainBroker(0);
  expect(await leadersOf(client, 'elastic')).toEqual([5, 5, 5, 5, 5, 5]);
});

test('the numbers come back from the data folders when ZooKeeper has lost them', async (context) => {
  const { brokers, start, admin } = await cluster(context, [1, 0]);
  await admin.createTopic('fixed', { totalPartitions: 3 });
  await admin.alterTopic('elastic', { numPartitions: 3 });
  const before = await leadersOf(await start(2), 'elastic');
  expect(before.slice(0, 4)).toEqual([1, 1, 0, 0]);
  await admin.alterTopic('elastic', { acceptPublish: true });
  for (const broker of Object.values(brokers)) await broker.close();

  const empty = freshRoot();
  const client = await start(0, empty, { adoptRegistry: true });
  // The other brokers' partitions are not replaced, since those brokers were not removed.
  expect(await leadersOf(client, 'fixed')).toEqual([0, 0, -1]);
  for (const brokerId of [2, 1]) await start(brokerId, empty, { adoptRegistry: true });
  expect(await leadersOf(client, 'fixed')).toEqual([0, 0, 1]);
  expect(await leadersOf(client, 'elastic')).toEqual(before);
});

test('partitions that a broker of 0.1.0 adds are numbered, and it keeps fixed topics from being made', async (context) => {
  const { client, admin, registry, nodeOf } = await cluster(context, [3]);
  const member = { storageId: 's', host: 'localhost', port: 1, httpPort: 1, hasJoined: true };
  const set = { epoch: 1, leader: 's', inSync: ['s'], losses: 0, members: { 0: member } };
  await updateNode(registry, paths.replicaSet(0), codecs.replicaSet, () => set);
  await updateNode(registry, paths.topic('elastic'), codecs.topic, (node) => ({
    ...node,
    brokers: { ...node.brokers, 0: { readable: 1, writable: 1 } },
  }));
  await until(async () => expect(await leadersOf(client, 'elastic')).toEqual([3, 3, -1]));
  expect((await nodeOf('elastic')).numbering.spans).toEqual([
    ['3-0', 2],
    ['0-0', 1],
  ]);
  await expect(admin.createTopic('t', { totalPartitions: 1 })).rejects.toThrow('last ran metaq 0.1.0');
});

test("a Kafka producer's key stops an elastic topic from growing onto new brokers", async (context) => {
  const { brokers, start, client, admin, nodeOf } = await cluster(context, [0], { keyed: {}, plain: {} });
  const bootstrap = `127.0.0.1:${brokers[0].kafkaPort}`;
  await kcat(bootstrap, ['-P', '-t', 'keyed', '-k', 'k'], { input: 'a\n' });
  await kcat(bootstrap, ['-P', '-t', 'plain'], { input: 'a\n' });
  await until(async () => expect((await nodeOf('keyed')).numbering.hasKafkaKeys).toBe(true));
  await start(1);
  expect(await leadersOf(client, 'plain')).toEqual([0, 1]);
  expect(await leadersOf(client, 'keyed')).toEqual([0]);
  await expect(admin.drainBroker(0)).rejects.toThrow('has keys from Kafka producers');
  await admin.alterTopic('keyed', { numPartitions: 2 });
  expect(await leadersOf(client, 'keyed')).toEqual([0, 0]);
});

test('a follower answers for the cluster, creates topics, and lists only live nodes', async (context) => {
  const set = await replicaSet(context, 2);
  const follower = kafkaClient(context, set.replicas[1].broker.kafkaPort);
  const created = await createKafkaTopic(follower, 't', { partitionCount: 1, replicationFactor: 2 });
  expect(created).toMatchObject({ errorCode: 0, replicationFactor: 2 });
  const both = [0, 1_000_000];
  expect((await topicMetadata(follower, 't')).partitions).toMatchObject([
    { leaderId: 0, leaderEpoch: -1, replicas: both, inSync: both, offline: [] },
  ]);
  await set.stop(0);
  await until(async () =>
    expect(await follower.request(Metadata, { topics: [{ name: 't' }] })).toMatchObject({
      brokers: [{ nodeId: 1_000_000, port: set.replicas[1].broker.kafkaPort }],
      topics: [{ partitions: [{ leaderId: 1_000_000, offline: [0] }] }],
    }),
  );
});

test('Metadata is answered while ZooKeeper is down, and changes are refused', async (context) => {
  const { zookeeper, start } = await cluster(context, [0], { '*': {} });
  const { proxy, zookeeper: proxied } = await proxyZooKeeper(zookeeper);
  const client = await start(1, proxied);
  await createKafkaTopic(client, 't', { partitionCount: 2 });
  await proxy.close();
  await until(async () =>
    expect(errorNameOf(await topicMetadata(client, 'new', true))).toBe('LEADER_NOT_AVAILABLE'),
  );
  expect(await leadersOf(client, 't')).toEqual([0, 1]);
  const { resources } = await client.request(DescribeConfigs, {
    resources: [{ resourceType: 2, resourceName: 't' }],
  });
  expect(resources.map(errorNameOf)).toEqual(['NONE']);
  expect((await createKafkaTopic(client, 'other')).errorMessage).toContain('has lost ZooKeeper');
});
