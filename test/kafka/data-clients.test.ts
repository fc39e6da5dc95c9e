/** kcat and kafkajs produce and fetch, and each side reads what the other wrote. */
import { join } from 'node:path';
import { createAdmin } from '@metaq/admin';
import { Registry } from '@metaq/common/zookeeper';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import kafkajs from 'kafkajs';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { CHECKOUT } from '../support/command.ts';
import { ownCluster } from '../support/consumers.ts';
import { thaw } from '../support/frozen-cluster.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { partitionOn } from '../support/kafka-data.ts';
import { kcat } from '../support/kcat.ts';
import { openProducer, readTopic } from '../support/producers.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'];
const addressOf = ({ brokers }) => brokers.map(({ kafkaPort }) => `127.0.0.1:${kafkaPort}`).join();
const lines = (count) => Array.from({ length: count }, (_, n) => `message ${n} ${'of some text '.repeat(5)}`);

async function readWithKcat(cluster, topic, format = '%s', ...flags) {
  const args = [
    '-C',
    '-e',
    '-q',
    '-t',
    topic,
    '-f',
    `${format}\\n`,
    '-X',
    'check.crcs=true',
    '-X',
    'fetch.wait.max.ms=10',
  ];
  return (await kcat(addressOf(cluster), [...args, ...flags])).split('\n').slice(0, -1);
}

async function createTopic({ zookeeper }, topic) {
  await using admin = await createAdmin({ zookeeper, logger: QUIET });
  await admin.createTopic(topic);
}

describe.concurrent('on one broker', () => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  beforeAll(async () => {
    cluster = await startCluster({ zookeeper: freshRoot() });
  });
  afterAll(() => cluster.close());

  test.for(CODECS)('what kcat writes with the codec %s, both sides read', async (codec) => {
    const [topic, sent] = [`kcat-${codec}`, lines(300)];
    await createTopic(cluster, topic);
    const flags = [
      '-z',
      codec,
      '-k',
      'key',
      '-H',
      'from=kcat',
      '-X',
      'enable.idempotence=true',
      '-X',
      'batch.num.messages=50',
    ];
    await kcat(addressOf(cluster), ['-P', '-t', topic, ...flags], { input: sent.join('\n') });
    expect(await readWithKcat(cluster, topic)).toEqual(sent);
    const stored = await readTopic(cluster.zookeeper, topic, ['0-0']);
    expect(stored.map(({ key, value, headers }) => [key, String(value), headers])).toEqual(
      sent.map((line) => ['key', line, { from: 'kcat' }]),
    );
    expect(new Set(stored.map(({ id }) => id)).size).toBe(sent.length);
  });

  test('kcat reads plain, compressed, transactional and delayed messages, and starts from a time', async (context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, compression: 'lz4' });
    const sent = lines(100);
    await producer.send('native', 'first', { key: 'k', tag: 'red', headers: { a: 'b' }, createdAt: 1000 });
    await producer.sendBatch(
      'native',
      sent.map((value) => ({ value })),
    );
    await producer
      .transaction((tx) => tx.send('native', 'aborted').then(() => Promise.reject(new Error())))
      .catch(() => {});
    await producer.transaction((tx) => tx.send('native', 'committed'));
    await producer.send('native', 'delayed', { delayMs: 1 });

    const expected = ['first', ...sent, 'committed', 'delayed'];
    const committed = ['-X', 'isolation.level=read_committed'];
    await until(async () =>
      expect(await readWithKcat(cluster, 'native', '%s', ...committed)).toEqual(expected),
    );
    expect((await readWithKcat(cluster, 'native', '%k %T %h', '-c', '1'))[0]).toMatch(
      /^k 1000 .*metaq-tag=red/,
    );
    expect(await readWithKcat(cluster, 'native', '%s', '-o', 's@1001')).toEqual(expected.slice(1));
  });

  test("metaq's own clients name the mistake when they are given the Kafka port", async () => {
    const address = addressOf(cluster);
    await Promise.all([
      expect(createProducer({ brokers: [address], logger: QUIET })).rejects.toThrow('not its kafkaPort'),
      expect(Registry.connect({ zookeeper: address, connectTimeoutMs: 5000 })).rejects.toThrow(
        "So does a broker's port",
      ),
    ]);
  });

  test('kcat reads the creation time of each message in a batch, whatever else the message has', async (context) => {
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
    const values = [{ value: Buffer.of(65) }, { value: 'a' }, { value: 1 }, { value: 1, encoding: 'json' }];
    const messages = [{}, { tag: 't' }, { id: 'i' }, { tag: 't', id: 'i' }]
      .flatMap((fields) => values.map((value) => ({ ...value, ...fields })))
      .map((message, n) => ({ ...message, createdAt: 1000 + ((n * 7) % 16) }));
    await producer.sendBatch('times', messages);
    expect(await readWithKcat(cluster, 'times', '%T')).toEqual(
      messages.map(({ createdAt }) => `${createdAt}`),
    );
  });
});

test.concurrent('kcat reads what version 0.1.0 stored, to the end of partitions that have seals', async (context) => {
  const { cluster, contents } = await thaw(context, join(CHECKOUT, 'test/fixtures/format-1'));
  for (const [topic, records] of Object.entries(contents.topics)) {
    const expected = records.map(({ offset, timestamp, key = '' }) => `${offset} ${timestamp} ${key ?? ''}`);
    expect((await readWithKcat(cluster, topic, '%o %T %k')).sort()).toEqual(expected.sort());
  }
});

test.concurrent('idempotent producers lose, repeat and reorder nothing when their leader is killed', async (context) => {
  const settings = { zookeeper: { 'zk.zkSessionTimeoutMs': 2000 } };
  const cluster = await ownCluster(context, { zookeeper: freshRoot(), replicas: 3, settings });
  await Promise.all(['kcat', 'kafkajs'].map((topic) => createTopic(cluster, topic)));
  const kafka = new kafkajs.Kafka({
    brokers: addressOf(cluster).split(','),
    logLevel: kafkajs.logLevel.NOTHING,
  });
  const producer = kafka.producer({
    idempotent: true,
    createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
    retry: { initialRetryTime: 50, maxRetryTime: 200 },
  });
  context.onTestFinished(() => producer.disconnect());
  await producer.connect();

  const sent = lines(20_000);
  const flags = ['enable.idempotence=true', 'batch.num.messages=5', 'reconnect.backoff.max.ms=200'].flatMap(
    (each) => ['-X', each],
  );
  const sending = kcat(addressOf(cluster), ['-P', '-E', '-t', 'kcat', ...flags], { input: sent.join('\n') });
  const acknowledged = [];
  let isDone = false;
  const looping = (async () => {
    while (!isDone) {
      const value = `${acknowledged.length}`;
      await producer.send({
        topic: 'kafkajs',
        messages: [{ value }],
        compression: kafkajs.CompressionTypes.GZIP,
      });
      acknowledged.push(value);
    }
  })();

  const leader = await cluster.leader();
  const watched = partitionOn(kafkaClient(context, leader.kafkaPort), 'kcat');
  await until(async () => expect(await watched.listOffset(-1)).toBeGreaterThan(0));
  await leader.kill();
  const before = acknowledged.length;
  await Promise.race([looping, until(() => expect(acknowledged.length).toBeGreaterThan(before + 5))]);
  isDone = true;
  await Promise.all([sending, looping]);
  expect(await readWithKcat(cluster, 'kcat')).toEqual(sent);
  expect(await readWithKcat(cluster, 'kafkajs')).toEqual(acknowledged);
});
