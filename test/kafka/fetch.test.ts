import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { Fetch } from '../../packages/broker/src/protocols/kafka/apis/fetch.ts';
import { ListOffsets } from '../../packages/broker/src/protocols/kafka/apis/list-offsets.ts';
import { topicUuidOf } from '../../packages/broker/src/protocols/kafka/topic-ids.ts';
import { batchOf, batchWith, valuesIn } from '../support/batches.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { replicaSet } from '../support/embedded-set.ts';
import { kafkaClient } from '../support/kafka-client.ts';
import { batchesIn, errorName, kafkaBatch, openPartition, partitionOn } from '../support/kafka-data.ts';
import { until } from '../support/registry.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';
import { TestDisk } from '../support/test-disk.ts';
import { version1Batch } from '../support/version-1-batches.ts';

const LONG_WAIT = { maxWaitMs: 50_000 };

describe.concurrent('Fetch', () => {
  test('gives a user only the dead letters of topics that it may read', async (context) => {
    const name = 'own.dead-letters';
    const site = await securedBroker(context, {
      users: { reader: { subscribe: 'own*' }, root: { admin: true } },
    });
    const topic = await topicOn(await site.connect('root'), name);
    const letters = (...origins) =>
      origins.map((origin) => ({ value: origin, headers: { 'metaq-origin-topic': origin } }));
    await topic.produce(batchWith(letters('secret', 'own1', 'secret', 'own2', 'secret')));
    await topic.produce(version1Batch(letters('own3', 'secret', 'own4'), { producerId: 2 }));
    await topic.produce(batchWith(letters('secret'), { producerId: 3 }));
    const client = kafkaClient(context, site.broker.kafkaPort);
    await client.logIn('reader', PASSWORD);
    const partition = partitionOn(client, name);
    await partition.ready();
    const { batches, records } = await partition.fetch(0);
    expect(batches.flatMap((batch) => batch.records.map(({ offset }) => offset))).toEqual([1, 3, 5, 7]);
    expect(records.includes('secret')).toBe(false);
    expect(await partition.readAll()).toEqual(['own1', 'own2', 'own3', 'own4']);
  });

  test('waits for minBytes, keeps to its limits, and names what is wrong', async (context) => {
    const started = await (await brokerSite(context)).start();
    const writer = await openPartition(context, started);
    const reader = partitionOn(kafkaClient(context, started.broker.kafkaPort));
    const values = ['a', 'b', 'c', 'd'].map((letter) => letter.repeat(1000));
    const waiting = reader.fetch(0, { ...LONG_WAIT, minBytes: 2500 });
    for (const value of values.slice(0, 3)) await writer.produce(kafkaBatch([value]));
    expect(await waiting).toMatchObject({
      values: values.slice(0, 3),
      highWatermark: 3,
      lastStableOffset: 3,
      logStartOffset: 0,
    });
    const polling = reader.fetch(3, LONG_WAIT);
    await writer.produce(kafkaBatch([values[3]]));
    expect((await polling).values).toEqual([values[3]]);

    expect((await reader.fetch(3, { maxWaitMs: 20, minBytes: 5000 })).values).toEqual([values[3]]);
    expect((await reader.fetch(0, { partitionMaxBytes: 2500 })).values).toHaveLength(2);
    expect((await reader.fetch(0, { maxBytes: 1, version: 4 })).values).toHaveLength(1);
    expect(await reader.fetch(4, { ...LONG_WAIT, minBytes: 0, isolationLevel: 1 })).toMatchObject({
      values: [],
      highWatermark: 4,
      abortedTransactions: [],
    });
    for (const offset of [-1, 5, 2 ** 62])
      expect((await reader.fetch(offset, LONG_WAIT)).error).toBe('OFFSET_OUT_OF_RANGE');
    expect((await partitionOn(reader.client, 'absent').fetch(0, LONG_WAIT)).error).toBe(
      'UNKNOWN_TOPIC_OR_PARTITION',
    );

    const { topicId } = await topicOn(await started.connect());
    const partitions = [{ partition: 0, fetchOffset: 3, partitionMaxBytes: 5000 }];
    const topics = [topicId, topicId + 1].map((id) => ({ topicId: topicUuidOf(id), partitions }));
    const { responses, sessionId } = await reader.client.request(Fetch, { topics, sessionEpoch: 0 });
    expect(sessionId).toBe(0);
    expect(batchesIn(responses[0].partitions[0].records)).toMatchObject([{ baseOffset: 3 }]);
    expect(errorName(responses[1].partitions[0].errorCode)).toBe('UNKNOWN_TOPIC_ID');
    const incremental = await reader.client.request(Fetch, { sessionId: 1, sessionEpoch: 1 });
    expect(errorName(incremental.errorCode)).toBe('FETCH_SESSION_ID_NOT_FOUND');
  });

  test('serves every partition in turn, and answers pipelined fetches that exceed the reply memory', async (context) => {
    const started = await (await brokerSite(context)).start({ topics: { t: { numPartitions: 3 } } });
    const { client } = await openPartition(context, started);
    for (const index of [0, 1, 2])
      await partitionOn(client, 't', index).produce(kafkaBatch(['x'.repeat(900_000)]));
    const partitions = [0, 1, 2].map((partition) => ({
      partition,
      fetchOffset: 0,
      partitionMaxBytes: 1 << 20,
    }));
    const replies = await Promise.all(
      Array.from({ length: 9 }, () => client.request(Fetch, { topics: [{ topic: 't', partitions }] }, 12)),
    );
    const served = replies.map(({ responses }) =>
      responses[0].partitions.findIndex(({ records }) => records.length > 0),
    );
    expect(served).toEqual([0, 1, 2, 0, 1, 2, 0, 1, 2]);
  });

  test('ends a log whose last offset is a seal with an empty control batch, and skips the seal later', async (context) => {
    const site = await brokerSite(context);
    const started = await site.start();
    const partition = await openPartition(context, started);
    await (await started.connect()).request('pinKeys', { topic: 't' });
    await partition.produce(kafkaBatch(['before']));
    await site.start({ system: { brokerId: 1 } });
    await until(async () => expect(await partition.listOffset(-1)).toBe(2));

    expect((await partition.fetch(0)).batches).toMatchObject([{ nextOffset: 1 }]);
    expect((await partition.fetch(1, { maxWaitMs: 20 })).batches).toEqual([
      { baseOffset: 1, nextOffset: 2, isControl: true, records: [] },
    ]);
    expect(await partition.produce(kafkaBatch(['after']))).toBe(2);
    expect((await partition.fetch(1, { partitionMaxBytes: 1 })).batches).toMatchObject([{ baseOffset: 2 }]);
    expect((await partition.fetch(0)).values).toEqual(['before', 'after']);
  });

  test('skips messages that are lost, and asks for a retry while a replica may still have them', async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks, system: { minInSync: 1 } });
    let partition = await openPartition(context, set.replicas[0]);
    const batches = ['first', 'SECOND', 'third'].map((value, sequence) =>
      kafkaBatch([value], { id: 1, sequence }),
    );
    for (const batch of batches) await partition.produce(batch);
    await set.stop(1);
    await until(async () => expect((await set.standing()).inSync).toEqual([0]));
    await set.stop(0);
    const damage = (disk) => {
      const [path] = disk.files().find(([name]) => /topics.*\.log$/.test(name));
      disk.damage(path, (bytes) => bytes.fill('?', bytes.indexOf('SECOND'), bytes.indexOf('SECOND') + 1));
    };
    damage(disks[0]);
    partition = await openPartition(context, await set.start(0));
    expect((await partition.fetch(1)).error).toBe('KAFKA_STORAGE_ERROR');
    expect(await partition.produce(batches[1])).toBe('REQUEST_TIMED_OUT');

    damage(disks[1]);
    await set.start(1);
    await until(async () => expect((await partition.fetch(1)).values).toEqual(['third']));
    expect(await partition.produce(batches[2])).toBe(2);
  });

  test('does not call an offset out of range while another replica may have taken over', async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks, system: { minInSync: 2 } });
    const partition = await openPartition(context, set.replicas[0]);
    await until(async () => expect((await partition.fetch(5)).error).toBe('OFFSET_OUT_OF_RANGE'));
    await set.stop(1);
    expect((await partition.fetch(5)).error).toBe('NOT_LEADER_OR_FOLLOWER');
  });
});

