import { expect, test } from 'vitest';
import { OffsetSet } from './offset-set.ts';
import { PartitionProgress } from './progress.ts';

const shown = ({ offsets }) => [offsets.offset, ...offsets.bounds];
const newTransaction = () => ({ messages: 0, firstSentMs: Number.POSITIVE_INFINITY });

function progressAt(offset, bounds = [], maxRanges = undefined) {
  const progress = new PartitionProgress('the partition', new OffsetSet(offset, bounds), maxRanges);
  return {
    progress,
    finish: (start, end = start + 1) => progress.finish(start, end, progress.generation),
    ack: (offset, transaction = newTransaction()) =>
      progress.acknowledge(offset, progress.ackGeneration, transaction),
  };
}

test('work that is finished beyond an unfinished message is committed as a range', () => {
  const { progress, finish } = progressAt(0);
  progress.start(0, 50);
  finish(1, 50);
  expect(shown(progress.commit())).toEqual([0, 1, 50]);
  finish(0);
  expect(shown(progress.commit())).toEqual([50]);
});

test('offsets that were skipped to reach a message are finished, and the message is not', () => {
  const { progress } = progressAt(10);
  progress.start(14, 15);
  expect(shown(progress.commit())).toEqual([14]);
});

test('of too many ranges the lowest are committed, so a key is never repeated without its later messages', () => {
  const { progress, finish } = progressAt(0, [], 2);
  for (const offset of [6, 2, 4]) finish(offset);
  expect(shown(progress.commit())).toEqual([0, 2, 3, 4, 5]);
});

test('a seek cancels the ranges, the work in flight and a commit that is under way', () => {
  const { progress } = progressAt(0, [5, 9]);
  const { generation } = progress;
  const underWay = progress.commit();
  progress.start(0, 1);
  progress.seek(0);
  progress.finish(0, 1, generation);
  progress.onCommitted(underWay);
  expect([shown(progress.commit()), progress.isStored(progress.commit())]).toEqual([[0], false]);
});

test('a transaction keeps the ranges of a former owner, and no other commit passes it', () => {
  const { progress, finish, ack } = progressAt(0, [5, 9]);
  progress.start(0, 1);
  const hold = ack(0);
  finish(0);
  expect(shown(progress.commit())).toEqual([0, 5, 9]);
  expect(shown(progress.transactionCommit(hold))).toEqual([1, 5, 9]);
});

test('a dead letter stays committed when an earlier transaction aborts', () => {
  const { progress, finish, ack } = progressAt(0);
  progress.start(0, 1);
  const hold = ack(0);
  finish(0);
  progress.start(1, 2);
  progress.onCommitted(progress.deadLetterCommit([{ start: 1, end: 2, generation: 0 }]));
  progress.endTransaction(hold, 'aborted');
  expect([progress.isLost, shown(progress.commit())]).toEqual([true, [0, 1, 2]]);
});

test('a message that a transaction has committed cannot become a dead letter', () => {
  const { progress, ack } = progressAt(0);
  progress.start(0, 1);
  const commit = progress.transactionCommit(ack(0));
  progress.onFailure(1);
  expect(progress.isInDoubt).toBe(true);
  progress.onCommitted(commit);
  expect(() => progress.deadLetterCommit([{ start: 0, end: 1, generation: 0 }])).toThrow(
    'no longer has offset 0',
  );
});

test('after its claim is lost, no handler finishes a message and no transaction commits', () => {
  const { progress, finish, ack } = progressAt(0);
  progress.start(0, 1);
  const hold = ack(0);
  progress.lose();
  finish(0);
  expect(progress.finishedOffset).toBe(0);
  expect(() => progress.transactionCommit(hold)).toThrow('no longer owned');
});
