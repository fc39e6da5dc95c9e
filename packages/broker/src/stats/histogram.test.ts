import { LATENCY_BOUNDS_MS } from '@metaq/common/protocol';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Histogram, quantileMs } from './histogram.ts';

const durations = fc.array(fc.double({ min: 0, max: 10_000, noNaN: true }), { minLength: 1 });

test('a quantile lies in the bucket of the true one, whatever came before the first reading', () => {
  fc.assert(
    fc.property(durations, durations, fc.constantFrom(0.5, 0.99), (earlier, later, fraction) => {
      const histogram = new Histogram();
      for (const ms of earlier) histogram.add(ms);
      const before = histogram.read();
      for (const ms of later) histogram.add(ms);

      const exact = later.toSorted((a, b) => a - b)[Math.ceil(fraction * later.length) - 1];
      const bucket = LATENCY_BOUNDS_MS.findIndex((bound) => exact <= bound);
      const estimate = quantileMs(fraction, before, histogram.read());
      expect(estimate).toBeGreaterThan(LATENCY_BOUNDS_MS[bucket - 1] ?? 0);
      expect(estimate).toBeLessThanOrEqual(LATENCY_BOUNDS_MS[bucket] * (1 + 1e-12));
    }),
    { seed: 1 },
  );
});

test('there is no quantile of nothing, and one past the last bound is that bound', () => {
  const histogram = new Histogram();
  const empty = histogram.read();
  expect(quantileMs(0.5, empty, empty)).toBeNull();
  histogram.add(60_000);
  expect(quantileMs(0.5, empty, histogram.read())).toBe(10_000);
});