test.concurrent("ListOffsets goes by the records' own timestamps", async (context) => {
  const partition = await openPartition(context, await (await brokerSite(context)).start());
  const at = (...timestamps) => timestamps.map((timestamp) => ({ timestamp, value: 'v' }));
  expect([await partition.listOffset(0), await partition.listOffset(-3)]).toEqual([
    [-1, -1],
    [-1, -1],
  ]);
  await partition.produce(kafkaBatch(at(100, 300, 200)));
  // Some clients leave the batch's highest timestamp unset.
  await partition.produce(kafkaBatch(at(250, 500, 500), { gzip: true, maxTimestamp: -1 }));
  await partition.produce(kafkaBatch(at(400), { maxTimestamp: 900 }));

  const found = await Promise.all(
    [0, 150, 301, 501, -3, -1, -2, -4, -5, -6].map((timestamp) => partition.listOffset(timestamp)),
  );
  expect(found).toEqual([
    [0, 100],
    [1, 300],
    [4, 500],
    [-1, -1],
    [4, 500],
    7,
    0,
    0,
    -1,
    'UNSUPPORTED_VERSION',
  ]);
  expect(await partition.listOffset(-3, 6)).toBe('UNSUPPORTED_VERSION');
  expect(await partition.readAll()).toHaveLength(7);
  const twice = [{ name: 't', partitions: Array(2).fill({ partitionIndex: 0, timestamp: -1 }) }];
  const { topics } = await partition.client.request(ListOffsets, { topics: twice });
  expect(errorName(topics[0].partitions[0].errorCode)).toBe('INVALID_REQUEST');
});

