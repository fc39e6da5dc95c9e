/**
 * The records of a batch of version 1, which metaq 0.1.0 wrote. A broker stores them as they are, so that replicas and
 * consumers of 0.1.0 can read them during an upgrade. Every reader turns them into version 2. Numbers are little-endian.
 *
 *     0  u32  length of the whole record
 *     4  u8   the value's kind in the low two bits, then a flag for each optional field
 *     5  u32  the message's number, counted from the batch's first
 *     9  key, tag and id, each if flagged: a u16 length and UTF-8
 *        headers, if flagged: a u32 length, then names and values in turn, each like a key
 *        the value, to the end of the record
 *
 * On its way to the broker, a delayed message's record ends in its due time: an f64 of epoch milliseconds.
 */
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES } from '../protocol/limits.ts';
import { type Batch, encodeBatch, fieldsOf } from './batch.ts';
import { ID_HEADER, NO_ID, NO_TAG, PACKED_VALUE, TAG_HEADER, VALUE_KIND_MASK } from './record.ts';
import { impossibleField, malformedRecord, messageTooLarge } from './record-check.ts';
import { encodeRecordTable } from './record-table.ts';
import { RecordWriter } from './record-writer.ts';
import { varintBytes, writeVarint } from './varint.ts';

export const FLAGS = 4;
export const NUMBER = 5;
export const FIELDS = 9;
export const DUE_BYTES = 8;

export const HAS_KEY = 1 << 2;
export const HAS_TAG = 1 << 3;
export const HAS_ID = 1 << 4;
export const HAS_HEADERS = 1 << 5;
const KNOWN_FLAGS = VALUE_KIND_MASK | HAS_KEY | HAS_TAG | HAS_ID | HAS_HEADERS;

const RESERVED = [
  [HAS_TAG, Buffer.from(TAG_HEADER)],
  [HAS_ID, Buffer.from(ID_HEADER)],
] as const;
/** Up to this length, a loop costs less than a call of `copy`. */
const SHORT_COPY_BYTES = 48;

/** Returns where each record starts, and then where the last one ends. The records must have been checked. */
export function positionsIn(records: Buffer): number[] {
  const positions = [0];
  for (let end = 0; end < records.length; positions.push(end)) end += records.readUInt32LE(end);
  return positions;
}

/** Checks every length in `records`. Each record ends in `trailerBytes` that are no part of its value. */
export function checkRecords(records: Buffer, count: number, maxValueBytes: number, trailerBytes = 0): void {
  let position = 0;
  for (let index = 0; index < count; index++) {
    if (position + FIELDS > records.length) throw malformedRecord(index, 'is missing');
    const end = position + records.readUInt32LE(position);
    const valueEnd = end - trailerBytes;
    if (valueEnd < position + FIELDS || end > records.length)
      throw malformedRecord(index, 'has an impossible length');
    const valueBytes = valueEnd - skipFields(records, position, valueEnd, index);
    if (valueBytes > maxValueBytes) throw messageTooLarge(valueBytes, maxValueBytes);
    position = end;
  }
  if (position !== records.length) throw malformedRecord(count, 'is more than its header counts');
}

/** Returns where the value starts. */
function skipFields(records: Buffer, position: number, end: number, index: number): number {
  const flags = records[position + FLAGS] as number;
  if (flags & ~KNOWN_FLAGS || (flags & VALUE_KIND_MASK) > PACKED_VALUE)
    throw malformedRecord(index, 'has unknown flags');
  let at = position + FIELDS;
  for (let texts = flags & (HAS_KEY | HAS_TAG | HAS_ID); texts !== 0; texts &= texts - 1)
    at = skipText(records, at, Math.min(end, at + 2 + MAX_KEY_BYTES), index);
  if (!(flags & HAS_HEADERS)) return at;

  const length = at + 4 <= end ? records.readUInt32LE(at) : Number.POSITIVE_INFINITY;
  const headersEnd = at + 4 + length;
  if (length > MAX_HEADERS_BYTES || headersEnd > end)
    throw malformedRecord(index, 'has headers of an impossible length');
  for (at += 4; at < headersEnd; )
    at = skipText(records, skipText(records, at, headersEnd, index), headersEnd, index);
  return at;
}

