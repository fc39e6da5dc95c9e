import { inspect } from 'node:util';
import { EncodedValue, PACKED_VALUE } from '@metaq/common/records';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CREATED_AT, stampedBatch } from '../../../../test/support/batches.ts';
import { batchContextOf, messageAt } from './message.ts';

function messageOf(sent) {
  const batch = stampedBatch(7, [sent]);
  return messageAt(batchContextOf({ topic: 't', partition: '0-1' }, batch), 0, 7);
}

const COMMON = {
  topic: 't',
  partition: '0-1',
  offset: 7,
  timestamp: 1_700_000_000_000,
  createdAt: CREATED_AT,
};

test('every field comes back as it was sent', () => {
  const text = fc.string({ unit: 'grapheme' });
  const sent = fc.record(
    {
      value: fc.oneof(text, fc.uint8Array().map(Buffer.from), fc.array(fc.oneof(fc.integer(), text))),
      key: text,
      tag: fc.constant('tag'),
      id: text,
      headers: fc.dictionary(text, text, { noNullPrototype: true }),
    },
    { requiredKeys: ['value'] },
  );
  fc.assert(
    fc.property(sent, (fields) => {
      const { bytes, keyBytes, headerList, ...rest } = messageOf(fields);
      expect(rest).toStrictEqual({ ...COMMON, id: 'z-10', headers: {}, isTombstone: false, ...fields });
    }),
    { seed: 1 },
  );
});

describe('a message is plain data to', () => {
  const sent = { value: 'hi', key: 'k', headers: { a: 'b' } };
  const plain = {
    id: 'z-10',
    ...COMMON,
    key: 'k',
    keyBytes: Buffer.from('k'),
    headers: { a: 'b' },
    headerList: [['a', Buffer.from('b')]],
    isTombstone: false,
    value: 'hi',
    bytes: Buffer.from('hi'),
  };

  test.each([
    ['console.log', (message) => inspect({ message })],
    ['JSON.stringify', (message) => JSON.stringify(message)],
    ['spreading', (message) => ({ ...message })],
    ['Object.entries', (message) => Object.entries(message)],
    ['assignment', (message) => ({ ...Object.assign(message, { value: 1, extra: 2 }) })],
    ['Object.freeze', (message) => ({ ...Object.freeze(message), frozen: Object.isFrozen(message) })],
  ])('%s', (_, use) => {
    expect(use(messageOf(sent))).toStrictEqual(use({ ...plain }));
  });
});

test('a value and its headers are decoded once, so changes to them stay', () => {
  const message = messageOf({ value: { a: 1 } });
  expect(message.value).toBe(message.value);
  expect(message.headers).toBe(message.headers);
});

test('a value that cannot be decoded throws when it is read, and the rest can still be read and logged', () => {
  const batch = stampedBatch(7, [
    { value: new EncodedValue(PACKED_VALUE, Buffer.from([0x92, 1])), key: 'k' },
  ]);
  const message = messageAt(batchContextOf({ topic: 't', partition: '0-1' }, batch), 0, 7);
  const fault = 'The value at offset 7 of partition 0-1 of "t" cannot be decoded.';
  expect(() => message.value).toThrow(fault);
  expect([message.key, [...message.bytes]]).toEqual(['k', [0x92, 1]]);
  expect(inspect(message)).toContain(fault);
});
