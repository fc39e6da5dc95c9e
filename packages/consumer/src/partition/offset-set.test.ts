import fc from 'fast-check';
import { expect, test } from 'vitest';
import { OffsetSet } from './offset-set.ts';

const OFFSETS = [...Array(40).keys()];
const membersOf = (set) => OFFSETS.filter((offset) => set.has(offset));

test('it holds exactly the offsets that were added, in the fewest ranges', () => {
  fc.assert(
    fc.property(
      fc.array(fc.tuple(fc.nat(30), fc.nat(4)), { size: 'medium' }),
      fc.nat(39),
      (ranges, limit) => {
        const set = new OffsetSet(0);
        const added = new Set();
        for (const [start, length] of ranges) {
          set.add(start, start + length);
          for (let offset = start; offset < start + length; offset++) added.add(offset);
          const edges = OFFSETS.filter(
            (offset) => added.has(offset) !== (offset === 0 || added.has(offset - 1)),
          );
          expect([set.offset, ...set.bounds]).toEqual(edges);
        }
        expect(membersOf(set)).toEqual(OFFSETS.filter((offset) => added.has(offset)));
        expect(set.nextMissing(limit)).toBe(OFFSETS.find((offset) => offset >= limit && !added.has(offset)));
        expect(membersOf(set.below(limit))).toEqual(membersOf(set).filter((offset) => offset < limit));
        const union = new OffsetSet(0);
        union.addAll(set);
        expect(union.equals(set)).toBe(true);
      },
    ),
    { seed: 3 },
  );
});
