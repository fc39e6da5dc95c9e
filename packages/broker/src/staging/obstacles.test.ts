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
  expect(obstacles.sealBlocker([7, 0])).toBeDefined();

  for (const token of ['new', 'elsewhere'])
    expect(() => obstacles.checkEntry([7, 0], 0, token)).toThrow('giving up keys');
  expect(() => obstacles.checkEntry([7, 0], 60_000, 'old')).not.toThrow();
  expect(() => obstacles.checkEntry([7, 0], 0, 'inside')).not.toThrow();
});

test("a drain waits for a topic's own delayed messages, also in a run that mixes topics, and after a snapshot", () => {
  const contents = new Contents();
  const stage = (topicId, dueMs, offset) =>
    contents.apply(
      {
        type: 'page',
        first: { dueMs, number: 0 },
        lastDueMs: dueMs,
        count: 1,
        bytes: 1,
        target: [topicId, 0],
      },
      offset,
    );
  stage(7, 1000, 0);
  stage(8, 2000, 1);
  const output = { tier: 1, from: 0, to: 2, bytesEach: 1, dueMs: 1000, number: 0 };
  contents.apply({ type: 'merge', inputs: [0, 1], output }, 2);
  const restored = new Contents();
  restored.apply(contents.snapshot(), 3);
  const waits = () =>
    [7, 8, 9].map((id) => new Obstacles(restored, () => undefined).drainBlocker(id)?.slice(-8));
  expect(waits()).toEqual(['01.000Z.', '02.000Z.', undefined]);

  const takes = [{ stretch: { ...output, id: 2, to: 1 }, next: { dueMs: 2000, number: 0 } }];
  restored.apply({ type: 'release', parts: [], discarded: [], takes, floors: [] }, 4);
  expect(waits()).toEqual(['01.000Z.', '02.000Z.', undefined]);
  restored.apply({ type: 'rest' }, 5);
  expect(waits()).toEqual([undefined, '02.000Z.', undefined]);
});
