import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '@metaq/common/protocol';
import { describe, expect, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { until } from '../../../../test/support/registry.ts';
import { range } from '../../../../test/support/staging.ts';
import { nodeDisk } from '../log/disk/node-disk.ts';
import { ConnectionRequestMemory } from './connection-request-memory.ts';

const LARGE_BYTES = 17 * MIB;

/** A broker on the real disk, whose reads of segments go through `aroundRead`. */
async function scene(context, aroundRead = (_: number, read) => read()) {
  const disk = {
    ...nodeDisk,
    async open(path, mode) {
      const file = await nodeDisk.open(path, mode);
      const read = file.read.bind(file);
      if (path.endsWith('.log'))
        file.read = (target, position) => aroundRead(target.length, () => read(target, position));
      return file;
    },
  };
  const site = await brokerSite(context);
  const { connect } = await site.start({ system: { maxMessageSize: 64 * MIB, numPartitions: 2 } }, { disk });
  return { ...site, open: async () => topicOn(await connect()) };
}

describe('large messages', () => {
  test('are read one at a time, however many ask, and small fetches pass them', async (context) => {
    const reads = { running: 0, most: 0, isHeld: true };
    const { open } = await scene(context, async (bytes, read) => {
      if (bytes < LARGE_BYTES) return read();
      reads.most = Math.max(reads.most, ++reads.running);
      await until(() => expect(reads.isHeld).toBe(false));
      return read().finally(() => reads.running--);
    });
    const topic = await open();
    await topic.produce(batchOf([Buffer.alloc(LARGE_BYTES)]));
    await topic.produce(batchOf(['small']), 1);
    const readers = await Promise.all(range(6).map(open));
    const sizes = readers.map(async (reader) => (await reader.fetch([0])).body.length);
    await until(() => expect(reads.running).toBeGreaterThan(0));
    for (const _ of range(50)) expect(valuesIn((await topic.fetch([1, 0])).body).get(0)).toBe('small');
    reads.isHeld = false;
    for (const size of await Promise.all(sizes)) expect(size).toBeGreaterThan(LARGE_BYTES);
    expect(reads.most).toBe(1);
  });

  test('that wait for memory let smaller sends pass', async (context) => {
    const { open } = await scene(context);
    const [small, ...writers] = await Promise.all(range(7).map(open));
    const asking = new Set();
    const { take } = ConnectionRequestMemory.prototype;
    context.onTestFinished(() => void Object.assign(ConnectionRequestMemory.prototype, { take }));
    const allHaveAsked = new Promise<void>((resolve) => {
      ConnectionRequestMemory.prototype.take = function (bytes) {
        if (bytes > LARGE_BYTES && asking.add(this).size === writers.length) resolve();
        return take.call(this, bytes);
      };
    });
    const value = Buffer.alloc(LARGE_BYTES);
    const batches = writers.map((_, producerId) => batchOf([value], { producerId }));
    const medium = batchOf([Buffer.alloc(100_000)], { producerId: 99 });
    const sent = writers.map((writer, n) => writer.produce(batches[n]));
    await allHaveAsked;
    expect(await small.produce(medium)).toBeLessThan(writers.length - 1);
    await Promise.all(sent);
  });
});

test('a slow disk does not get a healthy consumer closed', async (context) => {
  let isSlow = true;
  let waiting = 0;
  const { open, logged } = await scene(context, async (_, read) => {
    waiting++;
    await until(() => expect(isSlow).toBe(false));
    return read();
  });
  const topic = await open();
  await topic.produce(batchOf([Buffer.alloc(MIB - 1000)]));
  const readers = await Promise.all(range(20).map(open));
  const fetched = Promise.all(readers.map(async (reader) => valuesIn((await reader.fetch([0])).body).size));
  await until(() => expect(waiting).toBe(16));
  // A stalled connection is closed after 3 s.
  await sleep(3500);
  isSlow = false;
  expect(await fetched).toEqual(readers.map(() => 1));
  expect(logged.join()).not.toContain('too slow');
});
