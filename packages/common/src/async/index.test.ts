import { describe, expect, test } from 'vitest';
import {
  CoalescedTask,
  coalesce,
  deferred,
  inParallel,
  Mutex,
  nextTurn,
  sleepUnlessAborted,
  waitAtMost,
} from './index.ts';

describe('Mutex', () => {
  test('runs work in the order of the calls, and a failure reaches only its own caller', async () => {
    const mutex = new Mutex();
    const first = deferred();
    const started = [];
    const failing = mutex.run(() => started.push(1) && first.promise);
    const following = mutex.run(() => started.push(2));
    await nextTurn();
    expect(started).toEqual([1]);
    first.reject(new Error('failed'));
    await expect(failing).rejects.toThrow('failed');
    await following;
    expect(started).toEqual([1, 2]);
  });

  test('stays locked from acquire() until the release', async () => {
    const mutex = new Mutex();
    const release = await mutex.acquire();
    let isIdle = false;
    const idle = mutex.idle().then(() => {
      isIdle = true;
    });
    await nextTurn();
    expect(isIdle).toBe(false);
    release();
    await idle;
  });
});

test('coalesce() schedules one callback for many calls, and another for a call from the callback', () => {
  const scheduled = [];
  const schedule = coalesce(
    (callback) => scheduled.push(callback),
    () => schedule(),
  );
  schedule();
  schedule();
  expect(scheduled).toHaveLength(1);
  scheduled[0]();
  expect(scheduled).toHaveLength(2);
});

test('the requests that arrive during a run of a CoalescedTask share the next run, even if the first fails', async () => {
  const runs = [];
  const task = new CoalescedTask(() => {
    runs.push(deferred());
    return runs.at(-1).promise;
  });
  void task.run();
  await nextTurn();
  const later = [task.run(), task.run()];
  await nextTurn();
  expect(runs).toHaveLength(1);
  runs[0].reject(new Error('nobody awaits this'));
  await nextTurn();
  runs[1].resolve('second');
  expect(await Promise.all(later)).toEqual(['second', 'second']);
  await task.idle();
  expect(runs).toHaveLength(2);
});

test('waitAtMost() settles as its work does, or resolves to undefined at the timeout', async () => {
  expect(await waitAtMost(600_000, Promise.resolve(1))).toBe(1);
  await expect(waitAtMost(600_000, Promise.reject(new Error('failed')))).rejects.toThrow('failed');
  expect(await waitAtMost(1, deferred().promise)).toBeUndefined();
});

test('sleepUnlessAborted() resolves when its signal aborts', async () => {
  const controller = new AbortController();
  const sleeping = sleepUnlessAborted(600_000, { signal: controller.signal });
  controller.abort();
  await expect(sleeping).resolves.toBeUndefined();
});

test('after a failure, inParallel() starts nothing more and waits for the running actions', async () => {
  const actions = [];
  let outcome = 'pending';
  const all = inParallel([1, 2, 3], 2, () => {
    actions.push(deferred());
    return actions.at(-1).promise;
  }).catch((error) => {
    outcome = error.message;
  });
  actions[0].reject(new Error('failed'));
  await nextTurn();
  expect(outcome).toBe('pending');
  actions[1].resolve();
  await all;
  expect([outcome, actions.length]).toEqual(['failed', 2]);
});
