import { expect, test } from 'vitest';
import { CircuitBreaker } from './circuit-breaker.ts';
import { RetryAndDeadLetterPolicy } from './failure-handler.ts';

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

test('one bad message never opens it, also when it counts again after a reset', () => {
  const breaker = new CircuitBreaker({ window: 4, failureShare: 0, resetMs: 1000 });
  fail(breaker, 1);
  expect(breaker.isOpen).toBe(false);
  breaker.onSuccess();
  const [second] = fail(breaker, 1);
  expect(breaker.isOpen).toBe(true);
  breaker.onFailure(second, 1000);
  expect(breaker.isOpen).toBe(false);
});

test.for([
  [true, 'deadLetter'],
  [false, 'retry'],
])('while it is open, a last attempt with isCrash %s leads to a %s', async ([isCrash, expected]) => {
  const breaker = newBreaker();
  fail(breaker, 4);
  const emitted = [];
  const reader = {
    claim: { topic: 't', partition: '0-0' },
    transactions: { forDeadLetters() {} },
    count() {},
  };
  const handler = new RetryAndDeadLetterPolicy(reader, {
    breaker,
    settings: { retry: { attempts: 1, backoffMs: 0, maxBackoffMs: 0 }, deadLetter: 'letters' },
    events: { emit: (name) => emitted.push(name) },
    logger: { error() {} },
    deadLetters: { write: async () => [{ partition: '0-0', offset: 0 }] },
  });
  const uncountedFailure = { error: new Error('no good'), isCrash };
  const call = { messages: [{ open: () => ({ id: 'a' }) }], failedAttempts: 0, uncountedFailure };
  await handler.handle({ reader, call, offset: 0, finishCall() {} });
  expect(emitted).toEqual([expected]);
});
