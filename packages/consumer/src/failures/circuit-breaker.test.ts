import { expect, test } from 'vitest';
import { CircuitBreaker } from './circuit-breaker.ts';

const newBreaker = () => new CircuitBreaker({ window: 4, failureShare: 0.5, resetMs: 1000 });

function fail(breaker, count, nowMs = 0) {
  const messages = Array.from({ length: count }, () => ({}));
  for (const message of messages) breaker.onFailure(message, nowMs);
  return messages;
}

test('it is open while more than its share of the window has failed', () => {
  const breaker = newBreaker();
  fail(breaker, 2);
  expect(breaker.isOpen).toBe(false);
  fail(breaker, 1);
  breaker.onSuccess();
  expect(breaker.isOpen).toBe(true);
  breaker.onSuccess();
  expect(breaker.isOpen).toBe(false);
});

test('retries count neither as failures nor as successes', () => {
  const breaker = newBreaker();
  const [first] = fail(breaker, 1);
  for (let retry = 0; retry < 10; retry++) breaker.onFailure(first, 0);
  expect(breaker.isOpen).toBe(false);
  for (const message of [first, ...fail(breaker, 3)]) breaker.onSuccess(message);
  expect(breaker.isOpen).toBe(true);
});

test('it stays open through an outage of any length', () => {
  const breaker = newBreaker();
  breaker.onSuccess();
  const [first] = fail(breaker, 3);
  breaker.onFailure(first, 1e9);
  expect(breaker.isOpen).toBe(true);
});

test('a bad message just after an outage waits only for the reset, and held messages then count again', () => {
  const breaker = newBreaker();
  const [recovered, ...held] = fail(breaker, 4);
  breaker.onSuccess(recovered);
  breaker.onFailure(held[0], 999);
  expect(breaker.isOpen).toBe(true);
  breaker.onFailure(held[0], 1000);
  expect(breaker.isOpen).toBe(false);
  for (const message of held) breaker.onFailure(message, 1000);
  expect(breaker.isOpen).toBe(true);
});
