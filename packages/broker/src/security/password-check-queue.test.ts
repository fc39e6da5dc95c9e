import { expect, test } from 'vitest';
import { PasswordCheckQueue } from './password-check-queue.ts';

test('password checks run one at a time, sources take turns, and a source with a full queue is refused', async () => {
  const queue = new PasswordCheckQueue();
  const order = [];
  let running = 0;
  const run = (source) =>
    queue.run(source, async () => {
      order.push([source, ++running]);
      await new Promise(setImmediate);
      running--;
      if (source === 'broken') throw new Error('no memory');
      return source === 'user';
    });
  const sources = [...Array(9).fill('crowd'), 'broken', 'user'];
  const outcomes = await Promise.all(
    sources.map((source) => run(source).catch((error) => error.code ?? error.message)),
  );
  expect(outcomes).toEqual([...Array(8).fill(false), 'TOO_MANY_LOGINS', 'no memory', true]);
  expect(order).toEqual(['crowd', 'broken', 'user', ...Array(7).fill('crowd')].map((source) => [source, 1]));
  expect(await run('user')).toBe(true);
});
