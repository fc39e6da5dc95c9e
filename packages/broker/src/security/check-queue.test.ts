import { expect, test } from 'vitest';
import { CheckQueue } from './check-queue.ts';

test('checks run one at a time, lanes take turns, and a full lane is refused', async () => {
  const queue = new CheckQueue();
  const order = [];
  let running = 0;
  const run = (lane) =>
    queue.run(lane, async () => {
      order.push([lane, ++running]);
      await new Promise(setImmediate);
      running--;
      if (lane === 'broken') throw new Error('no memory');
      return lane === 'user';
    });
  const lanes = [...Array(9).fill('crowd'), 'broken', 'user'];
  const outcomes = await Promise.all(
    lanes.map((lane) => run(lane).catch((error) => error.code ?? error.message)),
  );
  expect(outcomes).toEqual([...Array(8).fill(false), 'TOO_MANY_LOGINS', 'no memory', true]);
  expect(order).toEqual(['crowd', 'broken', 'user', ...Array(7).fill('crowd')].map((lane) => [lane, 1]));
  expect(await run('user')).toBe(true);
});
