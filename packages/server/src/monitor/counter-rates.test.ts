import { expect, test } from 'vitest';
import { CounterRates } from './counter-rates.ts';

function ratesOf(...readings: [second: number, count: number | null][]) {
  const rates = new CounterRates();
  return readings.map(([second, count]) => {
    rates.advance(1000 * second);
    return count === null ? null : rates.perSecond('n', count);
  });
}

test('a rate covers the last ten seconds, or else the time since the last reading', () => {
  expect(ratesOf([0, 0], [5, 500], [10, 500], [15, 500], [75, 560])).toEqual([null, 100, 50, 0, 1]);
});

test('a counter that has decreased starts over, and so does one that was not read for long', () => {
  expect(ratesOf([0, 0], [2, 200], [4, 10], [6, 30], [600, 900])).toEqual([null, 100, null, 10, null]);
});

test('a missing reading does not discard the earlier ones', () => {
  expect(ratesOf([0, 0], [2, null], [4, 40])).toEqual([null, null, 10]);
});
