import { expect, test } from 'vitest';
import { loadSimulator } from './load.js';

/** A run that never met one of these would prove little. */
const HARD_CASES = [
  ...['generations', 'drains', 'outages', 'folds', 'seals cut off', 'former leaders back', 'replies lost'],
  ...['duplicates answered after a seal', 'refusals before the layout', 'refusals after the layout'],
  ...['holds for a generation', 'holds for a seal', 'holds for a giver', 'sends timed out', 'members lost'],
  ...['gaps', 'groups started at the end'],
];

test('keys stay in order through 100 seeded runs, which reach every hard case', async () => {
  const { simulate } = await loadSimulator();
  const counts = {};
  const failure = simulate(1, 100, counts);
  expect(failure && `npm run simulate -- keys 1 ${failure.seed}: ${failure.error.message}`).toBeUndefined();
  expect(HARD_CASES.filter((event) => !(counts[event] >= 5))).toEqual([]);
});

const DISORDER = /Out of order/;

test.for([
  [
    'a reader that waits only for the last change',
    'key-ownership-history.ts',
    'return changes.flatMap(',
    'return changes.slice(-1).flatMap(',
    DISORDER,
  ],
  [
    'a reader that waits for later generations',
    'key-ownership-history.ts',
    'change.generation <= generation',
    'true',
    /never reached|Out of order/,
  ],
  [
    'a slot that moves before its seal',
    'key-ownership-history.ts',
    'if (this.unsealed.has(from))',
    'if (false)',
    /never reached|Out of order/,
  ],
  [
    'a producer that does not let earlier messages settle',
    'key-move-order-guard.ts',
    '|| !isSettled(partition)',
    '',
    DISORDER,
  ],
  [
    'a seal published before it is committed',
    'sealing.ts',
    'offset < log.highWatermark',
    'true',
    /never reached|Out of order/,
  ],
  [
    'a seal that outlives its truncation',
    'seals.ts',
    '=> offset < endOffset',
    '=> true',
    /Out of order|twice|never/,
  ],
  ['a seal that refuses nothing', 'seals.ts', 'seal[0] > generation', 'false', DISORDER],
  [
    'a change that does not wait for the last',
    'layout-changes.ts',
    'KeyOwnershipHistory.of(keys).unsealed.size > 0',
    'false',
    /never|Out of order/,
  ],
  ['an outage that moves keys', 'layout-changes.ts', '|| current.has(partition)', '', /An outage took/],
])('the simulator catches %s', async ([, file, right, wrong, verdict]) => {
  let isPlanted = false;
  const { simulate } = await loadSimulator((source, path) => {
    if (!path.endsWith(`/${file}`) || !source.includes(right)) return undefined;
    isPlanted = true;
    return source.replace(right, wrong);
  });
  expect(isPlanted).toBe(true);
  expect(simulate(1, 2000)?.error.message).toMatch(verdict);
});
