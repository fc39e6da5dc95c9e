import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { expect, test } from 'vitest';
import {
  AlterConfigs,
  DescribeConfigs,
  IncrementalAlterConfigs,
} from '../../packages/broker/src/protocols/kafka/apis/configs.ts';
import { DescribeLogDirs } from '../../packages/broker/src/protocols/kafka/apis/log-dirs.ts';
import { DescribeCluster, Metadata } from '../../packages/broker/src/protocols/kafka/apis/metadata.ts';
import {
  CreatePartitions,
  CreateTopics,
  DeleteTopics,
} from '../../packages/broker/src/protocols/kafka/apis/topics.ts';
import { batchOf } from '../support/batches.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import {
  configsOf,
  createKafkaTopic,
  errorNameOf,
  leadersOf,
  topicMetadata,
} from '../support/kafka-topics.ts';
import { kcat } from '../support/kcat.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';

/** Starts brokers 0 and 1, which let only `auto.*` be created by use, with a client of each. */
async function twoBrokers(context) {
  const site = await brokerSite(context);
  const topics = { 'auto.*': { numPartitions: 2 }, elastic: {} };
  const brokers = [];
  for (const brokerId of [0, 1]) brokers.push(await site.start({ system: { brokerId }, topics }));
  const [first, second] = brokers.map(({ broker }) => kafkaClient(context, broker.kafkaPort));
  const admin = await createAdmin({ zookeeper: site.zookeeper });
  context.onTestFinished(() => admin.close());
  return { ...site, brokers, first, second, admin };
}

const topicResource = (resourceName) => ({ resourceType: 2, resourceName });

async function configOf(client, topic, name) {
  const { resources } = await client.request(DescribeConfigs, {
    resources: [{ ...topicResource(topic), names: [name] }],
  });
  return resources[0].configs[0];
}

test('a topic is usable through every node once its creation is answered, and grows', async (context) => {
  const { brokers, first, second, admin } = await twoBrokers(context);
  const created = await createKafkaTopic(first, 'orders', { partitionCount: 3 });
  expect(created).toMatchObject({ errorCode: 0, partitionCount: 3, replicationFactor: 1 });
  expect(await leadersOf(second, 'orders')).toEqual([0, 0, 1]);
  expect(await (await topicOn(await brokers[1].connect(), 'orders')).produce(batchOf(['a']))).toBe(0);
  const byId = await second.request(Metadata, { topics: [{ name: null, topicId: created.topicId }] });
  expect(byId.topics).toMatchObject([{ name: 'orders', topicId: created.topicId }]);

  // The odd partition goes to the broker that has fewer.
  await createKafkaTopic(second, 'single', { partitionCount: 1 });
  expect(await leadersOf(first, 'single')).toEqual([1]);

  const grow = async (name, count, assignments = null) =>
    (await second.request(CreatePartitions, { topics: [{ name, count, assignments }] })).topics[0];
  expect((await grow('orders', 6)).errorCode).toBe(0);
  expect((await grow('orders', 7, [{ nodeIds: [0] }])).errorCode).toBe(0);
  expect(await leadersOf(first, 'orders')).toEqual([0, 0, 1, 0, 1, 1, 0]);
  expect(errorNameOf(await grow('orders', 7))).toBe('INVALID_PARTITIONS');
  expect(errorNameOf(await grow('orders', 9, [{ nodeIds: [0] }]))).toBe('INVALID_REPLICA_ASSIGNMENT');
  expect(errorNameOf(await grow('elastic', 9))).toBe('POLICY_VIOLATION');
  expect(errorNameOf(await grow('missing', 9))).toBe('UNKNOWN_TOPIC_OR_PARTITION');
  expect((await admin.describeTopic('orders')).partitionCount).toBe(7);

  const { folders } = await second.request(DescribeLogDirs, {
    topics: [{ name: 'orders', partitions: [0, 2, 4] }],
  });
  const [{ partitions }] = folders[0].topics;
  expect(partitions.map(({ partition, sizeBytes }) => [partition, sizeBytes > 0])).toEqual([
    [2, true],
    [4, false],
  ]);
  const listing = JSON.parse(await kcat(`127.0.0.1:${brokers[0].broker.kafkaPort}`, ['-L', '-J']));
  expect(listing.topics.map(({ topic, partitions }) => [topic, partitions.length])).toEqual([
    ['elastic', 2],
    ['orders', 7],
    ['single', 1],
  ]);
});

