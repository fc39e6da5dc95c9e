import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeyOwnershipHistory } from './key-ownership-history.ts';
import { SLOT_COUNT, slotOf } from './key-slots.ts';

const historyOf = (generations) => KeyOwnershipHistory.of({ hash: '', generations });
/** Where the slots are once every giver has sealed. */
const slotOwners = (generations) =>
  historyOf(generations).latest.runs.flatMap(([owner, slots]) => Array(slots).fill(owner));

const partitions = fc.uniqueArray(
  fc.nat(40).map((index) => `${index % 4}-${index >> 2}`),
  { minLength: 1, size: 'medium', maxLength: 30 },
);

function countsOf(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return counts;
}

// Stored layouts depend on these values: a change would send keys to other partitions.
test('the hash and the spreading never change', () => {
  expect(['', 'a', 'customer-42', '订单', '😀'].map(slotOf)).toEqual([15371, 12723, 13644, 6890, 9254]);
  const owners = slotOwners([{ partitions: ['0-0', '0-1'] }, { partitions: ['0-0', '0-1', '1-0'] }]);
  const runs = owners.flatMap((owner, slot) => (owner === owners[slot - 1] ? [] : [[slot, owner]]));
  expect(runs).toEqual([
    [0, '0-0'],
    [5462, '1-0'],
    [8192, '0-1'],
    [13_653, '1-0'],
  ]);
});

test.each([(n) => `${n}`, (n) => `customer-${n}`, (n) => `${n * 1024}-eu`])(
  'similar keys spread evenly, case %#',
  (keyOf) => {
    const owners = slotOwners([{ partitions: Array.from({ length: 16 }, (_, index) => `0-${index}`) }]);
    const counts = [...countsOf(Array.from({ length: 64_000 }, (_, n) => owners[slotOf(keyOf(n))])).values()];
    expect(counts).toHaveLength(16);
    for (const count of counts) expect(Math.abs(count - 4000)).toBeLessThan(300);
  },
);

test('each generation shares the slots evenly, moves the fewest that allow it, and has no partition both give and take', () => {
  fc.assert(
    fc.property(fc.array(partitions, { minLength: 2, maxLength: 4 }), (lists) => {
      const generations = lists.map((list) => ({ partitions: list }));
      const before = slotOwners(generations.slice(0, -1));
      const after = slotOwners(generations);
      const last = lists.at(-1);
      const share = Math.floor(SLOT_COUNT / last.length);
      const counts = countsOf(after);
      expect([...counts.keys()].sort()).toEqual(last.toSorted());
      for (const count of counts.values()) expect([share, share + 1]).toContain(count);

      const held = countsOf(before);
      const withinShare = last.reduce((sum, partition) => sum + Math.min(held.get(partition) ?? 0, share), 0);
      const aboveShare = last.filter((partition) => held.get(partition) > share).length;
      const kept = after.filter((owner, slot) => owner === before[slot]).length;
      expect(kept).toBe(withinShare + Math.min(aboveShare, SLOT_COUNT % last.length));

      const history = historyOf(generations);
      const givers = new Set(before.filter((owner, slot) => owner !== after[slot]));
      const takers = new Set(after.filter((owner, slot) => owner !== before[slot]));
      expect(history.unsealed).toEqual(givers);
      expect([...givers].filter((giver) => takers.has(giver))).toEqual([]);
      expect(history.owners().join()).toBe(before.join());
    }),
    { numRuns: 40, seed: 1 },
  );
});
