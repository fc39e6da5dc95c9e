import { expect, test } from 'vitest';
import { nextEpoch } from './epochs.ts';

const NOW_MS = Date.UTC(2030, 0, 1);

test('a new epoch is above those that a restored ZooKeeper has forgotten, whichever replica had them', () => {
  const forgotten = nextEpoch(nextEpoch(5, 1, NOW_MS), 0, NOW_MS);
  expect(nextEpoch(5, 0, NOW_MS + 60_000)).toBeGreaterThan(forgotten);
});

test.for([0, NOW_MS, Date.UTC(2300, 0, 1), Number.NaN])(
  'with the clock at %d, replicas choose different epochs that rise and fit in a batch',
  (clockMs) => {
    for (const last of [0, 7, 8, 2 ** 31]) {
      const epochs = [0, 1, 2, 3, 4, 5, 6, 7].map((replicaId) => nextEpoch(last, replicaId, clockMs));
      expect(new Set(epochs).size).toBe(8);
      expect(epochs.filter((epoch) => !(epoch > last && epoch < 2 ** 32))).toEqual([]);
    }
  },
);