test('a creation that cannot be honoured is refused, and leaves nothing behind', async (context) => {
  const { first } = await twoBrokers(context);
  const refusals = [
    ['elastic', {}, 'TOPIC_ALREADY_EXISTS'],
    ['a b', {}, 'INVALID_TOPIC_EXCEPTION'],
    ['..', {}, 'INVALID_TOPIC_EXCEPTION'],
    ['x'.repeat(250), {}, 'INVALID_TOPIC_EXCEPTION'],
    ['t', { partitionCount: 0 }, 'INVALID_PARTITIONS'],
    ['t', { partitionCount: 30_000 }, 'POLICY_VIOLATION'],
    ['t', { partitionCount: 2 ** 31 - 1 }, 'POLICY_VIOLATION'],
    ['t', { replicationFactor: 2 }, 'INVALID_REPLICATION_FACTOR'],
    ['t', { replicationFactor: 0 }, 'INVALID_REPLICATION_FACTOR'],
    ['t', { assignments: [{ partition: 0, nodeIds: [0, 1] }] }, 'INVALID_REPLICA_ASSIGNMENT'],
    ['t', { assignments: [{ partition: 1, nodeIds: [0] }] }, 'INVALID_REPLICA_ASSIGNMENT'],
    ['t', { assignments: [{ partition: 0, nodeIds: [0] }], partitionCount: 1 }, 'INVALID_REQUEST'],
    ['t', { configs: { 'cleanup.policy': 'compact' } }, 'INVALID_CONFIG'],
    ['t', { configs: { 'min.insync.replicas': '2' } }, 'INVALID_CONFIG'],
    ['t', { configs: { 'max.message.bytes': '67108865' } }, 'INVALID_CONFIG'],
    ['t', { configs: { 'retention.ms': 'soon' } }, 'INVALID_CONFIG'],
    ['t', { configs: { 'retention.bytes': '5' } }, 'INVALID_CONFIG'],
    ['t', { configs: { constructor: '1' } }, 'INVALID_CONFIG'],
    ['t', { validateOnly: true }, 'NONE'],
  ];
  for (const [name, fields, error] of refusals)
    expect([fields, errorNameOf(await createKafkaTopic(first, name, fields))]).toEqual([fields, error]);
  const tooSmall = await createKafkaTopic(first, 't', { configs: { 'segment.bytes': '100' } });
  expect(tooSmall.errorMessage).toContain('maxSegmentSize in server.ini');
  const twice = { name: 't', partitionCount: 1, replicationFactor: 1, assignments: [], configs: [] };
  const { topics } = await first.request(CreateTopics, { topics: [twice, twice] });
  expect(topics.map(errorNameOf)).toEqual(['INVALID_REQUEST']);
  expect((await first.request(Metadata, { topics: null })).topics.map(({ name }) => name)).toEqual([
    'elastic',
  ]);

  const assignments = [1, 0, 1].map((nodeId, partition) => ({ partition, nodeIds: [nodeId] }));
  await createKafkaTopic(first, 'placed', { assignments });
  expect(await leadersOf(first, 'placed')).toEqual([1, 0, 1]);
});

