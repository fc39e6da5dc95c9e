import { expect, test } from 'vitest';
import { PartitionActivitySampler } from './partition-meter.ts';

const IDLE = {
  reader: 'handler',
  slowCallMs: 10_000,
  finished: 0,
  deadLetters: 0,
  finishedOffset: 0,
  endOffset: 0,
  hasTags: false,
};

/** The report of each second. */
function reportsOf(seconds, activityAt) {
  const meter = new PartitionActivitySampler();
  return Array.from({ length: seconds + 1 }, (_, second) =>
    meter.sample({ ...IDLE, ...activityAt(second) }, 1000 * second),
  );
}

/** Calls of `size` messages each, one after another, on a backlog. */
const calls = (callSeconds, size) => (second) => {
  const finished = size * Math.floor(second / callSeconds);
  const oldestCall = { offset: finished, forMs: 1000 * (second % callSeconds) };
  return { finished, finishedOffset: finished, endOffset: 1e6, oldestCall };
};

test.each([
  [15, 1],
  [15, 1000],
  [4, 100],
  [100, 1],
])(
  'calls that take %i s for %i messages have a steady rate, and after the first do not hang',
  (callSeconds, size) => {
    const reports = reportsOf(5 * callSeconds, calls(callSeconds, size)).slice(callSeconds);
    expect(new Set(reports.map(({ rate }) => rate))).toEqual(
      new Set([Number((size / callSeconds).toPrecision(3))]),
    );
    expect(reports.filter(({ isHung }) => isHung)).toEqual([]);
    expect(reports.at(-1).longestCallMs).toBe(1000 * (callSeconds - 1));
  },
);

test('a call hangs after three times slowHandlerMs, also while others go on', () => {
  const reports = reportsOf(40, (second) => ({
    finished: 50 * second,
    oldestCall: { offset: 7, forMs: 1000 * second },
  }));
  expect(reports.findIndex(({ isHung }) => isHung)).toBe(30);
  expect(reports.at(-1)).toMatchObject({ rate: 50, offsetRate: undefined, longestCallMs: undefined });
});

test('a long call is forgotten once calls are quick again', () => {
  const reports = reportsOf(70, (second) => (second < 60 ? calls(60, 1)(second) : calls(1, 10)(second)));
  expect([reports[60].longestCallMs, reports[70].longestCallMs]).toEqual([59_000, undefined]);
});

test('a partition that has finished its work has nothing to report, and its dead letters stay longer', () => {
  const once = (deadLetters) => (second) => (second > 0 ? { finished: 4, deadLetters } : {});
  expect(reportsOf(12, once(0)).at(-1)).toBeUndefined();
  const reports = reportsOf(301, once(3));
  expect([reports[300].outcomes, reports[301]]).toEqual([[4, 3], undefined]);
});

test('it gives the average of bursts from the second on, until they have stopped', () => {
  const endOffset = (second) => 600 * Math.min(3, Math.ceil(second / 30));
  const rates = reportsOf(130, (second) => ({ endOffset: endOffset(second), waitsFor: 'resume' })).map(
    ({ burstRate }) => burstRate,
  );
  expect(new Set(rates.slice(31, 121))).toEqual(new Set([20]));
  expect([rates[30], rates[121]]).toEqual([undefined, undefined]);
});
