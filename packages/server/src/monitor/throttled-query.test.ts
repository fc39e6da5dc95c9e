import { MetaqError } from '@metaq/common/protocol';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ThrottledQueryCache } from './throttled-query.ts';

const LONG_MS = 60_000;

test('callers share one result until the pause after the query has passed', async () => {
  let asked = 0;
  const query = new ThrottledQueryCache(
    async () => ++asked,
    (answer) => (answer === 1 ? 0 : LONG_MS),
    Date.now,
  );
  const read = async () => (await query.read(LONG_MS)).last.value;
  expect(await Promise.all([read(), read()])).toEqual([1, 1]);
  expect([await read(), await read()]).toEqual([2, 2]);
});

test('a query that fails or hangs keeps the last result, and reports the problem', async () => {
  const clock = vi.spyOn(performance, 'now').mockReturnValue(0);
  onTestFinished(() => clock.mockRestore());
  const answers = [
    async () => 'first',
    () => Promise.reject(new MetaqError('TIMEOUT', 'It is away.')),
    async () => 'second',
    () => new Promise(() => {}),
  ];
  const query = new ThrottledQueryCache(
    () => answers.shift()(),
    () => 0,
    () => 7,
  );
  await query.read(LONG_MS);
  expect(await query.read(LONG_MS)).toMatchObject({ last: { value: 'first' }, problem: 'It is away.' });
  expect((await query.read(LONG_MS)).problem).toBeUndefined();

  expect(await query.read(1)).toEqual({ last: { value: 'second', atMs: 7 } });
  clock.mockReturnValue(LONG_MS);
  expect(await query.read(LONG_MS)).toMatchObject({
    last: { value: 'second' },
    problem: expect.any(String),
  });
});