function skipText(records: Buffer, at: number, end: number, index: number): number {
  const next = at + 2 <= end ? textEnd(records, at) : Number.POSITIVE_INFINITY;
  if (next > end) throw impossibleField(index);
  return next;
}

function textEnd(records: Buffer, at: number): number {
  return at + 2 + ((records[at] as number) | ((records[at + 1] as number) << 8));
}

/**
 * Returns the same messages in an uncompressed batch of version 2. `records` are those of `batch`, decompressed. The
 * messages were created when the batch was appended, as far as anyone can tell.
 */
export function toVersion2(batch: Batch, records: Buffer): Batch {
  const { recordCount, firstNumber, appendTimeMs } = batch;
  checkRecords(records, recordCount, Number.POSITIVE_INFINITY);
  const writer = new RecordWriter(records.length + 2 * recordCount);
  const numbers: number[] = [];
  for (let position = 0, end = 0; position < records.length; position = end) {
    end = position + records.readUInt32LE(position);
    numbers.push(firstNumber + records.readUInt32LE(position + NUMBER));
    convertRecord(records, position, end, writer, appendTimeMs);
  }
  const { unpacked, ...extensions } = batch.extensions;
  const table = encodeRecordTable(numbers, firstNumber);
  const fields = { ...fieldsOf(batch), extensions, table, baseTimestampMs: appendTimeMs };
  return encodeBatch({ ...fields, version: 2, codec: 'none' }, writer.records, batch);
}

type Field = [source: Buffer, start: number, end: number];

function convertRecord(
  records: Buffer,
  position: number,
  end: number,
  writer: RecordWriter,
  createdAtMs: number,
): void {
  const flags = records[position + FLAGS] as number;
  const keyAt = position + FIELDS;
  const keyEnd = flags & HAS_KEY ? textEnd(records, keyAt) : keyAt;
  const headers: Field[] = [];
  const valueStart = flags >= HAS_TAG ? listHeaders(records, keyEnd, flags, headers) : keyEnd;

  let bytes = flags & HAS_KEY ? fieldBytes(keyAt + 2, keyEnd) : 1;
  bytes += fieldBytes(valueStart, end) + varintBytes(headers.length / 2);
  for (const field of headers) bytes += fieldBytes(field[1], field[2]);
  const absences = (flags & HAS_TAG ? 0 : NO_TAG) | (flags & HAS_ID ? 0 : NO_ID);
  let at = writer.begin((flags & VALUE_KIND_MASK) | absences, createdAtMs, bytes);
  const { buffer } = writer;
  at = flags & HAS_KEY ? copyField(buffer, at, records, keyAt + 2, keyEnd) : writeVarint(buffer, at, -1);
  at = writeVarint(buffer, copyField(buffer, at, records, valueStart, end), headers.length / 2);
  for (const field of headers) at = copyField(buffer, at, field[0], field[1], field[2]);
}

/** Appends the names and values of the tag, the id and the headers to `fields`, and returns where the value starts. */
function listHeaders(records: Buffer, start: number, flags: number, fields: Field[]): number {
  let at = start;
  const takeText = (): void => {
    const textStart = at + 2;
    at = textEnd(records, at);
    fields.push([records, textStart, at]);
  };
  for (const [flag, name] of RESERVED) {
    if (!(flags & flag)) continue;
    fields.push([name, 0, name.length]);
    takeText();
  }
  if (!(flags & HAS_HEADERS)) return at;
  const end = at + 4 + records.readUInt32LE(at);
  for (at += 4; at < end; ) takeText();
  return end;
}

function fieldBytes(start: number, end: number): number {
  return varintBytes(end - start) + end - start;
}

function copyField(target: Buffer, position: number, source: Buffer, start: number, end: number): number {
  let at = writeVarint(target, position, end - start);
  if (end - start > SHORT_COPY_BYTES) return at + source.copy(target, at, start, end);
  for (let from = start; from < end; from++) target[at++] = source[from] as number;
  return at;
}
