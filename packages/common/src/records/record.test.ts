import fc from 'fast-check';
import { expect, test } from 'vitest';
import { batchWith, messagesIn, stampedBatch } from '../../../../test/support/batches.ts';
import { compressed } from '../../../../test/support/compressed.ts';
import { foreignBatch, PACKERS, readForeign, withRecords } from '../../../../test/support/foreign-batches.ts';
import { version1Batch, version1Records } from '../../../../test/support/version-1-batches.ts';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import {
  type Batch,
  checkRecords,
  decodeBatches,
  EncodedValue,
  encodeBatch,
  fieldsOf,
  JSON_VALUE,
  messageId,
  RecordDraft,
  RecordWriter,
  readCreatedAt,
  readRecordBytes,
  readRecordHeaders,
  readRecordKey,
  TOMBSTONE,
  toVersion1,
  unpackBatch,
  unwrapKafkaBatch,
  upgradeBatch,
  wrapKafkaBatch,
} from './index.ts';

const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const text = fc.oneof(fc.string({ maxLength: 70, size: 'max' }), fc.string({ unit: 'binary' }));
const bytes = fc.uint8Array({ maxLength: 70, size: 'max' }).map((array) => Buffer.from(array));
const large = fc.constantFrom(63, 64, 8191, 8192).map((length) => Buffer.alloc(length, 'x'));
const name = fc.oneof(text, fc.constantFrom('twice', 'metaq-tag', 'metaq-id', '__proto__'));
const fields = {
  value: fc.oneof(text, bytes, fc.array(fc.integer()), fc.constant(null)),
  number: optional(fc.oneof(fc.nat(300), fc.nat(70_000), fc.nat(2 ** 32 - 1))),
  key: optional(text),
  tag: optional(fc.constantFrom('paid', 'größe')),
  id: optional(text),
  headers: optional(fc.array(fc.tuple(name, text), { maxLength: 3 }).map(Object.fromEntries)),
};
const newFields = {
  ...fields,
  value: fc.oneof(fields.value, fc.constant(TOMBSTONE)),
  key: optional(fc.oneof(text, bytes)),
  headers: fc.oneof(
    fields.headers,
    fc.array(fc.tuple(name, fc.oneof(text, bytes, fc.constant(null))), { maxLength: 3 }),
  ),
  createdAt: fc.oneof(fc.nat(200), fc.integer({ min: 0, max: 8.64e15 })),
};
const listOf = (record, maxLength = 3) =>
  fc.array(fc.record(record), { minLength: 1, maxLength, size: 'max' });

const STAMP = { baseOffset: 2 ** 46, epoch: 1, appendTimeMs: 1_700_000_000_000 };
const UNSEQUENCED = { producerId: 0, sequence: 0, lowestAwaited: 0 };
const asBytes = (field) => (typeof field === 'string' ? Buffer.from(field) : field);
const pairsOf = (headers = {}) =>
  (Array.isArray(headers) ? headers : Object.entries(headers)).map(([name, value]) => [name, asBytes(value)]);

function stamped(batch: Batch) {
  batch.stamp(STAMP);
  return decodeBatches(batch.bytes)[0];
}

