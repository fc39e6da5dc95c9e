import { randomBytes } from 'node:crypto';
import { createAdmin } from '@metaq/admin';
import { KIB, MIB } from '@metaq/common/protocol';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { beforeAll, expect, test } from 'vitest';
import { DescribeConfigs } from '../../packages/broker/src/protocols/kafka/apis/configs.ts';
import { batchOf } from '../support/batches.ts';
import { compressed } from '../support/compressed.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { httpBroker, refusalOf } from '../support/http.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { kafkaBatch, partitionOn } from '../support/kafka-data.ts';
import { createKafkaTopic, errorNameOf } from '../support/kafka-topics.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const system = { maxMessageSize: 64 * KIB };
const topics = { '*': {}, 'small*': { maxMessageSize: 1000 }, 'large*': { maxMessageSize: '3MiB' } };
const LARGE = Buffer.alloc(3 * MIB);
const TOO_LARGE = 'MESSAGE_TOO_LARGE';

let site: Awaited<ReturnType<typeof httpBroker>>;
beforeAll(async () => {
  site = await httpBroker({ system, topics });
  return () => site.close();
});

async function opened({ onTestFinished }, opening) {
  const client = await opening;
  onTestFinished(() => client.close());
  return client;
}

const outcomeOf = (sending) =>
  sending.then(
    () => 'stored',
    ({ code }) => code,
  );

test.for(['zookeeper', 'brokers'])(
  "a producer that is given %s follows a topic's limit, and fails only the message that is past it",
  async (way, context) => {
    const options =
      way === 'zookeeper' ? site.options : { brokers: [`127.0.0.1:${site.broker.port}`], logger: QUIET };
    const producer = await opened(context, createProducer(options));
    const send = (topic, bytes) => outcomeOf(producer.send(`${topic}-${way}`, Buffer.alloc(bytes)));
    // The first round is sent before the producer knows the topics.
    for (const _ of [1, 2]) {
      const outcomes = await Promise.all([
        ...[1000, 1001, 10].map((bytes) => send('small', bytes)),
        ...[3 * MIB, 3 * MIB + 1].map((bytes) => send('large', bytes)),
        ...[64 * KIB, 64 * KIB + 1].map((bytes) => send('plain', bytes)),
      ]);
      expect(outcomes).toEqual(['stored', TOO_LARGE, 'stored', 'stored', TOO_LARGE, 'stored', TOO_LARGE]);
    }
  },
);

test('a running producer follows a limit that is raised, lowered and unset', async (context) => {
  const admin = await opened(context, createAdmin(site.options));
  const producer = await opened(context, createProducer(site.options));
  const becomes = (bytes, outcome) =>
    until(async () => expect(await outcomeOf(producer.send('altered', Buffer.alloc(bytes)))).toBe(outcome));
  await admin.createTopic('altered', { maxMessageSize: 100 });
  await becomes(101, TOO_LARGE);
  await admin.alterTopic('altered', { maxMessageSize: '1MiB' });
  await becomes(MIB, 'stored');
  await admin.alterTopic('altered', { maxMessageSize: null });
  await becomes(64 * KIB + 1, TOO_LARGE);
  await becomes(64 * KIB, 'stored');
  for (const maxMessageSize of [0, '65MiB'])
    await expect(admin.alterTopic('altered', { maxMessageSize })).rejects.toThrow(/maxMessageSize/);
});

