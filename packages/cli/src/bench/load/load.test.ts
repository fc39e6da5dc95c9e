import { setImmediate } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  BenchPayloads,
  flood,
  LatencyRecorder,
  measureLatency,
  newRun,
  ReceivedMessageTracker,
  sequenceOf,
} from './index.ts';

test('payloads do not compress', () => {
  const payloads = new BenchPayloads(newRun(1024));
  const bytes = Buffer.concat(payloads.stamp(payloads.blanks(200)));
  expect(gzipSync(bytes).length).toBeGreaterThan(0.98 * bytes.length);
});

test('a flood sends each message once, within its window, and leaves it alone until acknowledged', async () => {
  const upTo = (max) => fc.integer({ min: 1, max });
  await fc.assert(
    fc.asyncProperty(upTo(5), upTo(7), upTo(100), async (calls, batch, count) => {
      const window = calls * batch + (count % batch);
      const sequences = [];
      let inFlight = 0;
      const send = async (values) => {
        inFlight += values.length;
        expect(inFlight).toBeLessThanOrEqual(window);
        await setImmediate();
        sequences.push(...values.map(sequenceOf));
        inFlight -= values.length;
      };
      const result = await flood(send, new BenchPayloads(newRun(16)), { window, batch, count });
      expect(result.count).toBe(count);
      expect(sequences.sort((a, b) => a - b)).toEqual([...Array(count).keys()]);
    }),
    { numRuns: 30, seed: 1 },
  );
});

test('a failed send fails a flood and a latency run', async () => {
  const send = () => Promise.reject(new Error('refused'));
  const tuning = { window: 2, batch: 1 };
  await expect(flood(send, new BenchPayloads(newRun(8)), { ...tuning, count: 9 })).rejects.toThrow('refused');
  const plan = { ...tuning, perSecond: 1000, seconds: 1, warmUpSeconds: 0 };
  const subscribe = async () => () => {};
  await expect(measureLatency({ send, subscribe }, new BenchPayloads(newRun(8)), plan)).rejects.toThrow(
    'refused',
  );
});

test('duplicates and messages of other runs do not hide a lost message', async () => {
  const payloads = new BenchPayloads({ id: 1, size: 12 });
  const [first, second, third] = payloads.stamp(payloads.blanks(3));
  const others = new BenchPayloads({ id: 2, size: 12 });
  const arrivals = new ReceivedMessageTracker(payloads.run, 3);
  const strangers = [...others.stamp(others.blanks(3)), third.subarray(0, 9), 'text', Buffer.alloc(0)];
  for (const value of [first, second, second, ...strangers]) arrivals.take(value);

  expect(arrivals.duplicates).toBe(1);
  await expect(arrivals.wait(3, 10)).rejects.toThrow('Only 2 of 3 messages arrived');
  const waiting = arrivals.wait();
  arrivals.take(third);
  await waiting;
});

test('a stall adds to the latency of the messages that it delayed', async () => {
  let arrivals: ReceivedMessageTracker;
  const subscribe = async (given) => {
    arrivals = given;
    return () => {};
  };
  const send = async ([value]) => {
    if (sequenceOf(value) === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    arrivals.take(value);
  };
  const plan = { window: 1, batch: 1, perSecond: 1000, seconds: 0.1, warmUpSeconds: 0 };
  const latency = await measureLatency({ send, subscribe }, new BenchPayloads(newRun(8)), plan);
  expect(latency.count).toBe(100);
  expect(latency.p50Ms).toBeGreaterThan(140);
});

test('the histogram puts each time below the right bound', () => {
  const recorder = new LatencyRecorder();
  for (const ms of [0.25, 0.499, 0.5, 3]) recorder.record(ms);
  expect(recorder.summary().histogram).toEqual([
    { belowMs: 0.5, count: 2 },
    { belowMs: 1, count: 1 },
    { belowMs: 2, count: 0 },
    { belowMs: 4, count: 1 },
  ]);
});
