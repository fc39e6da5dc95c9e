import { MetaqError } from '@metaq/common/protocol';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Paced } from './paced.ts';

const PATIENT_MS = 60_000;

test('callers share one answer, until the rest is over', async () => {
  let asked = 0;
  const paced = new Paced(
    async () => ++asked,
    (answer) => (answer === 1 ? 0 : PATIENT_MS),
  );
  const read = async () => (await paced.read(PATIENT_MS)).last.value;
  expect(await Promise.all([read(), read()])).toEqual([1, 1]);
  expect([await read(), await read()]).toEqual([2, 2]);
});

test('a question that fails or hangs leaves the last answer, and says so', async () => {
  const clock = vi.spyOn(performance, 'now').mockReturnValue(0);
  onTestFinished(() => clock.mockRestore());
  const answers = [
    async () => 'first',
    () => Promise.reject(new MetaqError('TIMEOUT', 'It is away.')),
    async () => 'second',
    () => new Promise(() => {}),
  ];
  const paced = new Paced(
    () => answers.shift()(),
    () => 0,
  );
  await paced.read(PATIENT_MS);
  expect(await paced.read(PATIENT_MS)).toMatchObject({ last: { value: 'first' }, problem: 'It is away.' });
  expect((await paced.read(PATIENT_MS)).problem).toBeUndefined();

  expect(await paced.read(1)).toEqual({ last: { value: 'second', atMs: expect.any(Number) } });
  clock.mockReturnValue(PATIENT_MS);
  expect(await paced.read(PATIENT_MS)).toMatchObject({
    last: { value: 'second' },
    problem: expect.any(String),
  });
});
