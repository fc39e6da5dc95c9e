import { expect, test } from 'vitest';
import { Contents } from './contents.ts';
import { Obstacles } from './obstacles.ts';

test('a seal holds back new transactions, but never one that it waits for, however young that seems', () => {
  const contents = new Contents();
  const stage = (transaction, target) =>
    contents.apply({ type: 'part', part: { transaction, number: 0, target, bytes: 1 } }, 0);
  stage('inside', [7, 0]);
  stage('elsewhere', [7, 1]);
  const obstacles = new Obstacles(contents, () => undefined);
  expect(obstacles.ofSeal([7, 0])).toBeDefined();

  for (const token of ['new', 'elsewhere'])
    expect(() => obstacles.checkEntry([7, 0], 0, token)).toThrow('giving up keys');
  expect(() => obstacles.checkEntry([7, 0], 60_000, 'old')).not.toThrow();
  expect(() => obstacles.checkEntry([7, 0], 0, 'inside')).not.toThrow();
});
