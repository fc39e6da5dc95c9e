import { expect, test } from 'vitest';
import { ModelLog } from '../../../../../test/simulation/model-log.ts';
import { DamagedRangeRepairer } from './hole-repairer.ts';
import { ReplicaSetState } from './replica-set-state.ts';

test('a hole is given up only when every replica has said twice that it lacks the batch', () => {
  const log = new ModelLog('p');
  log.append({ baseOffset: 0, endOffset: 1, epoch: 1, kind: undefined });
  log.damaged.add(0);
  const hole = log.findHole(0);
  const asked: { peer: string; id: string }[] = [];
  const env = {
    settings: { storageId: 'a', runId: 'a' },
    logs: { all: () => [log] },
    send: (peer, { id }) => asked.push({ peer, id }),
  };
  const members = { 0: { storageId: 'a' }, 1: { storageId: 'b' }, 2: { storageId: 'c' } };
  const repairer = new DamagedRangeRepairer(
    new ReplicaSetState(env, { set: { members }, version: 0 }, 'another', () => {}),
  );

  for (repairer.step(); !hole.isLost && asked.length < 10; repairer.step())
    repairer.onReadReply({ type: 'batches', id: asked.at(-1).id, chunks: [], logs: [] });
  expect(asked.map(({ peer }) => peer)).toEqual(['b', 'c', 'b', 'c']);
  expect(hole.isLost).toBe(true);
});