function expectedOf(list) {
  return list.map(({ value, number, key, tag, id, headers, createdAt = STAMP.appendTimeMs }, index) => ({
    ...{ offset: STAMP.baseOffset + index, id: id ?? messageId(1, number ?? index), createdAt, tag },
    ...{ key: asBytes(key), headers: pairsOf(headers), value: value === TOMBSTONE ? null : value },
  }));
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
    number(bits = 32) {
      let zigzag = 0n;
      for (let shift = 0; shift < bits; shift += 7) {
        const [byte] = this.take(1);
        zigzag = BigInt.asUintN(bits, zigzag | (BigInt(byte & 0x7f) << BigInt(shift)));
        if (byte < 0x80) return Number((zigzag >> 1n) ^ -(zigzag & 1n));
      }
      throw new RangeError('too many bytes');
    },
    field() {
      const length = this.number();
      return length === -1 ? null : this.take(length);
    },
  });
  const all = cursor(records);
  const values = Array.from({ length: count }, (_, index) => {
    const record = cursor(all.take(all.number()));
    if (record.take(1)[0] >= 0x80) throw new RangeError('impossible attributes');
    record.number(64);
    if (record.number() !== index) throw new RangeError('not the next offset');
    const [, value] = [record.field(), record.field()];
    let headers = record.number();
    for (; headers > 0; headers--) {
      record.take(record.number());
      record.field();
    }
    if (headers < 0 || record.rest.length > 0) throw new RangeError('too long');
    return value;
  });
  if (all.rest.length > 0) throw new RangeError('too long');
  return values;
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
    for (const mask of [1, 2, 4, 16, 64, 128, 255]) {
      const copy = Buffer.from(records);
      copy[at] ^= mask;
      yield copy;
    }
  }
}

test('messages are read as they were written', () => {
  const lists = fc.oneof(listOf(newFields, 70), listOf({ ...newFields, value: large }));
  fc.assert(
    fc.property(lists, (list) => {
      const batch = stamped(batchWith(list));
      expect(checkRecords(batch.records, list.length, MAX_MESSAGE_BYTES)).toEqual({
        maxTimeDeltaMs: batch.maxTimestampMs - list[0].createdAt,
        hasKeys: list.some(({ key }) => key !== undefined),
        hasTags: list.some(({ tag }) => tag !== undefined),
      });
      expect(messagesIn(batch)).toEqual(expectedOf(list));
      expect(batch.maxTimestampMs).toBe(Math.max(...list.map(({ createdAt }) => createdAt)));
    }),
    { numRuns: 30, seed: 1 },
  );
});

test('a draft knows its size, and the draft of a record writes that record again', () => {
  fc.assert(
    fc.property(fc.record(newFields), (message) => {
      const { records } = batchWith([message]);
      const draft = RecordDraft.of(records, 0, message.createdAt);
      const writer = new RecordWriter(0);
      writer.add(draft);
      expect(writer.records).toEqual(records);
      expect([draft.bytes, new RecordDraft(message.value, message).bytes]).toEqual([
        records.length,
        records.length,
      ]);
    }),
    { numRuns: 300, seed: 2 },
  );
});

test('a borrowed draft writes what a new one would, whatever headers the messages before it had', () => {
  const shared = Buffer.alloc(2);
  const field = fc.constantFrom('', 'a', 'b', 'ab', 'é', 'x'.repeat(200));
  const value = fc.oneof(field, fc.constantFrom(null, shared, 5, 'x'.repeat(MAX_HEADERS_BYTES - 4)));
  const outcomeOf = (write) => {
    try {
      const writer = new RecordWriter(0);
      write(writer);
      return writer.records.toString('latin1');
    } catch (error) {
      return error.message;
    }
  };
  fc.assert(
    fc.property(fc.array(fc.array(fc.tuple(field, value), { maxLength: 3 })), (messages) => {
      for (const headers of messages) {
        shared[0]++;
        const borrowed = outcomeOf((writer) => {
          const draft = RecordDraft.borrow('', { headers, createdAt: 0 }, 0);
          writer.add(draft);
          draft.giveBack();
        });
        expect(borrowed).toBe(
          outcomeOf((writer) => writer.add(new RecordDraft('', { headers, createdAt: 0 }))),
        );
      }
    }),
    { numRuns: 500, seed: 1 },
  );
});

test('keys and headers can be read as text, whatever they hold', () => {
  const headers = [
    ['a', '1'],
    ['none', null],
    ['a', '2'],
    ['__proto__', Buffer.of(0xff)],
  ];
  const { records } = batchWith([{ value: 1, key: Buffer.of(0x6b, 0xff), tag: 't', id: 'i', headers }]);
  expect(readRecordKey(records, 0)).toBe('k\ufffd');
  expect(Object.entries(readRecordHeaders(records, 0))).toEqual([
    ['a', '2'],
    ['none', ''],
    ['__proto__', '\ufffd'],
  ]);
});

