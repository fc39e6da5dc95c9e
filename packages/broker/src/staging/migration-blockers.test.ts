import { expect, test } from 'vitest';
import { KeyMigrationBlockers } from './migration-blockers.ts';
import { StagingState } from './staging-state.ts';

test('a seal holds back new transactions, but never one that it waits for, however young that seems', () => {
  const state = new StagingState();
  const stage = (transaction, target) =>
    state.apply({ type: 'part', part: { transaction, number: 0, target, bytes: 1 } }, 0);
  stage('inside', [7, 0]);
  stage('elsewhere', [7, 1]);
  const blockers = new KeyMigrationBlockers(state, () => undefined);
  expect(blockers.sealBlocker([7, 0])).toBeDefined();

  for (const token of ['new', 'elsewhere'])
    expect(() => blockers.checkEntry([7, 0], [token, 0, 0])).toThrow('giving up keys');
  expect(() => blockers.checkEntry([7, 0], ['old', 0, 60_000])).not.toThrow();
  expect(() => blockers.checkEntry([7, 0], ['inside', 0, 0])).not.toThrow();
});

test("a drain waits for a topic's own delayed messages, also in a run that mixes topics, and after a snapshot", () => {
  const state = new StagingState();
  const stage = (topicId, dueMs, offset) =>
    state.apply(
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
  state.apply({ type: 'merge', inputs: [0, 1], output }, 2);
  const restored = new StagingState();
  restored.apply(state.snapshot(), 3);
  const waits = () =>
    [7, 8, 9].map((id) => new KeyMigrationBlockers(restored, () => undefined).drainBlocker(id)?.slice(-8));
  expect(waits()).toEqual(['01.000Z.', '02.000Z.', undefined]);

  const takes = [{ stretch: { ...output, id: 2, to: 1 }, next: { dueMs: 2000, number: 0 } }];
  restored.apply({ type: 'release', parts: [], discarded: [], takes, floors: [] }, 4);
  expect(waits()).toEqual(['01.000Z.', '02.000Z.', undefined]);
  restored.apply({ type: 'rest' }, 5);
  expect(waits()).toEqual([undefined, '02.000Z.', undefined]);
});
