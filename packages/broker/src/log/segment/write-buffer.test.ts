import { randomBytes } from 'node:crypto';
import { BufferPool } from '@metaq/common/protocol';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { WriteCacheAllocator } from '../write-cache.ts';
import { WriteBuffer } from './write-buffer.ts';

test('a write buffer holds exactly what was appended and not dropped, and gives all its memory back', () => {
  const source = randomBytes(1 << 20);
  const step = fc.record({
    bytes: fc.oneof(fc.nat(200), fc.nat(10_000)),
    drop: fc.option(fc.nat(), { freq: 2 }),
  });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 100, size: 'max' }), fc.nat(), (steps, pick) => {
      const cache = new WriteCacheAllocator(new BufferPool(4 << 20));
      const extents = new WriteBuffer(cache);
      let [start, end] = [0, 0];
      for (const { bytes, drop } of steps) {
        end += extents.append(source.subarray(end, end + bytes + 1), end).length;
        if (drop !== null && drop % 4 === 0) start += drop % (end - start + 1);
        extents.dropBelow(start);
        const from = start + (pick % (end - start + 1));
        const parts = extents.within(from, end);
        expect(Buffer.concat(parts.map((part) => part.bytes)).equals(source.subarray(from, end))).toBe(true);
        expect(parts[0]?.position ?? end).toBe(from);
        expect(extents.bytes).toBe(end - start);
      }
      extents.dropBelow(end);
      expect(cache.bytes).toBe(0);
    }),
    { seed: 1, numRuns: 50 },
  );
});

test('a hundred thousand small batches take a few hundred extents', () => {
  const extents = new WriteBuffer(new WriteCacheAllocator(new BufferPool(0)));
  const batch = Buffer.alloc(100);
  for (let count = 0; count < 100_000; count++) extents.append(batch, count * batch.length);
  expect(extents.within(0, extents.bytes).length).toBeLessThan(250);
});