describe.concurrent('DeleteRecords', () => {
  test('moves the start into a batch for both protocols, and for a replica that is copied later', async (context) => {
    const set = await replicaSet(context, 1, { system: { maxSegmentSize: 100_000 } });
    let partition = await openPartition(context, set.replicas[0]);
    const values = Array.from({ length: 12 }, (_, n) => `${n}`.padEnd(20_000));
    for (let n = 0; n < 12; n += 3)
      await partition.produce(kafkaBatch(values.slice(n, n + 3), { id: 1, sequence: n }));
    expect([await partition.deleteBefore(13), await partition.deleteBefore(-2)]).toEqual(
      Array(2).fill('OFFSET_OUT_OF_RANGE'),
    );
    expect([await partition.deleteBefore(7), await partition.deleteBefore(2)]).toEqual([7, 7]);
    const native = await set.topicAt(0);
    const segments = (replica) =>
      readdir(join(set.dataPath, replica, 'topics', `${native.topicId}`, '0')).then((names) =>
        names.filter((name) => name.endsWith('.log')).map(Number.parseFloat),
      );
    await until(async () => expect(await segments('broker-0')).toEqual([6, 9]));
    expect((await native.fetch([6])).reply.partitions[0][5]).toEqual({
      fromOffset: 6,
      toOffset: 7,
      reason: 'retention',
    });

    await set.start(1);
    await set.inSync(1);
    await set.stop(0);
    partition = await openPartition(context, set.replicas[1]);
    expect((await partition.fetch(6)).error).toBe('OFFSET_OUT_OF_RANGE');
    expect(await partition.listOffset(0)).toEqual([7, expect.any(Number)]);
    expect(await partition.readAll()).toEqual(values.slice(7));
    expect(await partition.deleteBefore(-1)).toBe(12);
    await until(async () => expect(await segments('broker-0-1')).toEqual([]));
    expect(await partition.produce(kafkaBatch(values.slice(0, 3), { id: 1, sequence: 0 }))).toBe(0);
    expect(await (await set.topicAt(1)).produce(batchOf(['next']))).toBe(12);
    expect([...valuesIn((await (await set.topicAt(1)).fetch([12])).body).values()]).toEqual(['next']);
  });

  test('is answered only once the followers have stored it', async (context) => {
    const disks = [new TestDisk(), new TestDisk()];
    const set = await replicaSet(context, 2, { disks, system: { minInSync: 2 } });
    const partition = await openPartition(context, set.replicas[0]);
    await until(async () => expect(await partition.produce(kafkaBatch(['a', 'b', 'c'], { id: 1 }))).toBe(0));
    let release = () => {};
    const held = new Promise((resolve) => (release = resolve));
    disks[1].onChange = (_, path) => path.includes('stamp') && held;
    expect(await partition.deleteBefore(2)).toBe('REQUEST_TIMED_OUT');
    release();
    await until(async () => expect(await partition.deleteBefore(2)).toBe(2));

    await set.stop(1);
    await set.stop(0);
    disks[0] = new TestDisk();
    const alone = await set.start(1);
    expect(await partitionOn(kafkaClient(context, alone.broker.kafkaPort)).ready(-2)).toBe(2);
  });
});
