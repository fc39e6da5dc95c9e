import { afterEach, expect, test, vi } from 'vitest';
import { readDeliveryOptions } from '../delivery-options.ts';
import { delayAfter, nextStepAfter } from './retry-policy.ts';

const defaults = readDeliveryOptions(undefined, 'billing', ['orders']);

afterEach(() => vi.restoreAllMocks());

test.for([
  [0, 304_800],
  [1, 381_000],
])(
  'by default a message is tried for over five minutes before it is a dead letter',
  ([random, expectedMs]) => {
    vi.spyOn(Math, 'random').mockReturnValue(random);
    let waitedMs = 0;
    let attempt = 1;
    for (; nextStepAfter({ attempt, count: 1, isFinal: false }, defaults) === 'retry'; attempt++) {
      waitedMs += delayAfter(attempt, defaults.retry);
    }
    expect([attempt, waitedMs]).toEqual([20, expectedMs]);
  },
);

test('the wait stays a number after any number of attempts', () => {
  expect(delayAfter(5000, { ...defaults.retry, backoffMs: 0 })).toBe(0);
  expect(delayAfter(5000, defaults.retry)).toBeLessThanOrEqual(30_000);
});

test("a reader of its own group's dead letters makes no more of them", () => {
  expect(defaults.deadLetter).toBe('billing.dead-letters');
  expect(readDeliveryOptions({}, 'billing', ['billing.dead-letters']).deadLetter).toBeUndefined();
});