test('a value is read as its kind says, and only a tombstone has no bytes', () => {
  const json = new EncodedValue(JSON_VALUE, Buffer.from('{"a":1}'));
  const batch = batchWith([json, null, TOMBSTONE, ''].map((value) => ({ value })));
  expect(messagesIn(batch).map(({ value }) => value)).toEqual([{ a: 1 }, null, null, '']);
  expect(messagesIn(batch, readRecordBytes).map(({ value }) => value?.length)).toEqual([7, 1, undefined, 0]);
});

test('a message is created when it is written, even long after the first of its batch', async () => {
  const writer = new RecordWriter(0);
  writer.add(new RecordDraft('first'));
  const position = writer.bytes;
  await new Promise((resolve) => setTimeout(resolve, 5));
  const beforeMs = Date.now();
  writer.add(new RecordDraft('second'));
  const createdAt = readCreatedAt(
    { baseTimestampMs: writer.baseTimestampMs, appendTimeMs: 0 },
    writer.records,
    position,
  );
  expect([createdAt >= beforeMs, createdAt <= Date.now()]).toEqual([true, true]);
});

/** kafkajs cannot read these names, since it collects headers in an object. */
const plainName = fc.constantFrom('a', 'twice', 'größe', '');
const grouped = (pairs) => {
  const headers = {};
  for (const [name, value] of pairs) headers[name] = name in headers ? [headers[name], value].flat() : value;
  return headers;
};
const kafkaFields = {
  value: fc.oneof(bytes, large, fc.constant(null)),
  key: optional(bytes),
  tag: fields.tag,
  id: fields.id,
  headers: fc.array(fc.tuple(plainName, fc.oneof(bytes, fc.constant(null))), { maxLength: 3 }),
  createdAt: fc.integer({ min: 1.6e12, max: 1.9e12 }),
};
const kafkaHeadersOf = ({ tag, id, headers }) =>
  grouped([...pairsOf({ 'metaq-tag': tag, 'metaq-id': id }).filter(([, value]) => value), ...headers]);

test.for(['none', 'gzip', 'lz4'] as const)(
  'kafkajs reads what we write with %s, and nothing beside it',
  async (codec) => {
    await fc.assert(
      fc.asyncProperty(listOf({ ...kafkaFields, number: fields.number }), async (list) => {
        const plain = stamped(batchWith(list.map((each) => ({ ...each, value: each.value ?? TOMBSTONE }))));
        expect(
          await readForeign(unwrapKafkaBatch(codec === 'none' ? plain : compressed(plain, codec))),
        ).toEqual(
          list.map((each, index) => ({
            ...{ offset: STAMP.baseOffset + index, createdAt: each.createdAt, key: each.key ?? null },
            ...{ value: each.value, headers: kafkaHeadersOf(each) },
          })),
        );
      }),
      { numRuns: 15, seed: 3 },
    );
  },
);

test.for(Object.keys(PACKERS))(
  'we read what kafkajs writes with %s, and keep it unchanged',
  async (packer) => {
    const ids = [];
    // kafkajs cannot write a header without a value.
    const headers = fc.array(fc.tuple(plainName, bytes), { maxLength: 3 });
    await fc.assert(
      fc.asyncProperty(listOf({ ...kafkaFields, headers }), async (list) => {
        const sent = await foreignBatch(
          list.map((each) => ({ ...each, headers: kafkaHeadersOf(each) })),
          packer,
        );
        const batch = stamped(wrapKafkaBatch(sent, UNSEQUENCED));
        expect(batch.kafka.bytes.equals(sent)).toBe(true);
        const read = messagesIn(batch);
        expect(read.map((each) => ({ ...each, headers: grouped(each.headers) }))).toEqual(
          expectedOf(list).map((each, index) => ({
            ...each,
            id: list[index].id ?? read[index].id,
            headers: grouped(each.headers),
          })),
        );
        ids.push(...read.filter((_, index) => list[index].id === undefined).map(({ id }) => id));
      }),
      { numRuns: 15, seed: 4 },
    );
    expect(new Set(ids).size).toBe(ids.length);
  },
);

