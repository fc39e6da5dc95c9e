import { afterEach, expect, test, vi } from 'vitest';
import { IdempotencyCache } from './idempotency.ts';

afterEach(() => vi.restoreAllMocks());

const isReplayed = (publishes, key, count = 1) =>
  publishes.run([key], Array(count).fill(0), async () => [{}]).isReplayed;

test('a key is forgotten after ten minutes', () => {
  const now = vi.spyOn(performance, 'now').mockReturnValue(0);
  const publishes = new IdempotencyCache();
  isReplayed(publishes, 'k');
  now.mockReturnValue(599_999);
  expect(isReplayed(publishes, 'k')).toBe(true);
  now.mockReturnValue(600_000);
  expect(isReplayed(publishes, 'k')).toBe(false);
});

test('the oldest keys are forgotten once 100,000 messages are remembered', () => {
  const publishes = new IdempotencyCache();
  for (let key = 0; key <= 10; key++) isReplayed(publishes, `${key}`, 10_000);
  expect(['1', '0'].map((key) => isReplayed(publishes, key, 10_000))).toEqual([true, false]);
});
