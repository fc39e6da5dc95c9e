import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadSimulator } from '../simulation/load.js';

const load = (transform = () => undefined) =>
  loadSimulator(transform, join(import.meta.dirname, 'simulation.ts'));

/** A run that never met one of these would prove little. */
const HARD_CASES = [
  ...[
    'seeks',
    'handovers',
    'claims lost',
    'dead letters',
    'redrives',
    'commits with ranges',
    'commits refused',
  ],
  ...['acknowledgements refused', 'finished messages skipped', 'retries that waited for a commit'],
];

test('no message is lost or gives two results in 500 seeded runs, which reach every hard case', async () => {
  const { simulate } = await load();
  const counts = {};
  const failure = simulate(1, 500, counts);
  expect(failure && `seed ${failure.seed}: ${failure.error.message}`).toBeUndefined();
  expect(HARD_CASES.filter((name) => !(counts[name] >= 20))).toEqual([]);
});

const LOSS = /passed offset/;
const REPEAT = /second result|without its progress/;

test.for([
  [
    'a commit that passes an open transaction',
    'this.#finished.below(heldFrom)',
    'this.#finished.copy()',
    LOSS,
  ],
  [
    'a commit that forgets what is committed behind a transaction',
    'offsets.addAll(this.#committed)',
    '{}',
    /took back/,
  ],
  [
    'a commit without its ranges',
    'offsets.copy(this.#maxRanges)',
    'offsets.copy(0)',
    /handover repeats|without its progress/,
  ],
  ['a dead letter without its progress', 'offsets.add(start, end);', ';', REPEAT],
  [
    'work from before a seek that still counts',
    'generation === this.#generation && !this.#isLost',
    '!this.#isLost',
    LOSS,
  ],
  ['a commit from before a seek that still counts', 'if (generation !== this.#generation) return;', '', LOSS],
  ['a transaction that outlives a seek', 'this.#holds.clear();', '', /before a seek|passed offset/],
  [
    'a failed call that can still acknowledge',
    'if (ackGeneration !== this.#ackGeneration)',
    'if (false)',
    /second result|before a seek|passed offset/,
  ],
  [
    'a transaction that keeps the output of a failed call',
    'transaction.firstSentMs <= this.#failedAtMs',
    'false',
    REPEAT,
  ],
  ['a transaction that passes another', 'other !== hold &&', 'false &&', LOSS],
  ['a transaction that passes a part of its batch', 'omitted < hold.end', 'false', LOSS],
  [
    'an abort that a handler can swallow',
    "if (state !== 'aborted') continue;",
    'continue;',
    /passed offset|never got/,
  ],
  [
    'an abort after the handlers that is not read again',
    'this.#committed.offset)) this.lose();',
    'this.#committed.offset));',
    /passed offset|never got/,
  ],
])('the simulator catches %s', async ([, right, wrong, fault]) => {
  let isPlanted = false;
  const { simulate } = await load((source, path) => {
    if (!path.endsWith('/partition/progress.ts') || !source.includes(right)) return undefined;
    isPlanted = true;
    return source.replace(right, wrong);
  });
  expect(isPlanted).toBe(true);
  expect(simulate(1, 2000)?.error.message).toMatch(fault);
});