test("a Kafka message's tag is the first that has a value, and one with no time was created when it was appended", async () => {
  const sent = await foreignBatch([{ value: 'v', createdAt: -1, headers: { 'metaq-tag': ['', 'a', 'b'] } }]);
  const records = Buffer.from(sent.subarray(61));
  // The length of the empty value becomes -1.
  records[records.indexOf('metaq-tag') + 9] = 1;
  expect(messagesIn(stamped(wrapKafkaBatch(withRecords(sent, 0, records), UNSEQUENCED)))).toMatchObject([
    {
      tag: 'a',
      createdAt: STAMP.appendTimeMs,
      headers: [
        ['metaq-tag', null],
        ['metaq-tag', Buffer.from('b')],
      ],
    },
  ]);
});

test.for(['none', 'gzip', 'lz4'] as const)(
  'a batch of version 1 with %s reads the same in version 2',
  async (codec) => {
    await fc.assert(
      fc.asyncProperty(listOf(fields, 5), async (some) => {
        const list = [...some, { value: 'x'.repeat(2000) }];
        const old = stamped(version1Batch(list, { codec, extensions: { generation: 3 } }));
        const [batch] = decodeBatches(upgradeBatch(old).bytes);
        expect(batch).toMatchObject({ ...STAMP, version: 2, codec: 'none', endOffset: old.endOffset });
        expect(batch.extensions).toEqual({ generation: 3 });
        checkRecords(batch.records, list.length, MAX_MESSAGE_BYTES);
        expect(messagesIn(batch)).toEqual(expectedOf(list));
      }),
      { numRuns: 60, seed: 5 },
    );
  },
);

test('for a reader of 0.1.0, messages are written exactly as 0.1.0 would have written them', () => {
  const headers = fields.headers.filter((given) => !given || Object.keys(given).length > 0);
  fc.assert(
    fc.property(listOf({ ...fields, headers, dueMs: fc.nat() }), fc.boolean(), (all, isDelayed) => {
      const list = all.map((each) => (isDelayed ? each : { ...each, dueMs: undefined }));
      const header = isDelayed
        ? { kind: 'staging', extensions: { delayed: true } }
        : { extensions: { via: ['a'] } };
      const old = toVersion1(stamped(batchWith(list, header)), 'It');
      expect(old.map(({ bytes }) => bytes)).toEqual([stamped(version1Batch(list, header)).bytes]);
    }),
    { numRuns: 100, seed: 6 },
  );
});

test("a Kafka producer's messages keep their ids for a reader of 0.1.0", async () => {
  const batch = stamped(
    wrapKafkaBatch(await foreignBatch([{ value: 'a' }, { value: 'b' }], 'zstd'), UNSEQUENCED),
  );
  const [old] = toVersion1(unpackBatch(batch), 'It');
  expect(messagesIn(old)).toEqual(
    messagesIn(batch).map((each) => ({ ...each, createdAt: STAMP.appendTimeMs })),
  );
});

test.for([
  [{ value: TOMBSTONE }, 'a tombstone'],
  [{ value: new EncodedValue(JSON_VALUE, Buffer.from('1')) }, "a value that was sent with encoding: 'json'"],
  [{ key: Buffer.of(0xff) }, 'a key that is not text'],
  [{ headers: { a: Buffer.of(0xff) } }, 'headers that'],
  [{ headers: { a: null } }, 'headers that'],
  [
    {
      headers: [
        ['a', '1'],
        ['a', '2'],
      ],
    },
    'headers that',
  ],
])('what 0.1.0 cannot hold is refused, and never changed to fit, case %#', ([message, feature]) => {
  const batch = batchWith([{ value: 'fine' }, { value: 1, ...message }]);
  expect(() => toVersion1(batch, 'It')).toThrow(`It runs metaq 0.1.0, which cannot read ${feature}`);
});

