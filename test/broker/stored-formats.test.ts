/** Each folder in fixtures/ is what one version stored. `FREEZE=format-3 npm test -- stored-formats` adds one. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { createAdmin } from '@metaq/admin';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { expect, type TestContext, test } from 'vitest';
import { Fetch } from '../../packages/broker/src/protocols/kafka/apis/fetch.ts';
import { CHECKOUT, runCommand, scratchFolder } from '../support/command.ts';
import { readForeign } from '../support/foreign-batches.ts';
import { freeze, IDEMPOTENT_BATCH, readRecords, thaw } from '../support/frozen-cluster.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { partitionOn } from '../support/kafka-data.ts';
import { RawGroupClient } from '../support/kafka-groups.ts';
import { topicMetadata } from '../support/kafka-topics.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';

const FIXTURES = join(CHECKOUT, 'test/fixtures');

const byPlace = (records) =>
  Object.fromEntries(records.map((record) => [`${record.partition}@${record.offset}`, record]));

/** Fetches a whole topic through the Kafka port, and has kafkajs decode it. */
async function readOverKafka(client, topic: string) {
  const records = [];
  for (const partition of (await topicMetadata(client, topic)).partitions.keys()) {
    const end = await partitionOn(client, topic, partition).ready();
    for (let fetchOffset = 0; fetchOffset < end; ) {
      const topics = [{ topic, partitions: [{ partition, fetchOffset, partitionMaxBytes: 1 }] }];
      const { responses } = await client.request(Fetch, { maxWaitMs: 0, minBytes: 1, topics }, 12);
      const bytes = responses[0].partitions[0].records;
      const batch = bytes.subarray(0, 12 + bytes.readInt32BE(8));
      const isControl = (batch[22] & 32) > 0;
      if (!isControl) records.push(...(await readForeign(batch)));
      fetchOffset = Number(batch.readBigInt64BE(0)) + batch.readInt32BE(23) + 1;
    }
  }
  return records;
}

/** Kafka's clients get the bytes that ours do, with the tag and the sender's own id as headers. */
async function expectSameOverKafka(client, zookeeper: string, topic: string, count: number) {
  await using consumer = await createConsumer({ zookeeper, logger: QUIET });
  const expected = [];
  for await (const message of consumer.messages(topic)) {
    const { offset, createdAt, keyBytes = null, tag, headerList, isTombstone, bytes } = message;
    const value = isTombstone ? null : bytes;
    if (expected.push({ offset, createdAt, key: keyBytes, value, tag, headerList }) === count) break;
  }
  const found = (await readOverKafka(client, topic)).map(({ headers, ...record }) => {
    const { 'metaq-tag': tag, 'metaq-id': _, ...others } = headers;
    const headerList = Object.entries(others).flatMap(([name, all]) =>
      [all].flat().map((each) => [name, each]),
    );
    return { ...record, tag: tag?.toString(), headerList };
  });
  expect(found).toHaveLength(count);
  expect(found).toEqual(expect.arrayContaining(expected));
}

async function expectKafkaState(
  context: TestContext,
  kafkaPort: number,
  { idempotentOffset, memberId, generation },
) {
  const fixed = partitionOn(kafkaClient(context, kafkaPort), 'fixed', 2);
  expect(await fixed.produce(IDEMPOTENT_BATCH)).toBe(idempotentOffset);
  const member = Object.assign(new RawGroupClient(context, kafkaPort, 'auditors'), { memberId, generation });
  await until(async () => expect(await member.heartbeat()).toBe('NONE'));
  expect(await member.fetch([2], 'fixed')).toEqual([[2, 'note']]);
}

async function expectWhole(context: TestContext, folder: string) {
  const { cluster, contents } = await thaw(context, folder);
  const { zookeeper } = cluster;
  const [{ kafkaPort }] = cluster.brokers;
  for (const [topic, records] of Object.entries(contents.topics)) {
    expect(byPlace(await readRecords(zookeeper, topic, records.length))).toEqual(byPlace(records));
    await expectSameOverKafka(kafkaClient(context, kafkaPort), zookeeper, topic, records.length);
  }
  if (contents.kafka) await expectKafkaState(context, kafkaPort, contents.kafka);

  // The group goes on from its offsets, and across the seals in each key's order.
  const { orders } = contents.topics;
  const unread = orders.filter(({ headers }) => headers.step !== '0');
  const billed = await readRecords(zookeeper, 'orders', unread.length, 'billing');
  expect(byPlace(billed)).toEqual(byPlace(unread));
  for (const { key } of billed) {
    const steps = billed.filter((record) => record.key === key).map(({ headers }) => headers.step);
    expect(steps).toEqual(['1', '2']);
  }

  await using admin = await createAdmin({ zookeeper, logger: QUIET });
  await admin.redriveGroup('billing', { execute: true });
  expect(await readRecords(zookeeper, 'orders', 1, 'billing')).toMatchObject([{ id: contents.deadLetterId }]);

  await using producer = await createProducer({ zookeeper, logger: QUIET });
  const prepared = await producer.prepared();
  expect(prepared.map(({ id }) => id)).toEqual(['invoice-7']);
  await prepared[0].commit();
  const staged = await readRecords(zookeeper, 'staged', 2);
  expect(staged.map(({ value }) => value).sort()).toEqual(['delayed', 'prepared']);

  const last = unread.findLast(({ headers }) => headers.step === '2');
  const sent = await producer.send('orders', 'new', { key: last.key });
  expect(sent.partition).toBe(last.partition);
  expect(sent.offset).toBe(orders.filter(({ partition }) => partition === last.partition).length);

  await cluster.brokers[0].stop();
  expect(await runCommand(['verify', cluster.brokers[0].dataFolder])).toMatchObject({ status: 0 });
}

test.concurrent('what this version stores opens whole', async (context) => {
  const { FREEZE } = process.env;
  const folder = FREEZE ? join(FIXTURES, FREEZE) : join(scratchFolder(), 'frozen');
  await freeze(context, folder);
  await expectWhole(context, folder);
});

test.concurrent.for(readdirSync(FIXTURES))('%s opens whole', (name, context) =>
  expectWhole(context, join(FIXTURES, name)),
);
