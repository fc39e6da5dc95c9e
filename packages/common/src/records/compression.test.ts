import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { compressed } from '../../../../test/support/compressed.ts';
import { MAX_BATCH_BYTES, unpackBatch, unpackBatchOffThread } from './index.ts';

describe.each(['lz4', 'gzip'] as const)('%s', (codec) => {
  const plain = batchOf(Array.from({ length: 50 }, (_, index) => `order ${index} was paid in full`));
  const verdict = async (unpack, batch) => {
    try {
      return (await unpack(batch)).records.toString('hex');
    } catch (error) {
      return error.code;
    }
  };

  test.each([
    ['its own size', plain.records.length, plain.records.toString('hex')],
    ['a byte less', plain.records.length - 1, 'MALFORMED_BATCH'],
    ['a byte more', plain.records.length + 1, 'MALFORMED_BATCH'],
    ['less than it takes packed', 10, 'MALFORMED_BATCH'],
    ['no number', 'many', 'MALFORMED_BATCH'],
    ['more than any batch', MAX_BATCH_BYTES + 1, 'LIMIT_EXCEEDED'],
  ])('a batch that claims %s', async (_, unpacked, expected) => {
    const batch = compressed(plain, codec, { unpacked });
    expect(await verdict(unpackBatch, batch)).toBe(expected);
    expect(await verdict(unpackBatchOffThread, batch)).toBe(expected);
  });

  test('what a broker can unpack on a thread, a consumer can in place', async () => {
    const harms = fc.record({
      flips: fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 2 }),
      cut: fc.oneof(fc.constant(0), fc.nat(400)),
      tail: fc.uint8Array({ maxLength: 3 }),
    });
    await fc.assert(
      fc.asyncProperty(harms, async ({ flips, cut, tail }) => {
        const alter = (packed) => {
          for (const [position, bits] of flips) packed[position % packed.length] ^= bits;
          return Buffer.concat([packed.subarray(0, Math.max(0, packed.length - cut)), tail]);
        };
        const batch = compressed(plain, codec, { alter });
        expect(await verdict(unpackBatch, batch)).toBe(await verdict(unpackBatchOffThread, batch));
      }),
      { numRuns: 300, seed: 1 },
    );
  });
});
