import { isPlainObject } from '@metaq/common/protocol';
import { messageJson } from '@metaq/consumer/message-json';
import { messagesOf } from '@metaq/consumer/records';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { stampedBatch } from '../../../../test/support/batches.ts';
import { lineOfMessage, messageOfLine } from './json-lines.ts';

const fields = { id: 'i', key: 'k', headers: { a: 'b' }, createdAt: 5 };
const messageOf = (value, more = {}) =>
  messagesOf({ topic: 't', partition: '0-0' }, stampedBatch(1, [{ ...fields, value, ...more }])).next().value;
const lineOf = (value, more?) => lineOfMessage(messageOf(value, more));

test('any value comes back equal through its line, also one that a filter has rewritten or HTTP has given', () => {
  const leaf = fc.oneof(
    fc.double(),
    fc.string({ unit: 'grapheme' }),
    fc.bigInt(),
    fc.date({ noInvalidDate: true }),
    fc.constantFrom(null, true, -0, 5n, 2 ** 63, 1e20),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  );
  const value = fc.oneof(
    leaf,
    fc.array(leaf),
    fc.record({ a: leaf, b: fc.array(leaf) }, { noNullPrototype: true }),
  );
  fc.assert(
    fc.property(value, (value) => {
      const line = lineOf(value);
      const sorted = (_, item) =>
        isPlainObject(item) ? Object.fromEntries(Object.entries(item).reverse()) : item;
      const overHttp = messageJson(messageOf(value), 'exact', { receipt: 'r', attempt: 1 });
      for (const text of [line, JSON.stringify(JSON.parse(line), sorted), overHttp])
        expect(messageOfLine(text)).toEqual({ ...fields, value });
    }),
    { seed: 1, numRuns: 500 },
  );
});

test.each([
  ['{"value":', 'not JSON'],
  ['{"total":1}', 'no field "total". Put your data in "value"'],
  ['{"key":"a"}', 'either "value" or "valueBase64"'],
  ['{"value":1,"kye":"a"}', 'no field "kye"'],
  ['{"value":{"n":9007199254740993.0}}', '9007199254740993.0 would be rounded'],
  ['{"value":0.12345678901234567890}', 'would be rounded'],
  ['{"value":1e999}', 'would be rounded'],
  ['{"valueBase64":"not base64!"}', 'is not base64'],
  [lineOf({ at: new Date(0), n: 1 }).replace('"n":1', '"n":2'), 'no longer matches'],
  [lineOf({ at: new Date(0) }).replace('1970', '1971'), 'no longer matches'],
  [lineOf({ at: new Date(0) }).replace('{"at"', '{"more":null,"at"'), 'no longer matches'],
  [lineOf([5n, 1]).replace('"5"', '"6"'), 'no longer matches'],
  [lineOf([5n, 1]).replace(',1]', ',"1"]'), 'no longer matches'],
  [
    lineOf(1, { key: Buffer.from([97, 255]) }).replace('"key":"a', '"key":"b'),
    'no longer matches "keyBase64"',
  ],
  [lineOf(1, { headers: [['a', null]] }).replace('{"a":""}', '{"a":"b"}'), 'no longer matches "headerList"'],
  ['{"value":1,"headerList":[["a","b"]]}', '"headerList" must be a list of objects'],
  ['{"value":1,"headerList":[{"name":"a","value":"b","valueBase64":"AA=="}]}', '"headerList" must be'],
])('%s is refused', (line, message) => {
  expect(() => messageOfLine(line)).toThrow(message);
});

test('a large integer is a bigint, and digits inside a string are no number', () => {
  expect(messageOfLine('{"value":9007199254740993}').value).toBe(9007199254740993n);
  expect(messageOfLine('{"value":"\\"9007199254740993"}').value).toBe('"9007199254740993');
});
