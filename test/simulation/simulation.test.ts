import { expect, test } from 'vitest';
import { loadSimulator } from './load.js';

/** A run that never met one of these would prove little. */
const HARD_CASES = [
  ...[1, 2, 3, 4, 5].map((size) => `sets of ${size}`),
  ...['crash', 'power cut', 'clean stop', 'failed sync'].map((how) => `ends by ${how}`),
  ...['power cuts of all', 'unsynced tails lost', 'freezes', 'partitions', 'false refusals'],
  ...['sessions expired', 'stale views', 'writes whose reply was lost', 'writes that landed late'],
  ...['known holes', 'latent holes', 'tails lost', 'wipes', 'rollbacks', 'repairs', 'gaps told to a reader'],
  ...['joins', 'shrinks', 'batches adopted', 'truncations', 'copies past retention', 'topics opened'],
  ...['nodes taken from a live session', 'appends by a deposed leader', 'old epochs refused'],
  ...['leaders missed by a follower', 'full disks', 'clocks moved', 'restores of a folder'],
  ...['restores of ZooKeeper', 'stale leaders', 'replicas that keep their data and stop', 'lone survivors'],
  ...[
    'handovers for a full disk',
    'full disks with no successor',
    'handovers to a replica that clients reach',
  ],
  ...[
    'slow followers dropped',
    'tails that a leader gave up',
    'restores of ZooKeeper that a replica noticed',
  ],
];

test('a replica set keeps its promises through 500 seeded runs, which reach every hard case', async () => {
  const { simulate } = await loadSimulator();
  const counts = {};
  const failure = simulate(1, 500, counts);
  expect(failure && `npm run simulate -- 1 ${failure.seed}: ${failure.error.message}`).toBeUndefined();
  expect(HARD_CASES.filter((event) => !(counts[event] >= 5))).toEqual([]);
});

test.for([
  {
    fault: 'an acknowledgement before the sync',
    file: 'follower.ts',
    right: 'env.logs.afterSync(() => {\n      if (this.#isStopped) return;',
    wrong: '((now) => now())(() => {',
    verdict: /has not synced it/,
  },
  {
    fault: 'a replica that does not check epochs',
    file: 'replica.ts',
    right: 'probe.epoch < this.#epoch',
    wrong: 'false',
    verdict: /after it was deposed|has not synced it|has another message|without acknowledged messages/,
  },
  {
    fault: 'a leader that was out of sync',
    file: 'replica.ts',
    right: '!inSync.includes(storageId) ||',
    wrong: '',
    verdict: /without acknowledged messages|has another message/,
  },
  {
    fault: 'a leader that adopts no tail',
    file: 'leader-recovery.ts',
    right: ' && !this.#copyTails()',
    wrong: '',
    verdict: /without acknowledged messages|which a disk still had/,
  },
  {
    fault: 'a follower that cuts what it knows to be committed',
    file: 'follower.ts',
    right: 'hasCommittedFrom(summarize(log), offset)',
    wrong: 'false',
    verdict: /that it knows to be committed/,
  },
  {
    fault: 'a follower that is not told what is committed',
    file: 'follower-link.ts',
    right: 'updates.push([log.key, end]);',
    wrong: '',
    verdict: /does not know how much|does not serve what was committed/,
  },
  {
    fault: 'a follower that is told too much',
    file: 'follower-link.ts',
    right: 'Math.min(log.highWatermark, stream',
    wrong: 'Math.min(log.endOffset, stream',
    verdict: /for committed to/,
  },
  {
    fault: 'a stale leader that ignores a replica that reports late',
    file: 'leader.ts',
    right: 'link.hasStarted ? undefined :',
    wrong: 'true ? undefined :',
    verdict: /does not converge|After ZooKeeper was restored/,
  },
  {
    fault: 'a stale leader that adopts only what is known to be committed',
    file: 'leader.ts',
    right: 'hasTail && !this.#hasCommittedOwn',
    wrong: 'false',
    verdict: /After ZooKeeper was restored/,
  },
  {
    fault: 'a stale leader that keeps a tail in the way of committed batches',
    file: 'leader-recovery.ts',
    right: '!this.#truncateOutdatedTails() && ',
    wrong: '',
    verdict: /does not converge|After ZooKeeper was restored/,
  },
  {
    fault: 'epochs that only count up',
    file: 'replica.ts',
    right: 'peers.length === 0',
    wrong: 'true',
    verdict: /in an epoch that has been used|differs from its leader/,
  },
  {
    fault: 'epochs that ignore the clock',
    file: 'epochs.ts',
    right: 'seconds < MAX_CLOCK_EPOCH',
    wrong: 'false',
    verdict: /in an epoch that has been used|differs from its leader/,
  },
  {
    fault: 'an old copy of a folder that goes unnoticed',
    file: 'rollback.ts',
    right: 'node.count > folder.raised',
    wrong: 'false',
    verdict: /passes for the folder itself/,
  },
  {
    fault: 'a leader that ignores its full disk',
    file: 'handover.ts',
    right: '!env.logs.isFull',
    wrong: 'true',
    verdict: /full disk goes on leading/,
  },
  {
    fault: 'a handover to a full disk',
    file: 'follower-link.ts',
    right: 'if (isFull) this.#fullMs',
    wrong: 'if (false) this.#fullMs',
    verdict: /too few disks have space|full disk goes on leading/,
  },
  {
    fault: 'a handover by a leader that has clients',
    file: 'handover.ts',
    right: ' && !env.hasClients()',
    wrong: '',
    verdict: /no client needs that/,
  },
  {
    fault: 'a leader that waits for a slow follower',
    file: 'leader.ts',
    right: 'Math.max(0, spare)',
    wrong: '0',
    verdict: /slow follower stays in sync/,
  },
  {
    fault: 'a slow follower that flaps',
    file: 'leader.ts',
    right: 'link.speed.isPrompt',
    wrong: 'true',
    verdict: /taken back while it is slow/,
  },
])('the simulator catches $fault', async ({ file, right, wrong, verdict }) => {
  let isPlanted = false;
  const { simulate } = await loadSimulator((source, path) => {
    if (!path.endsWith(file) || !source.includes(right)) return undefined;
    isPlanted = true;
    return source.replace(right, wrong);
  });
  expect(isPlanted).toBe(true);

  // A fault may also show as a lesser one, such as a set that does not converge.
  let failure = simulate(1, 2000);
  while (failure?.seed < 2000 && !verdict.test(failure.error.message))
    failure = simulate(failure.seed + 1, 2000 - failure.seed);
  expect(failure?.error.message).toMatch(verdict);
  expect(failure.trace.join('\n')).toContain('leads in epoch');
});
