import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeySlotMap } from './key-slot-map.ts';

test('gives every slot the value that it was built with, and keeps one entry for each range', () => {
  const ranges = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1, maxLength: 70, size: 'max' });
  fc.assert(
    fc.property(ranges, (lengths) => {
      const values = lengths.flatMap((length, range) => Array(length).fill(range % 3 || undefined));
      const table = KeySlotMap.from(values);
      expect(values.map((_, slot) => table.at(slot))).toEqual(values);
      expect(table.values).toHaveLength(lengths.length);
    }),
    { seed: 1 },
  );
});
