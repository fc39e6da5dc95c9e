import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { stampedBatch } from '../../../../test/support/batches.ts';
import { compressed } from '../../../../test/support/compressed.ts';
import { KIB } from '../protocol/index.ts';
import { FetchMemoryBudget } from './fetch-budget.ts';
import { FetchBuffer } from './fetch-buffer.ts';
import { FetchLoop } from './fetch-loop.ts';

// The clients ignore fake timers, and one test here needs to hold a timeout back.
vi.mock('../async/index.ts', async (original) => ({
  ...(await original()),
  setTimeout: (...args) => setTimeout(...args),
  clearTimeout: (timer) => clearTimeout(timer),
}));

const logOf = (sizes) => sizes.map((bytes, offset) => stampedBatch(offset, [{ value: Buffer.alloc(bytes) }]));

/** Feeds on a stand-in for a broker, which serves `logs` by partition index and holds a fetch that finds nothing. */
function rig(logs, maxBytes, alter = (answer) => answer) {
  const held = [];
  const connection = {
    async request(type, request) {
      await setImmediate();
      if (type === 'wake') for (const wake of held.splice(0)) wake();
      if (type === 'wake') return {};
      const partitions = [];
      const body = [];
      let room = request.maxBytes;
      for (const [entry, [, index, offset]] of request.partitions.entries()) {
        let [bytes, next] = [0, offset];
        for (; next < logs[index].length && room > 0 && bytes < request.partitionMaxBytes; next++) {
          body.push(logs[index][next].bytes);
          bytes += body.at(-1).length;
          room -= body.at(-1).length;
        }
        if (bytes > 0) partitions.push([entry, bytes, next, 0, logs[index].length]);
      }
      if (partitions.length === 0 && request.waitMs > 0) await new Promise((wake) => held.push(wake));
      return alter({ reply: { partitions }, body: Buffer.concat(body) });
    },
  };
  const budget = new FetchMemoryBudget(maxBytes, () => loop.schedule());
  const loop = new FetchLoop(() => connection, budget, undefined);
  const errors = [];
  const buffers = logs.map((_, index) => {
    const listener = { onData() {}, onDrop() {}, onError: ({ code }) => errors.push(code) };
    const buffer = new FetchBuffer({ topicId: 1, brokerId: 0, index }, 0, loop, budget, listener);
    loop.add(buffer);
    return buffer;
  });
  return { buffers, budget, errors, held };
}

const headOf = (buffer) => vi.waitUntil(() => buffer.head(), { timeout: 20_000, interval: 2 });

test('whatever is read or given back when, each buffer has its batches once and in order, within the budget', async () => {
  const logs = fc.array(fc.array(fc.nat(8 * KIB), { maxLength: 12 }), {
    minLength: 1,
    maxLength: 40,
    size: 'max',
  });
  const steps = fc.infiniteStream(fc.tuple(fc.nat(), fc.nat(9)));
  await fc.assert(
    fc.asyncProperty(logs, steps, async (sizes, choices) => {
      const { buffers, budget, held } = rig(sizes.map(logOf), 64 * KIB);
      const counts = buffers.map(() => 0);
      while (counts.some((count, index) => count < sizes[index].length)) {
        const [pick, action] = choices.next().value;
        const index = pick % buffers.length;
        const head = buffers[index].head();
        if (action === 0) buffers[index].giveBack();
        else if (action === 1) await setImmediate();
        else if (head) {
          expect(head.batch.baseOffset).toBe(counts[index]++);
          buffers[index].shift();
        }
        // Eight replies may be under way, each up to one batch past its size.
        expect(budget.usedBytes).toBeLessThan((64 + 8 * (4 + 9)) * KIB);
        expect(held.length).toBeLessThanOrEqual(8);
      }
      expect(budget.usedBytes).toBe(0);
    }),
    { numRuns: 30, seed: 1 },
  );
});

test('stalled buffers that hold the whole budget give it back for another, and later go on where they were', async () => {
  const { buffers, budget } = rig([logOf([70 * KIB, 1]), logOf([1])], 64 * KIB);
  await headOf(buffers[0]);
  expect(budget.hasRoom).toBe(false);
  expect((await headOf(buffers[1])).endOffset).toBe(1);
  expect(budget.usedBytes).toBeLessThan(KIB);
  expect((await headOf(buffers[0])).endOffset).toBe(1);
});

test('a backlog is fetched a few replies ahead of its readers, and readers that stand still hold up no other', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const { buffers } = rig(Array(30).fill(logOf([1024 * KIB])), 64 * 1024 * KIB);
  const served = async () => {
    for (let turn = 0; turn < 10; turn++) await setImmediate();
    return buffers.flatMap((buffer, index) => (buffer.isEmpty ? [] : index));
  };
  for (const buffer of buffers) buffer.head();
  expect(await served()).toHaveLength(12);
  const [first] = await served();
  buffers[first].shift();
  expect(await served()).toHaveLength(12);
  expect(await served()).not.toContain(first);
  vi.runOnlyPendingTimers();
  expect(await served()).toHaveLength(24);
});

test('a batch that is damaged on its way is never handed out, and is fetched again', async () => {
  let damaged = 0;
  const { buffers, errors } = rig([logOf([100])], 64 * KIB, (answer) => {
    if (damaged++ < 2) answer.body[80] ^= 1;
    return answer;
  });
  expect((await headOf(buffers[0])).batch.hasIntactContent).toBe(true);
  expect([errors, buffers[0].error]).toEqual([['CORRUPT_BATCH'], undefined]);
});

test('a batch that is not data is passed over, and its offsets with it', async () => {
  const seal = stampedBatch(0, [{ value: 'not for consumers' }], { kind: 'seal' });
  const { buffers } = rig([[seal]], 64 * KIB);
  expect(await headOf(buffers[0])).toEqual({ endOffset: 1 });
});

test('a batch that cannot be unpacked is an error, not garbage', async () => {
  const { buffers, errors } = rig([[stampedBatch(0, [{ value: 'packed' }], { codec: 'lz4' })]], 64 * KIB);
  buffers[0].head();
  await vi.waitFor(() => expect(errors).toEqual(['MALFORMED_BATCH']), { timeout: 20_000 });
  expect(buffers[0].head()).toBeUndefined();
  buffers[0].close();
});

test('batches that unpack a thousandfold are counted unpacked, and each buffer still gets all of its own', async () => {
  const [batchBytes, maxBytes] = [256 * KIB, 8192 * KIB];
  const log = logOf(Array(30).fill(batchBytes)).map((batch) => compressed(batch, 'gzip'));
  const { buffers, budget } = rig(Array(8).fill(log), maxBytes);
  for (const offset of log.keys()) {
    for (const buffer of buffers) {
      const { batch } = buffer.head() ?? (await headOf(buffer));
      expect([batch.baseOffset, batch.records.length]).toEqual([offset, batchBytes + 11]);
      expect(budget.usedBytes).toBeGreaterThan(batchBytes);
      expect(budget.usedBytes).toBeLessThan(1.25 * maxBytes);
      buffer.shift();
    }
  }
  expect(budget.usedBytes).toBe(0);
});
