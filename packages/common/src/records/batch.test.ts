import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Batch, decodeBatches, encodeBatchHeader, intactBatchAt } from './batch.ts';

const upTo = (bits) => fc.bigInt(0n, 2n ** BigInt(bits) - 1n).map(Number);
const batchParts = fc.record({
  fields: fc
    .record({
      version: fc.constantFrom(1, 2),
      isFromKafka: fc.boolean(),
      kind: fc.constantFrom('data', 'seal', 'gap', 'staging'),
      codec: fc.constantFrom('none', 'lz4', 'gzip', 'snappy', 'zstd'),
      recordCount: upTo(32),
      producerId: upTo(53),
      firstNumber: upTo(48),
      sequence: upTo(48),
      behind: fc.nat(255),
      extensions: fc.option(
        fc.record(
          { generation: fc.nat(), tags: fc.oneof(fc.constant(true), fc.array(fc.string())) },
          { noNullPrototype: true },
        ),
        { nil: undefined },
      ),
    })
    .map(({ behind, ...fields }) => ({ ...fields, lowestAwaited: Math.max(0, fields.sequence - behind) })),
  stamp: fc.record({ baseOffset: upTo(53), epoch: upTo(32), appendTimeMs: upTo(48) }),
  records: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
});

function encode({ fields, stamp, records }) {
  const bytes = Buffer.concat([encodeBatchHeader(fields, records), records]);
  new Batch(bytes).stamp(stamp);
  return bytes;
}

test('batches are read as they were encoded and stamped', () => {
  fc.assert(
    fc.property(fc.array(batchParts, { maxLength: 4 }), (list) => {
      const batches = decodeBatches(Buffer.concat(list.map(encode)));
      expect(batches).toHaveLength(list.length);
      for (const [index, { fields, stamp, records }] of list.entries()) {
        const expected = { ...fields, ...stamp, extensions: fields.extensions ?? {}, records };
        const found = Object.fromEntries(Object.keys(expected).map((name) => [name, batches[index][name]]));
        expect(found).toEqual(expected);
      }
    }),
    { numRuns: 200, seed: 1 },
  );
});

test('a batch that is cut at any byte, or has any bit flipped, is not intact', () => {
  fc.assert(
    fc.property(batchParts, (parts) => {
      const bytes = encode(parts);
      for (let at = 0; at < bytes.length; at++) {
        if (at > 0) expect(() => decodeBatches(bytes.subarray(0, at))).toThrow('does not match its checksum');
        for (let bit = 0; bit < 8; bit++) {
          bytes[at] ^= 1 << bit;
          expect(intactBatchAt(bytes, 0)).toBeUndefined();
          bytes[at] ^= 1 << bit;
        }
      }
      expect(intactBatchAt(bytes, 0)?.bytes).toEqual(bytes);
    }),
    { numRuns: 15, seed: 1 },
  );
});