test('Metadata creates a fixed topic only if both the client and server.ini allow it', async (context) => {
  const { first, second, admin } = await twoBrokers(context);
  expect(errorNameOf(await topicMetadata(first, 'other', true))).toBe('UNKNOWN_TOPIC_OR_PARTITION');
  expect(errorNameOf(await topicMetadata(first, 'auto.a', false))).toBe('UNKNOWN_TOPIC_OR_PARTITION');
  expect(errorNameOf(await topicMetadata(first, 'auto.a b', true))).toBe('INVALID_TOPIC_EXCEPTION');
  const answers = await Promise.all([first, second].map((client) => topicMetadata(client, 'auto.a', true)));
  expect(answers[0].partitions.map(({ leaderId }) => leaderId)).toEqual([0, 0, 1, 1]);
  expect(answers[1]).toEqual(answers[0]);
  expect((await admin.topics()).map(({ topic }) => topic)).toEqual(['auto.a', 'elastic']);

  const unknown = await first.request(Metadata, {
    topics: [{ name: '', topicId: 'AAAAAAAAAAAAAAAAAAAAAQ' }],
  });
  expect(unknown.topics.map(errorNameOf)).toEqual(['UNKNOWN_TOPIC_ID']);
  // Only in version 0 does an empty list ask for every topic.
  expect((await first.request(Metadata, { topics: [] }, 0)).topics).toHaveLength(2);
  expect((await first.request(Metadata, { topics: [] }, 1)).topics).toHaveLength(0);
  const cluster = await second.request(DescribeCluster);
  expect(cluster).toMatchObject({ clusterId: unknown.clusterId, brokers: [{ nodeId: 0 }, { nodeId: 1 }] });
});

test("Kafka's configs and the native settings are the same settings", async (context) => {
  const { first, second, admin } = await twoBrokers(context);
  const configs = { 'retention.ms': '1500', 'cleanup.policy': 'delete', 'min.insync.replicas': '1' };
  await createKafkaTopic(first, 't', { configs });
  expect(await configOf(second, 't', 'retention.ms')).toMatchObject({ value: '1500', source: 1 });
  expect((await admin.describeTopic('t')).retention).toMatchObject([{ ageMs: 1500 }, { ageMs: 1500 }]);

  const change = async (name, operation, value, resource = topicResource('t')) => {
    const resources = [{ ...resource, configs: [{ name, operation, value }] }];
    return errorNameOf((await second.request(IncrementalAlterConfigs, { resources })).resources[0]);
  };
  await admin.alterTopic('t', { deletePolicy: 'archive,2h', acceptPublish: false });
  expect((await configOf(first, 't', 'retention.ms')).value).toBe('7200000');
  expect(await change('retention.ms', 0, '-1')).toBe('NONE');
  expect(await change('retention.bytes', 0, '-1')).toBe('NONE');
  expect(await change('cleanup.policy', 2, 'delete')).toBe('NONE');
  expect(await change('cleanup.policy', 2, 'compact')).toBe('INVALID_CONFIG');
  expect(await change('retention.ms', 2, '5')).toBe('INVALID_CONFIG');
  expect(await change('retention.ms', 0, null)).toBe('INVALID_REQUEST');
  expect(await change('log.retention.ms', 0, '5', { resourceType: 4, resourceName: '1' })).toBe(
    'INVALID_CONFIG',
  );
  const forEver = { action: 'archive', ageMs: null, retentionBytes: null, redrivenAgeMs: null };
  await expect.poll(async () => (await admin.describeTopic('t')).retention).toMatchObject([forEver, forEver]);
  expect((await configOf(first, 't', 'retention.ms')).value).toBe('-1');

  const replace = {
    resources: [{ ...topicResource('t'), configs: configsOf({ 'retention.bytes': '4096' }) }],
  };
  await first.request(AlterConfigs, { ...replace, validateOnly: true });
  expect((await configOf(first, 't', 'retention.bytes')).value).toBe('-1');
  await first.request(AlterConfigs, replace);
  expect((await admin.describeTopic('t')).settings).toEqual({
    totalPartitions: '2',
    retentionBytes: '4096',
    acceptPublish: 'false',
  });
  expect(await configOf(second, 't', 'retention.ms')).toMatchObject({ value: '604800000', source: 5 });

  const resources = ['1', '0'].map((resourceName) => ({
    resourceType: 4,
    resourceName,
    names: ['num.partitions'],
  }));
  const own = await second.request(DescribeConfigs, { resources });
  expect(own.resources).toMatchObject([{ configs: [{ value: '2' }] }, { errorCode: 42 }]);
});

