/** Batches that are not from a native producer of this version, and readers that are not of this version. */
import { createAdmin } from '@metaq/admin';
import { decodeBatches, TOMBSTONE, wrapKafkaBatch } from '@metaq/common/records';
import { createConsumer } from '@metaq/consumer';
import { describe, expect, type TestContext, test } from 'vitest';
import { batchWith, messagesIn } from '../support/batches.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { foreignBatch, PACKERS, withRecords } from '../support/foreign-batches.ts';
import { openProducer } from '../support/producers.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { scriptedCluster } from '../support/scripted-broker.ts';
import { version1Batch } from '../support/version-1-batches.ts';

async function started(context: TestContext) {
  const { zookeeper, start } = await brokerSite(context);
  const { connect } = await start();
  const connection = await connect();
  const topic = await topicOn(connection);
  const stored = async () => decodeBatches((await topic.fetch([0])).body);
  return { zookeeper, connect, connection, topic, stored };
}

const fromKafka = (bytes: Buffer) => wrapKafkaBatch(bytes, { producerId: 0, sequence: 0, lowestAwaited: 0 });

describe.concurrent("a Kafka producer's batch", () => {
  test('is consumed, filtered by tag and browsed with every codec, and its messages keep their ids', async (context) => {
    const { zookeeper, topic } = await started(context);
    const messages = ['b', 'a', 'b', undefined, 'a', 'b'].map((tag, index) => ({
      key: `k${index}`,
      value: Buffer.alloc(400, `${index}`),
      headers: tag ? { h: 'v', 'metaq-tag': tag } : { h: 'v' },
    }));
    const packers = Object.keys(PACKERS);
    for (const packer of packers) await topic.produce(fromKafka(await foreignBatch(messages, packer)));
    const consume = async (count, options?) => {
      await using consumer = await createConsumer({ zookeeper, logger: QUIET });
      const read = [];
      const keep = ({ id, offset, key, tag, headers, value }) =>
        void read.push({ id, offset, key, tag, headers, value });
      await consumer.subscribe('t', keep, options);
      await until(() => expect(read).toHaveLength(count));
      return read;
    };

    const all = await consume(6 * packers.length);
    expect(all).toEqual(
      packers
        .flatMap(() => messages)
        .map(({ key, value, headers }, offset) => {
          return {
            id: expect.any(String),
            offset,
            key,
            tag: headers['metaq-tag'],
            headers: { h: 'v' },
            value,
          };
        }),
    );
    expect(new Set(all.map(({ id }) => id)).size).toBe(all.length);
    expect(await consume(2 * packers.length, { tags: ['a'] })).toEqual(all.filter(({ tag }) => tag === 'a'));
    const [excerpt] = decodeBatches((await topic.fetch([0], { tags: ['a'] })).body);
    expect(messagesIn(excerpt).map(({ offset }) => offset)).toEqual([1, 4]);

    await using admin = await createAdmin({ zookeeper, logger: QUIET });
    const last = all.at(-2);
    expect((await admin.browse('t', { id: last.id })).messages).toMatchObject([
      { offset: last.offset, key: 'k4' },
    ]);
  });

  test('is refused if any consumer would fail on it', async (context) => {
    const { topic } = await started(context);
    const sound = await foreignBatch([{ value: 'a' }, { value: 'b' }]);
    const records = sound.subarray(61);
    const withInt32 = (position, value) => {
      const copy = Buffer.from(sound);
      copy.writeInt32BE(value, position);
      return withRecords(copy, 0, records);
    };
    const refused = [
      [Buffer.concat([sound.subarray(0, -1), Buffer.of(1)]), 'CORRUPT_BATCH'],
      ...[8, 16, 32].map((attribute) => [withRecords(sound, attribute, records), 'MALFORMED_BATCH']),
      ...[1, 2, 3, 4].map((codec) => [withRecords(sound, codec, records), 'MALFORMED_BATCH']),
      [withInt32(23, 5), 'MALFORMED_BATCH'],
      [withInt32(57, -1), 'MALFORMED_BATCH'],
      [
        withRecords(sound, 0, Buffer.concat([records.subarray(8), records.subarray(0, 8)])),
        'MALFORMED_BATCH',
      ],
      [await foreignBatch([{ value: Buffer.alloc(6 << 20) }], 'zstd'), 'LIMIT_EXCEEDED'],
    ];
    for (const [bytes, code] of refused)
      expect(await topic.produce(fromKafka(bytes))).toMatchObject({ code });
    expect(() => fromKafka(Buffer.concat([sound, sound]))).toThrow('not exactly one batch');
    expect(() => fromKafka(Buffer.alloc(30, 1))).toThrow("Kafka's message format 1");
    expect(await topic.produce(fromKafka(sound))).toBe(0);
  });
});