test('cut or flipped anywhere, records of version 1 are refused, or become sound records of version 2', () => {
  const verdicts = { passed: 0, refused: 0 };
  fc.assert(
    fc.property(listOf(fields), (list) => {
      const header = fieldsOf(version1Batch(list));
      for (const records of damaged(version1Records(list))) {
        const { result, error } = attempt(() => upgradeBatch(encodeBatch(header, records)));
        if (error) expect(error.code).toBe('MALFORMED_BATCH');
        else readStrictly(result.records, list.length);
        verdicts[error ? 'refused' : 'passed']++;
      }
    }),
    { numRuns: 6, seed: 1 },
  );
  expect(Math.min(verdicts.passed, verdicts.refused)).toBeGreaterThan(500);
});

test('cut or flipped anywhere, records pass the check exactly when they can be read', () => {
  const verdicts = { passed: 0, refused: 0 };
  fc.assert(
    fc.property(listOf(newFields), (list) => {
      const sound = stampedBatch(0, list);
      for (const records of damaged(sound.records)) {
        const strict = attempt(() => readStrictly(records, list.length));
        const { error } = attempt(() => checkRecords(records, list.length, MAX_MESSAGE_BYTES));
        expect(error?.code).toBe(strict.error && 'MALFORMED_BATCH');
        verdicts[error ? 'refused' : 'passed']++;
        if (error) continue;
        const read = messagesIn(encodeBatch(fieldsOf(sound), records), readRecordBytes);
        expect(JSON.stringify(read.map(({ value }) => value))).toBe(JSON.stringify(strict.result));
      }
    }),
    { numRuns: 10, seed: 1 },
  );
  expect(Math.min(verdicts.passed, verdicts.refused)).toBeGreaterThan(1000);
});

test('the writer and the check agree on the limits', async () => {
  const [key, id, h] = [
    'é'.repeat(MAX_KEY_BYTES / 2),
    'i'.repeat(MAX_KEY_BYTES),
    'v'.repeat(MAX_HEADERS_BYTES - 5),
  ];
  const value = Buffer.alloc(100);
  const { records } = batchWith([{ value, key, id, headers: { h } }]);
  checkRecords(records, 1, 100);
  const tooLarge = '100 bytes long, and the limit (maxMessageSize) is 99';
  expect(() => checkRecords(records, 1, 99)).toThrow(tooLarge);
  expect(() => new RecordDraft(value, {}, 99)).toThrow(tooLarge);
  for (const [more, cause] of [
    [{ key: `${key}k` }, 'The key is 4097 bytes'],
    [{ headers: { 'metaq-id': `${id}i` } }, 'The header metaq-id is 4097 bytes'],
    [{ headers: { 'metaq-id': id, h: `${h}v` } }, 'The headers are 65537 bytes'],
  ]) {
    const sent = await foreignBatch([{ value, ...more }]);
    expect(() => checkRecords(sent.subarray(61), 1, 100)).toThrow(cause);
  }
});

test.each([
  [{ key: 7 }, 'INVALID_OPTION', 'The key must be a string or bytes, not a number.'],
  [
    { key: 'k'.repeat(MAX_KEY_BYTES + 1) },
    'LIMIT_EXCEEDED',
    'The key is 4097 bytes long, and the limit is 4096.',
  ],
  [{ id: null }, 'INVALID_OPTION', 'The id must be a string, not null.'],
  [{ createdAt: 1.5 }, 'INVALID_OPTION', 'milliseconds since 1970, not 1.5.'],
  [{ headers: ['a', 'b'] }, 'INVALID_OPTION', 'must be a pair'],
  [{ tag: '' }, 'INVALID_NAME', 'The tag name is empty.'],
  [{ headers: new Map() }, 'INVALID_OPTION', 'not an instance of Map'],
  [
    { headers: { tries: 1 } },
    'INVALID_OPTION',
    'The header "tries" must be a string, bytes or null, not a number.',
  ],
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
