import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import { HAS_ID, HAS_KEY, HAS_TAG } from './record.ts';
import { checkRecords } from './record-check.ts';
import {
  readRecordBytes,
  readRecordHeaders,
  readRecordNumber,
  readRecordText,
  readRecordValue,
  recordEnd,
} from './record-reader.ts';
import { RecordDraft } from './record-writer.ts';

const text = fc.oneof(fc.string({ maxLength: 60, size: 'max' }), fc.string({ unit: 'binary' }));
const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const message = fc.record({
  value: fc.oneof(
    text,
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.array(fc.integer()),
  ),
  number: fc.nat(2 ** 32 - 1),
  key: optional(text),
  tag: optional(fc.constantFrom('paid', 'größe')),
  id: optional(text),
  headers: optional(
    fc
      .array(fc.tuple(fc.oneof(text, fc.constant('__proto__')), text), { maxLength: 3 })
      .map(Object.fromEntries),
  ),
});
const messages = fc.array(message, { minLength: 1, maxLength: 3 });

function write(list) {
  return Buffer.concat(
    list.map(({ value, number = 0, ...fields }) => {
      const draft = new RecordDraft(value, fields);
      const padded = Buffer.alloc(draft.bytes + 8, 0xaa);
      draft.write(padded, 4, number);
      expect([padded.readUInt32LE(0), padded.readUInt32LE(padded.length - 4)]).toEqual([
        0xaaaaaaaa, 0xaaaaaaaa,
      ]);
      return padded.subarray(4, -4);
    }),
  );
}

function read(records, readValue = readRecordValue) {
  const list = [];
  for (let at = 0; at < records.length; at = recordEnd(records, at)) {
    list.push({
      value: readValue(records, at),
      number: readRecordNumber(records, at),
      key: readRecordText(records, at, HAS_KEY),
      tag: readRecordText(records, at, HAS_TAG),
      id: readRecordText(records, at, HAS_ID),
      headers: readRecordHeaders(records, at),
    });
  }
  return list;
}

/** The format read in the plainest way, with every part cut out of the one around it. */
function readStrictly(records, count) {
  const cursor = (bytes) => ({
    rest: bytes,
    take(length) {
      if (length < 0 || length > this.rest.length) throw new RangeError('too short');
      const taken = this.rest.subarray(0, length);
      this.rest = this.rest.subarray(length);
      return taken;
    },
    text() {
      return this.take(this.take(2).readUInt16LE()).toString();
    },
  });
  const all = cursor(records);
  const list = Array.from({ length: count }, () => {
    const record = cursor(all.take(all.take(4).readUInt32LE() - 4));
    const [flags] = record.take(1);
    if (flags >= 64 || flags % 4 === 3) throw new RangeError('unknown flags');
    const number = record.take(4).readUInt32LE();
    const [key, tag, id] = [4, 8, 16].map((flag) => (flags & flag ? record.text() : undefined));
    const pairs = cursor(record.take(flags & 32 ? record.take(4).readUInt32LE() : 0));
    const entries = [];
    while (pairs.rest.length > 0) entries.push([pairs.text(), pairs.text()]);
    return { value: record.rest, number, key, tag, id, headers: Object.fromEntries(entries) };
  });
  if (all.rest.length > 0) throw new RangeError('too long');
  return list;
}

function attempt(action) {
  try {
    return { result: action() };
  } catch (error) {
    return { error };
  }
}

function* damaged(records) {
  for (let at = 0; at < records.length; at++) {
    yield records.subarray(0, at);
    for (const mask of [1, 2, 4, 8, 16, 32, 64, 255]) {
      const copy = Buffer.from(records);
      copy[at] ^= mask;
      yield copy;
    }
  }
}

test('records are read as they were written', () => {
  fc.assert(
    fc.property(messages, (list) => {
      const records = write(list);
      checkRecords(records, list.length, MAX_MESSAGE_BYTES);
      expect(read(records)).toEqual(list.map((each) => ({ ...each, headers: each.headers ?? {} })));
    }),
    { numRuns: 500, seed: 1 },
  );
});

test('cut or flipped anywhere, records pass the check exactly when they can be read', () => {
  const verdicts = { passed: 0, refused: 0 };
  fc.assert(
    fc.property(messages, (list) => {
      for (const records of damaged(write(list))) {
        const strict = attempt(() => readStrictly(records, list.length));
        const { error } = attempt(() => checkRecords(records, list.length, MAX_MESSAGE_BYTES));
        expect(error?.code).toBe(strict.error && 'MALFORMED_BATCH');
        if (!error)
          expect(JSON.stringify(read(records, readRecordBytes))).toBe(JSON.stringify(strict.result));
        verdicts[error ? 'refused' : 'passed']++;
      }
    }),
    { numRuns: 15, seed: 1 },
  );
  expect(Math.min(verdicts.passed, verdicts.refused)).toBeGreaterThan(1000);
});

test('the writer and the check agree on the limits', () => {
  const largest = {
    value: Buffer.alloc(100),
    key: 'é'.repeat(MAX_KEY_BYTES / 2),
    id: 'i'.repeat(MAX_KEY_BYTES),
    headers: { h: 'v'.repeat(MAX_HEADERS_BYTES - 5) },
  };
  const records = write([largest]);
  checkRecords(records, 1, 100);
  expect(read(records)).toMatchObject([largest]);
  expect(() => checkRecords(records, 1, 99)).toThrow('100 bytes long, and the limit (maxMessageSize) is 99');
  expect(() => new RecordDraft(largest.value, {}, 99)).toThrow(
    '100 bytes long, and the limit (maxMessageSize) is 99',
  );
});

test.each([
  [{ key: 7 }, 'INVALID_OPTION', 'The key must be a string, not a number.'],
  [
    { key: 'k'.repeat(MAX_KEY_BYTES + 1) },
    'LIMIT_EXCEEDED',
    'The key is 4097 bytes long, and the limit is 4096.',
  ],
  [{ id: null }, 'INVALID_OPTION', 'The id must be a string, not null.'],
  [{ tag: '' }, 'INVALID_NAME', 'The tag name is empty.'],
  [{ headers: new Map() }, 'INVALID_OPTION', 'not an instance of Map'],
  [{ headers: { tries: 1 } }, 'INVALID_OPTION', 'The header "tries" must be a string, not a number.'],
  [
    { headers: { h: 'v'.repeat(MAX_HEADERS_BYTES - 4) } },
    'LIMIT_EXCEEDED',
    'The headers are 65537 bytes long',
  ],
])('a bad field is refused by name, case %#', ({ value = '', ...fields }, code, message) => {
  expect(() => new RecordDraft(value, fields)).toThrow(
    expect.objectContaining({ code, message: expect.stringContaining(message) }),
  );
});
