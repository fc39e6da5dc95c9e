import fc from 'fast-check';
import { decompressFrameSync } from 'lz4-napi';
import { describe, expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { compressed } from '../../../../test/support/compressed.ts';
import { foreignBatch, PACKERS } from '../../../../test/support/foreign-batches.ts';
import { MIB } from '../protocol/limits.ts';
import {
  codecOf,
  MAX_BATCH_BYTES,
  unpackBatch,
  unpackBatchOffThread,
  unpackRecords,
  unpackRecordsOffThread,
  wrapKafkaBatch,
} from './index.ts';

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

const wrapped = async (packer: string, packed: Buffer) =>
  wrapKafkaBatch(await foreignBatch([{ value: '' }], packer, () => packed), {
    producerId: 0,
    sequence: 0,
    lowestAwaited: 0,
  });

describe.each(Object.keys(PACKERS).filter((packer) => packer !== 'none'))(
  "a Kafka producer's %s",
  (packer) => {
    const [, pack] = PACKERS[packer];

    test('is unpacked up to the limit, and not a byte further', async () => {
      for (const bytes of [300, 200_000]) {
        const records = Buffer.alloc(bytes, 'order 7 was paid');
        const batch = await wrapped(packer, pack(records));
        for (const unpack of [unpackRecords, unpackRecordsOffThread]) {
          expect((await unpack(batch, bytes)).equals(records)).toBe(true);
          await expect(async () => unpack(batch, bytes - 1)).rejects.toMatchObject({
            code: 'LIMIT_EXCEEDED',
          });
        }
      }
    });

    test('is refused before it takes the memory that it would unpack to', async () => {
      const batch = await wrapped(packer, pack(Buffer.alloc(64 * MIB)));
      const before = process.memoryUsage.rss();
      expect(() => unpackRecords(batch, MIB)).toThrow('unpacks to more than the limit of 1048576 bytes');
      expect(process.memoryUsage.rss() - before).toBeLessThan(32 * MIB);
    });

    test('is refused if it is cut short anywhere', async () => {
      const packed = pack(Buffer.alloc(100, 'order 7 was paid'));
      // A header with no blocks, or no frame at all, is sound. It unpacks to no records, which the next check refuses.
      const isEmpty = (length) => ({ xerial: length >= 8 && length <= 16, zstd: length === 0 })[packer];
      for (let length = 0; length < packed.length; length++) {
        const batch = await wrapped(packer, packed.subarray(0, length));
        if (isEmpty(length)) expect(unpackRecords(batch, MIB)).toHaveLength(0);
        else expect(() => unpackRecords(batch, MIB), `${length}`).toThrow('cannot be unpacked');
      }
    });
  },
);

test('an lz4 frame with any bit flipped is unpacked only if the frame decoder agrees', () => {
  const { pack, unpack } = codecOf('lz4');
  const records = Buffer.alloc(300, 'order 7 was paid');
  const attempt = (decode) => {
    try {
      return decode().toString('hex');
    } catch {
      return undefined;
    }
  };
  expect(unpack(pack(records), records.length)).toEqual(records);
  for (let bit = 0; bit < 8 * pack(records).length; bit++) {
    const packed = pack(records);
    packed[bit >> 3] ^= 1 << (bit & 7);
    const unpacked = attempt(() => unpack(packed, records.length));
    if (unpacked !== undefined)
      expect(
        attempt(() => decompressFrameSync(packed)),
        `${bit}`,
      ).toBe(unpacked);
  }
});

test('gzip of several members is unpacked whole, though its trailer gives the size of the last', async () => {
  const [, pack] = PACKERS.gzip;
  const batch = await wrapped('gzip', Buffer.concat([pack(Buffer.alloc(100_000)), pack(Buffer.alloc(5))]));
  expect(await unpackRecordsOffThread(batch, MIB)).toHaveLength(100_005);
});