test("deleting a topic takes its groups' offsets, and waits for native consumers to stop", async (context) => {
  const { zookeeper, brokers, first, second, admin } = await twoBrokers(context);
  const { topicId } = await createKafkaTopic(first, 't', { partitionCount: 2 });
  await (await topicOn(await brokers[0].connect(), 't')).produce(batchOf(['a']));
  const consumer = await createConsumer({ zookeeper, group: 'g', from: 'earliest' });
  context.onTestFinished(() => consumer.close());
  await new Promise((resolve) => consumer.subscribe('t', resolve));
  const remove = async (topic) => (await second.request(DeleteTopics, { topics: [topic] })).topics[0];
  expect(errorNameOf(await remove({ name: 't' }))).toBe('POLICY_VIOLATION');
  await consumer.close();
  expect((await admin.describeTopic('t')).groups).toEqual(['g']);

  expect(await remove({ name: null, topicId })).toMatchObject({ errorCode: 0, name: 't' });
  expect(errorNameOf(await topicMetadata(first, 't'))).toBe('UNKNOWN_TOPIC_OR_PARTITION');
  expect(errorNameOf(await remove({ name: null, topicId }))).toBe('UNKNOWN_TOPIC_ID');
  const old = await first.request(DeleteTopics, { names: ['t'] }, 5);
  expect(old.topics.map(errorNameOf)).toEqual(['UNKNOWN_TOPIC_OR_PARTITION']);
  expect((await createKafkaTopic(first, 't', { partitionCount: 1 })).topicId).not.toBe(topicId);
  expect(await admin.describeTopic('t')).toMatchObject({ partitionCount: 1, messages: 0, groups: [] });
});

test('a user sees only the topics that it has a right to, and only an admin changes any', async (context) => {
  const users = { root: { admin: true }, shop: { publish: 'shop.*' } };
  const { broker } = await securedBroker(context, { users });
  const [root, shop] = [kafkaClient(context, broker.kafkaPort), kafkaClient(context, broker.kafkaPort)];
  await root.logIn('root', PASSWORD);
  await shop.logIn('shop', PASSWORD);
  const { topicId } = await createKafkaTopic(root, 'secret');
  expect(errorNameOf(await topicMetadata(shop, 'shop.a', true))).toBe('NONE');
  expect((await shop.request(Metadata, { topics: null })).topics.map(({ name }) => name)).toEqual(['shop.a']);

  const own = [{ ...topicResource('shop.a'), configs: [] }];
  const byId = (await shop.request(Metadata, { topics: [{ name: null, topicId }] })).topics[0];
  const refused = [
    byId,
    await topicMetadata(shop, 'secret'),
    await topicMetadata(shop, 'missing', true),
    await createKafkaTopic(shop, 'shop.b'),
    ...(await shop.request(CreatePartitions, { topics: [{ name: 'shop.a', count: 9 }] })).topics,
    ...(await shop.request(DeleteTopics, { topics: [{ name: 'shop.a' }] })).topics,
    ...(await shop.request(AlterConfigs, { resources: own })).resources,
    ...(await shop.request(DescribeConfigs, { resources: [topicResource('secret')] })).resources,
  ];
  expect(refused.map(errorNameOf)).toEqual(refused.map(() => 'TOPIC_AUTHORIZATION_FAILED'));
  expect(byId.name).toBeNull();
  expect(errorNameOf(await shop.request(DescribeLogDirs))).toBe('CLUSTER_AUTHORIZATION_FAILED');
  expect((await root.request(Metadata, { topics: null })).topics).toHaveLength(2);
});
