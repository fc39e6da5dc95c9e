import { expect, test } from 'vitest';
import {
  arrayOf,
  boolean,
  bytes,
  int8,
  int16,
  int32,
  int64,
  KafkaApi,
  Reader,
  readRequestHeader,
  records,
  string,
  struct,
  uuid,
} from './index.ts';
import { MAX_ITEMS } from './reader.ts';

const apiOf = (table) =>
  new KafkaApi({ name: 'Test', key: 1, versions: [0, 2], flexibleSince: 2, request: table, response: table });

function encode(api, version, value) {
  return Buffer.concat(api.encodeRequest({ version, correlationId: 7, clientId: 'c' }, value)).subarray(4);
}

function decode(api, frame: Buffer) {
  const reader = new Reader(frame);
  return api.readRequest(reader, readRequestHeader(reader).version);
}

const hex = (text: string) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const CLASSIC = '0001 0000 00000007 0001 63';
const FLEXIBLE = '0001 0002 00000007 0001 63 00';

const EVERY_KIND = apiOf({
  ...{ boolean, int8, int16, int32, int64, uuid, bytes, records },
  text: string.nullable(1),
  old: int8.upTo(0).default(5),
  items: arrayOf({ numbers: arrayOf(int16), added: int8.since(1).default(-1) }),
  extra: struct({ name: string }).since(2).tagged(3),
});
const VALUE = {
  ...{ boolean: true, int8: -2, int16: -3, int32: -4, int64: 2 ** 40 + 1, uuid: 'AAECAwQFBgcICQoLDA0ODw' },
  ...{ bytes: hex('aa'), records: hex('bbcc'), text: 'é', old: 1 },
  ...{ items: [{ numbers: [1], added: 2 }], extra: { name: 'n' } },
};
const NUMBERS = '01 fe fffd fffffffc 0000010000000001 000102030405060708090a0b0c0d0e0f';

test.each([
  [
    0,
    `${CLASSIC} ${NUMBERS} 00000001 aa 00000002 bbcc 0002 c3a9 01 00000001 00000001 0001`,
    { items: [{ numbers: [1], added: -1 }], extra: { name: '' } },
  ],
  [2, `${FLEXIBLE} ${NUMBERS} 02 aa 03 bbcc 03 c3a9 02 02 0001 02 00 01 03 03 026e00`, { old: 5 }],
])(
  'version %i has the bytes of the specification, and defaults for the fields it lacks',
  (version, text, defaults) => {
    expect(encode(EVERY_KIND, version, VALUE)).toEqual(hex(text));
    expect(decode(EVERY_KIND, hex(text))).toEqual({ ...VALUE, ...defaults });
    for (let length = 0; length < hex(text).length; length++)
      expect(() => decode(EVERY_KIND, hex(text).subarray(0, length))).toThrow(/^A Kafka request/);
  },
);

test('null is read only where it is allowed, and is written as empty elsewhere', () => {
  const api = apiOf({ text: string.nullable(1) });
  const texts = [0, 1, 2].map((version) => decode(api, encode(api, version, { text: null })).text);
  expect(texts).toEqual(['', null, null]);
  expect(() => decode(api, hex(`${CLASSIC} ffff`))).toThrow('has null');
});

test.each([0, -1, 2 ** 31, -(2 ** 31) - 1, 2 ** 32, 2 ** 53 - 1, 1 - 2 ** 53, -(2 ** 63), 2 ** 63])(
  'the int64 %d is written exactly, or as the largest one',
  (value) => {
    const api = apiOf({ int64 });
    const frame = encode(api, 0, { int64: value });
    expect(frame.readBigInt64BE(frame.length - 8)).toBe(BigInt(value) - BigInt(value === 2 ** 63));
    expect(decode(api, frame).int64).toBe(value);
  },
);

test('unknown tags are skipped, and a known one may not exceed its size', () => {
  const api = apiOf({ known: int16.tagged(1) });
  expect(decode(api, hex(`${FLEXIBLE} 03 00 01 ff 01 03 0005ff 8001 00`))).toEqual({ known: 5 });
  expect(() => decode(api, hex(`${FLEXIBLE} 01 01 01 0005`))).toThrow('exceeds its size');
});

test('a length is not believed, and the items of all lists count against one limit', () => {
  const api = apiOf({ lists: arrayOf(arrayOf(int8)) });
  expect(() => decode(api, hex(`${CLASSIC} 7fffffff 00`))).toThrow('too short');
  expect(() => decode(api, hex(`${FLEXIBLE} ffffffffff01`))).toThrow('varint');
  const lists = (length) => ({ lists: [Array(length).fill(1), Array(length).fill(1)] });
  expect(decode(api, encode(api, 2, lists(MAX_ITEMS / 2 - 1))).lists).toHaveLength(2);
  expect(() => decode(api, encode(api, 2, lists(MAX_ITEMS / 2)))).toThrow('more than 80000 items');
});

test('records are not copied in either direction, and bytes are', () => {
  const api = apiOf({ records, bytes });
  const large = Buffer.alloc(100_000, 1);
  const parts = api.encodeResponse(2, 7, { records: [large, hex('02'), large], bytes: hex('03') });
  expect(parts.filter((part) => part === large)).toHaveLength(2);
  const frame = Buffer.concat(parts);
  expect(frame.readInt32BE(0)).toBe(frame.length - 4);
  const read = api.readResponse(new Reader(frame.subarray(8)), 2);
  expect(read.records.equals(Buffer.concat([large, hex('02'), large]))).toBe(true);
  frame.fill(9);
  expect([read.records[0], read.bytes[0]]).toEqual([9, 3]);
});

test('a string that is too long for Kafka is cut at a whole character', () => {
  const api = apiOf({ string, int8 });
  const read = decode(api, encode(api, 0, { string: '€'.repeat(20_000), int8: 1 }));
  expect(read).toEqual({ string: `${'€'.repeat(10_922)}.`, int8: 1 });
});