test.concurrent('staged messages are released in the version that they came in, with all their fields', async (context) => {
  const { connection, topic, stored } = await started(context);
  const old = [
    { value: 'later', number: 2, dueMs: 20, key: 'k', tag: 'a', headers: { h: 'v' } },
    { value: [1], number: 700, dueMs: 10, id: 'own' },
  ];
  const current = [
    ...old,
    { value: TOMBSTONE, number: 701, dueMs: 5, key: Buffer.of(0xff), headers: [['h', null]], createdAt: 7 },
  ];
  const sent = [];
  for (const [write, messages] of [
    [version1Batch, old],
    [batchWith, current],
  ]) {
    const producerId = sent.length + 1;
    await topic.produce(write(messages, { producerId, kind: 'staging', extensions: { delayed: true } }));
    sent.push(
      write(
        messages.toReversed().map(({ dueMs, ...rest }) => rest),
        { producerId },
      ),
    );
    await until(async () => expect(await stored()).toHaveLength(sent.length));

    const [token, plain] = [`${producerId}`, messages.map(({ dueMs, ...rest }) => rest)];
    await topic.produce(
      write(plain, { producerId, kind: 'staging', extensions: { transaction: [token, 0, 0] } }),
    );
    await connection.request('endTransaction', { token, isCommitted: true, withdrawn: [] });
    sent.push(write(plain, { producerId }));
  }
  const released = await stored();
  for (const [index, batch] of sent.entries()) batch.stamp(released[index]);
  expect(released.map(({ version }) => version)).toEqual([1, 1, 2, 2]);
  expect(released.map((batch) => messagesIn(batch))).toEqual(sent.map((batch) => messagesIn(batch)));
});

test.concurrent('a producer writes version 1 to a broker of 0.1.0, and says so if a message needs more', async (context) => {
  const { zookeeper, brokers, stored } = await scriptedCluster(context, [1]);
  brokers[0].batchVersion = undefined;
  const { producer } = await openProducer(context, { zookeeper, compression: 'lz4' });
  await producer.send('t', 'x'.repeat(500));
  await expect(producer.send('t', TOMBSTONE)).rejects.toMatchObject({
    code: 'UNSUPPORTED_VERSION',
    outcome: 'not-written',
    message: expect.stringContaining('Broker 0 runs metaq 0.1.0, which cannot read a tombstone. Upgrade it.'),
  });
  await producer.send('t', { next: true });
  expect(stored().map(({ value }) => value)).toEqual(['x'.repeat(500), { next: true }]);
});

test.concurrent('a consumer of 0.1.0 gets version 1, and waits before a message that needs more', async (context) => {
  const { connection, topic, stored } = await started(context);
  const tagged = [...'abba'].map((tag) => ({ value: tag.repeat(500), tag, key: 'k', headers: { tag } }));
  await topic.produce(batchWith(tagged, { extensions: { tags: true } }));
  await topic.produce(fromKafka(await foreignBatch([{ value: 'from Kafka' }], 'snappy')));
  await topic.produce(batchWith([{ value: TOMBSTONE }], { producerId: 2 }));
  const read = (batches) =>
    batches.flatMap((batch) => messagesIn(batch)).map(({ createdAt, ...rest }) => rest);
  const expected = read(await stored());

  await connection.request('hello', { versions: [1] });
  const { reply, body } = await topic.fetch([0]);
  expect(decodeBatches(body).map(({ version }) => version)).toEqual([1, 1]);
  expect(read(decodeBatches(body))).toEqual(expected.slice(0, 5));
  expect(reply.partitions[0][2]).toBe(5);
  const excerpts = decodeBatches((await topic.fetch([0], { tags: ['a'] })).body);
  expect(read(excerpts)).toEqual([expected[0], expected[3]]);
  expect((await topic.fetch([5])).reply.partitions).toMatchObject([[0, { code: 'UNSUPPORTED_VERSION' }]]);
});
