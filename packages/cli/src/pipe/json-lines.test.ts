import { packValue } from '@metaq/common/protocol';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { jsonOfMessage, messageOfJson } from './json-lines.ts';

const fields = { id: 'i', key: 'k', headers: { a: 'b' } };
const place = { topic: 't', partition: '0-0', offset: 1 };
const lineOf = (value) =>
  jsonOfMessage({ ...fields, ...place, value, bytes: Buffer.isBuffer(value) ? value : packValue(value) });

test('any value comes back equal through its line', () => {
  const leaf = fc.oneof(
    fc.double(),
    fc.string({ unit: 'grapheme' }),
    fc.bigInt(),
    fc.date({ noInvalidDate: true }),
    fc.constantFrom(null, true, 2 ** 63, 1e20),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  );
  const value = fc.oneof(
    leaf,
    fc.array(leaf),
    fc.record({ a: leaf, b: fc.array(leaf) }, { noNullPrototype: true }),
  );
  fc.assert(
    fc.property(value, (value) => {
      expect(messageOfJson(lineOf(value))).toEqual({ ...fields, value });
    }),
    { seed: 1, numRuns: 500 },
  );
});

test.each([
  ['{"value":', 'not JSON'],
  ['{"total":1}', 'must be an object with "value"'],
  ['{"value":1,"kye":"a"}', 'no field "kye"'],
  ['{"value":{"n":9007199254740993}}', '9007199254740993 would be rounded'],
  ['{"value":1e999}', 'would be rounded'],
  ['{"valueBase64":"not base64!"}', 'is not base64'],
  [lineOf({ at: new Date(0), n: 1 }).replace('"n":1', '"n":2'), 'no longer matches'],
])('%s is refused', (line, message) => {
  expect(() => messageOfJson(line)).toThrow(message);
});

test('digits inside a string are no number', () => {
  expect(messageOfJson('{"value":"\\"9007199254740993"}').value).toBe('"9007199254740993');
});
