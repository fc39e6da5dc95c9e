import { expect, test } from 'vitest';
import { TrafficHistory } from './traffic-history.ts';

const HOUR_MS = 3_600_000;
const sample = (atMs, messagesIn, syncP99Ms = null) => ({ atMs, messagesIn, syncP99Ms });
const broker = (brokerId, samples, more = {}) => ({
  ...{
    brokerId,
    epoch: 1,
    state: 'serving',
    clockOffsetMs: 0,
    stats: samples ? { pulses: samples } : 'It is down.',
  },
  ...more,
});
/** A partial sum is written as text. */
const rates = (samples) =>
  samples.map(({ messagesIn, isPartial }) => (isPartial ? `${messagesIn}+` : messagesIn));

test('the cluster sample sums traffic and takes the worst latency, up to the time that all leaders have reported', () => {
  const early = [sample(2000, 1, 5), sample(4000, 2, 5), sample(6000, 3), sample(8000, 4)];
  const late = [sample(4000, 10, 9), sample(6000, 20)];
  const merged = new TrafficHistory().add([broker(0, late), broker(1, early), broker(2, [])], 8100);
  expect(merged).toMatchObject([sample(2000, 1, 5), sample(4000, 12, 9), sample(6000, 23)]);
  expect(rates(merged)).toEqual([1, 12, 23]);
  expect(new TrafficHistory().add([], 8100)).toEqual([]);
});

test('a failover keeps the recorded samples, and marks the times without samples as partial', () => {
  const steady = (count) =>
    broker(
      0,
      Array.from({ length: count }, (_, at) => sample(2000 * (at + 1), 5)),
    );
  const watching = new TrafficHistory();
  expect(rates(watching.add([steady(2), broker(1, [sample(2000, 5), sample(4000, 5)])], 4100))).toEqual([
    10, 10,
  ]);
  expect(rates(watching.add([steady(3), broker(1, undefined)], 6100))).toEqual([10, 10, '5+']);
  const after = [steady(4), broker(1, [sample(8000, 5)], { epoch: 2 })];
  expect(rates(watching.add(after, 8100))).toEqual([10, 10, '5+', 10]);
  expect(rates(new TrafficHistory().add(after, 8100))).toEqual(['5+', '5+', '5+', 10]);
});

test('a drained broker that has been stopped does not make the samples partial', () => {
  const brokers = [broker(0, [sample(2000, 5)]), broker(1, undefined, { state: 'drained' })];
  expect(rates(new TrafficHistory().add(brokers, 2100))).toEqual([5]);
});

test.for([HOUR_MS, -HOUR_MS, 30_400])(
  'the samples of a clock that is off by %i ms add up',
  (clockOffsetMs) => {
    const nowMs = 2 * HOUR_MS;
    const until = (endMs) => [sample(endMs - 2000, 1), sample(endMs, 2)];
    const skewed = broker(1, until(2000 * Math.floor((nowMs + clockOffsetMs) / 2000)), { clockOffsetMs });
    expect(rates(new TrafficHistory().add([broker(0, until(nowMs)), skewed], nowMs + 100))).toEqual([2, 4]);
  },
);