test.for([undefined, 'rejects'])(
  'large messages that are compressed, delayed or in a transaction become dead letters in the topic %s',
  async (deadLetter, context) => {
    const [topic, group] = [`large-${deadLetter}`, `group-${deadLetter}`];
    const producer = await opened(context, createProducer({ ...site.options, compression: 'lz4' }));
    await producer.send(topic, LARGE);
    await producer.send(topic, LARGE, { delayMs: 1 });
    await producer.transaction((transaction) => transaction.send(topic, LARGE));
    const past = Buffer.alloc(1001);
    expect(await outcomeOf(producer.send('small', past, { delayMs: 1 }))).toBe(TOO_LARGE);
    await expect(producer.transaction((transaction) => transaction.send('small', past))).rejects.toThrow(
      /maxMessageSize/,
    );

    const consumer = await opened(context, createConsumer({ ...site.options, group, from: 'earliest' }));
    const letters = [];
    consumer.on('deadLetter', (letter) => letters.push(letter));
    const fail = () => Promise.reject(new Error('no good'));
    await consumer.subscribe(topic, fail, { retry: { attempts: 1 }, deadLetter });
    await until(() => expect(letters).toHaveLength(3));
    const reader = await opened(context, createConsumer({ ...site.options, from: 'earliest' }));
    const sizes = [];
    const note = ({ value }) => sizes.push(value.length);
    await reader.subscribe(deadLetter ?? `${group}.dead-letters`, note);
    await until(() => expect(sizes).toEqual(Array(3).fill(LARGE.length)));
  },
);

test("HTTP sets a topic's limit, and takes a body to match it in that topic only", async () => {
  const created = await site.call('PUT', '/v1/topics/web', { maxMessageSize: '9MiB' });
  expect(created.body.settings).toEqual({ maxMessageSize: '9MiB' });
  const published = await site.publish('web', [{ value: 'x'.repeat(8.5 * MIB) }]);
  expect(published.status).toBe(200);
  const headers = { 'content-length': 8.5 * MIB };
  expect(refusalOf(await site.call('POST', '/v1/topics/plain/messages', '{', { headers }))).toBe(
    '413 LIMIT_EXCEEDED',
  );
  expect((await site.publish('small', [{ value: 'x'.repeat(1001) }])).text).toContain(TOO_LARGE);
});

test('the broker refuses a value past the limit from a client that does not check', async (context) => {
  const { connect } = await (await brokerSite(context)).start({ system, topics });
  const small = await topicOn(await connect(), 'small');
  const past = batchOf([Buffer.alloc(1001)]);
  for (const batch of [past, compressed(past, 'gzip')])
    expect(await small.produce(batch)).toMatchObject({ code: TOO_LARGE });
  // This unpacks to more than the topic's limit plus 1 MiB.
  expect(await small.produce(compressed(batchOf(Array(1070).fill(Buffer.alloc(1000))), 'gzip'))).toBe(0);
});

test("max.message.bytes limits a Kafka producer's batch as it is sent, and each value in it", async (context) => {
  const { broker } = await (await brokerSite(context)).start({ system });
  const client = kafkaClient(context, broker.kafkaPort);
  const create = async (name, limit) =>
    errorNameOf(await createKafkaTopic(client, name, { configs: { 'max.message.bytes': String(limit) } }));
  for (const limit of [-1, 0, 64 * MIB + 1, '1MB']) expect(await create('t', limit)).toBe('INVALID_CONFIG');

  const exact = kafkaBatch(['x'.repeat(900)]);
  expect([await create('low', exact.length), await create('high', 3 * MIB)]).toEqual(['NONE', 'NONE']);
  const resources = [{ resourceType: 2, resourceName: 'low', names: ['max.message.bytes'] }];
  expect(JSON.stringify(await client.request(DescribeConfigs, { resources }))).toContain(`"${exact.length}"`);
  const [low, high] = ['low', 'high'].map((name) => partitionOn(client, name));
  await Promise.all([low.ready(), high.ready()]);
  const many = Array(10).fill('x'.repeat(500));
  expect(await low.produce(exact)).toBe(0);
  expect(await low.produce(kafkaBatch(['x'.repeat(901)]))).toBe(TOO_LARGE);
  expect(await low.produce(kafkaBatch(many))).toBe(TOO_LARGE);
  expect(await low.produce(kafkaBatch(many, { gzip: true }))).toBe(1);
  expect(await low.produce(kafkaBatch(['x'.repeat(2000)], { gzip: true }))).toBe(TOO_LARGE);
  const value = randomBytes(MIB).toString('hex');
  expect(await high.produce(kafkaBatch([value]))).toBe(0);
  expect((await high.readAll())[0] === value).toBe(true);
});
