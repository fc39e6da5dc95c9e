import fc from 'fast-check';
import { expect, test } from 'vitest';
import { unpackValue } from '../records/values.ts';
import { packPlain, unpackPlain } from './msgpack.ts';
import { checkMsgpack } from './msgpack-check.ts';

const RECORD_DEFINITION = Buffer.from('d4724090', 'hex');

test('the walk keeps in step with any value, whatever its strings and bytes hold', () => {
  const long = fc
    .constantFrom(40, 300, 70_000)
    .chain((n) => fc.constantFrom('\u0532'.repeat(n), Buffer.alloc(n, 0xd4)));
  const values = fc.array(
    fc.oneof(fc.jsonValue(), fc.integer(), fc.date(), long, fc.array(fc.nat(), { minLength: 16 })),
  );
  fc.assert(
    fc.property(values, (value) => {
      const packed = Buffer.from(packPlain(value));
      checkMsgpack(packed, [0xff]);
      expect(() => checkMsgpack(Buffer.concat([packed, RECORD_DEFINITION]), [0xff])).toThrow('extension 114');
    }),
    { seed: 1 },
  );
});

test("msgpackr's string bundles are refused in a header and in a value", () => {
  const bundles = Buffer.concat([
    Buffer.from('dc0100', 'hex'),
    Buffer.alloc(256 * 7, 'd6620000000400', 'hex'),
  ]);
  expect(() => unpackPlain(bundles)).toThrow('extension 98');
  expect(() => unpackValue(bundles)).toThrow('extension 98');
});
