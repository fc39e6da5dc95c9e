import { randomBytes } from 'node:crypto';
import { KIB, MIB } from '@metaq/common/protocol';
import { codecOf, decodeBatches } from '@metaq/common/records';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { batchOf } from '../support/batches.ts';
import { compressed } from '../support/compressed.ts';
import { brokerSite, topicOn } from '../support/embedded-broker.ts';
import { openProducer, readTopic } from '../support/producers.ts';
import { startProxy } from '../support/proxy.ts';
import { until } from '../support/registry.ts';
import { TestDisk } from '../support/test-disk.ts';

const line = (index) => `GET /orders/${index} answered 200 to a customer in a hurry. `.repeat(5);

async function started(context: TestContext, options = {}) {
  const site = await brokerSite(context);
  const { broker, connect } = await site.start({}, options);
  const topic = await topicOn(await connect());
  const codecs = async () => decodeBatches((await topic.fetch([0])).body).map(({ codec }) => codec);
  return { ...site, broker, connect, topic, codecs };
}

describe.each(['lz4', 'gzip'] as const)('%s', (compression) => {
  test.concurrent('what shrinks is stored compressed, and everything comes back equal', async (context) => {
    const { zookeeper, codecs } = await started(context);
    const { producer } = await openProducer(context, { zookeeper, compression });
    const messages = Array.from({ length: 200 }, (_, index) => ({
      value: { index, text: line(index) },
      key: `k${index % 7}`,
      tag: 'web',
      headers: { host: 'web-1' },
    }));
    const [noise, largest] = [randomBytes(5000), 'x'.repeat(4 * MIB)];
    const results = await producer.sendBatch('t', messages);
    await producer.send('t', noise);
    await producer.send('t', largest);
    await producer.transaction((tx) => tx.send('t', line(1)));
    await producer.send('t', line(2), { delayMs: 1 });
    await until(async () =>
      expect(await codecs()).toEqual([compression, 'none', compression, compression, 'none']),
    );

    const stored = await readTopic(zookeeper, 't', ['0-0']);
    expect(stored.slice(0, 200)).toMatchObject(
      messages.map((sent, index) => ({ ...sent, ...results[index] })),
    );
    expect(stored.slice(200).map(({ value }) => value)).toEqual([noise, largest, line(1), line(2)]);
  });

  test.concurrent('the broker refuses what no consumer could read, and the partition goes on', async (context) => {
    const { topic } = await started(context);
    const good = batchOf([line(1), line(2)]);
    const zeros = (...sizes) => batchOf(sizes.map((bytes) => Buffer.alloc(bytes)));
    const refused = [
      [compressed(batchOf([line(1)], { recordCount: 2 }), compression), 'MALFORMED_BATCH'],
      [compressed(good, compression, { alter: (packed) => packed.subarray(0, -9) }), 'MALFORMED_BATCH'],
      [compressed(zeros(MIB), compression, { unpacked: 64 * KIB }), 'MALFORMED_BATCH'],
      [compressed(good, compression, { unpacked: 2 ** 32 }), 'LIMIT_EXCEEDED'],
      [compressed(zeros(3 * MIB, 3 * MIB), compression), 'LIMIT_EXCEEDED'],
      [compressed(zeros(4 * MIB + 1), compression), 'MESSAGE_TOO_LARGE'],
    ];
    for (const [batch, code] of refused) expect(await topic.produce(batch)).toMatchObject({ code });
    expect(await topic.produce(compressed(good, compression))).toBe(0);
    expect(await topic.produce(compressed(good, compression))).toBe(0);
  });
});

test.concurrent("one connection's huge batches stay in order, and do not hold up another's", async (context) => {
  // One slow sync of a real disk would outlast all the unpacking.
  const { topic, connect } = await started(context, { disk: new TestDisk() });
  const other = await topicOn(await connect(), 'other');
  const huge = compressed(batchOf([Buffer.alloc(4 * MIB)]), 'gzip');
  const batches = Array.from({ length: 120 }, (_, sequence) => {
    const batch = batchOf(['a'], { sequence, lowestAwaited: 0 });
    return sequence % 2
      ? batch
      : compressed(batch, 'gzip', { unpacked: huge.extensions.unpacked, alter: () => huge.records });
  });
  const offsets = Promise.all(batches.map((batch) => topic.produce(batch)));
  await other.produce(compressed(batchOf([line(1)]), 'lz4'));
  const { reply } = await (await connect()).request('offsets', {
    partitions: [[topic.topicId, 0]],
    at: 'latest',
  });
  expect(reply.offsets[0]).toBeLessThan(batches.length);
  expect(await offsets).toEqual([...batches.keys()]);
});

test('a retry sends the bytes that were compressed the first time', async (context) => {
  const { broker, codecs } = await started(context);
  await using proxy = await startProxy(broker.port);
  const { producer } = await openProducer(context, { brokers: [proxy.address], compression: 'lz4' });
  await producer.partitions('t');
  using pack = vi.spyOn(codecOf('lz4'), 'pack');
  proxy.drop('replies');
  const sent = producer.send('t', line(1));
  await until(async () => expect(await codecs()).toEqual(['lz4']));
  proxy.cut();
  proxy.heal();
  expect(await sent).toMatchObject({ offset: 0 });
  expect(pack).toHaveBeenCalledOnce();
});
