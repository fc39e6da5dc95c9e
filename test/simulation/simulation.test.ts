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
  'leaders missed by a follower',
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
    right: 'world.logs.afterSync(() => {\n      if (this.#isStopped) return;',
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
    right: '!inSync.includes(name) ||',
    wrong: '',
    verdict: /without acknowledged messages|has another message/,
  },
  {
    fault: 'a leader that adopts no tail',
    file: 'gathering.ts',
    right: 'if (!this.#adopt()) this.#finish();',
    wrong: 'this.#finish();',
    verdict: /without acknowledged messages|which a disk still had/,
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
