import { MetaqError } from '../protocol/errors.ts';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES } from '../protocol/limits.ts';
import { HEADER_OVERHEAD_BYTES, ID_HEADER, idPosition, TAG_HEADER, tagPosition } from './record.ts';
import { MAX_VARLONG_BYTES, VarintReader, varintAt, varintEnd, varlongAt } from './varint.ts';

/** Says what any of a batch's records have. */
export interface RecordsSummary {
  hasKeys: boolean;
  hasTags: boolean;
  /** The highest of the records' timestamps, counted from the batch's base timestamp. */
  maxTimeDeltaMs: number;
}

/**
 * Checks that `records` are `count` records at consecutive offsets and within the limits, so that no reader of a stored
 * batch, ours or Kafka's, can fail on it.
 */
export function checkRecords(records: Buffer, count: number, maxValueBytes: number): RecordsSummary {
  const total = records.length;
  let hasKeys = false;
  let hasTags = false;
  let maxTimeDeltaMs = Number.NEGATIVE_INFINITY;
  let position = 0;
  for (let index = 0; index < count; index++) {
    if (position >= total) throw malformedRecord(index, 'is missing');
    let at = varintEnd(records, position);
    const end = at + varintAt(records, position);
    if (end <= at || end > total) throw malformedRecord(index, 'has an impossible length');
    // Some of Kafka's clients read the attributes as a varint.
    if ((records[at++] as number) >= 0x80) throw malformedRecord(index, 'has impossible attributes');
    const timeDeltaMs =
      (records[at] as number) < 0x80 ? varintAt(records, at) : readLongTime(records, at, index);
    if (timeDeltaMs > maxTimeDeltaMs) maxTimeDeltaMs = timeDeltaMs;
    at = varintEnd(records, at);
    if (varintAt(records, at) !== index) throw malformedRecord(index, 'is not at the next offset');
    at = varintEnd(records, at);

    const keyBytes = varintAt(records, at);
    at = varintEnd(records, at) + Math.max(keyBytes, 0);
    if (keyBytes < -1 || at >= end) throw impossibleField(index);
    const valueBytes = varintAt(records, at);
    at = varintEnd(records, at) + Math.max(valueBytes, 0);
    if (valueBytes < -1 || at >= end) throw impossibleField(index);
    if (at + 1 !== end || records[at] !== 0) {
      const mayHaveTag = checkHeaders(records, position, at, end, index);
      hasTags ||= mayHaveTag && tagPosition(records, position) >= 0;
    }
    if (keyBytes > MAX_KEY_BYTES) throw tooLong('The key is', keyBytes, MAX_KEY_BYTES);
    if (valueBytes > maxValueBytes) throw messageTooLarge(valueBytes, maxValueBytes);
    if (keyBytes >= 0) hasKeys = true;
    position = end;
  }
  if (position !== total) throw malformedRecord(count, 'is more than its header counts');
  return { hasKeys, hasTags, maxTimeDeltaMs };
}

function readLongTime(records: Buffer, start: number, index: number): number {
  if (varintEnd(records, start) - start > MAX_VARLONG_BYTES)
    throw malformedRecord(index, 'has an impossible time');
  return varlongAt(records, start);
}

/** Checks the headers of the record from `position` to `end`, and returns whether one could be its tag. */
function checkHeaders(records: Buffer, position: number, start: number, end: number, index: number): boolean {
  const reader = new VarintReader(records, start);
  let left = reader.next();
  let bytes = 0;
  let mayHaveTag = false;
  for (; left > 0 && reader.position < end; left--) {
    const nameBytes = reader.next();
    reader.position += nameBytes;
    if (nameBytes < 0 || reader.position >= end) throw impossibleField(index);
    const valueBytes = reader.next();
    if (valueBytes < -1) throw impossibleField(index);
    reader.position += Math.max(valueBytes, 0);
    bytes += HEADER_OVERHEAD_BYTES + nameBytes + Math.max(valueBytes, 0);
    mayHaveTag ||= nameBytes === TAG_HEADER.length;
  }
  if (left !== 0 || reader.position !== end)
    throw malformedRecord(index, 'has headers of an impossible length');
  if (bytes > MAX_KEY_BYTES) checkHeaderLimits(records, position, bytes);
  return mayHaveTag;
}

/** The tag and the id have limits of their own, and do not count as headers. */
function checkHeaderLimits(records: Buffer, position: number, allBytes: number): void {
  let bytes = allBytes;
  for (const [name, at] of [
    [TAG_HEADER, tagPosition(records, position)],
    [ID_HEADER, idPosition(records, position)],
  ] as const) {
    if (at < 0) continue;
    const length = varintAt(records, at);
    if (length > MAX_KEY_BYTES) throw tooLong(`The header ${name} is`, length, MAX_KEY_BYTES);
    bytes -= HEADER_OVERHEAD_BYTES + name.length + length;
  }
  if (bytes > MAX_HEADERS_BYTES) throw tooLong('The headers are', bytes, MAX_HEADERS_BYTES);
}

export function messageTooLarge(bytes: number, limit: number): MetaqError {
  return new MetaqError(
    'MESSAGE_TOO_LARGE',
    `The message is ${bytes} bytes long, and the limit (maxMessageSize) is ${limit}.`,
    { outcome: 'not-written' },
  );
}

export function tooLong(subject: string, bytes: number, limit: number): MetaqError {
  const message = `${subject} ${bytes} bytes long, and the limit is ${limit}.`;
  return new MetaqError('LIMIT_EXCEEDED', message, { outcome: 'not-written' });
}

export function malformedRecord(index: number, fault: string): MetaqError {
  return new MetaqError('MALFORMED_BATCH', `Record ${index} of the batch ${fault}.`);
}

export function impossibleField(index: number): MetaqError {
  return malformedRecord(index, 'has a field of an impossible length');
}
