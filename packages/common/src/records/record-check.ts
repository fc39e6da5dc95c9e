import { MetaqError } from '../protocol/errors.ts';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES } from '../protocol/limits.ts';
import {
  HAS_HEADERS,
  HAS_ID,
  HAS_KEY,
  HAS_TAG,
  PACKED_VALUE,
  RECORD_FIELDS,
  RECORD_FLAGS,
  VALUE_KIND_MASK,
} from './record.ts';

const TEXT_FIELDS = HAS_KEY | HAS_TAG | HAS_ID;
const KNOWN_FLAGS = VALUE_KIND_MASK | TEXT_FIELDS | HAS_HEADERS;

/** Checks every length in `records`, so that no reader of a stored batch can be made to read past a record's end. */
export function checkRecords(records: Buffer, count: number, maxValueBytes: number): void {
  const view = new DataView(records.buffer, records.byteOffset, records.length);
  const total = records.length;
  let position = 0;
  for (let index = 0; index < count; index++) {
    if (position + RECORD_FIELDS > total) throw malformed(index, 'is missing');
    const end = position + view.getUint32(position, true);
    const flags = view.getUint8(position + RECORD_FLAGS);
    let at = position + RECORD_FIELDS;
    if (end < at || end > total) throw malformed(index, 'has an impossible length');
    if (flags > PACKED_VALUE) at = skipFields(view, flags, at, end, index);
    if (end - at > maxValueBytes) throw messageTooLarge(end - at, maxValueBytes);
    position = end;
  }
  if (position !== total) throw malformed(count, 'is more than its header counts');
}

export function messageTooLarge(bytes: number, limit: number): MetaqError {
  return new MetaqError(
    'MESSAGE_TOO_LARGE',
    `The message is ${bytes} bytes long, and the limit (maxMessageSize) is ${limit}.`,
    { outcome: 'not-written' },
  );
}

function skipFields(view: DataView, flags: number, start: number, end: number, index: number): number {
  if (flags & ~KNOWN_FLAGS || (flags & VALUE_KIND_MASK) > PACKED_VALUE)
    throw malformed(index, 'has unknown flags');
  let at = start;
  for (let texts = flags & TEXT_FIELDS; texts !== 0; texts &= texts - 1) {
    at = skipText(view, at, Math.min(end, at + 2 + MAX_KEY_BYTES), index);
  }
  if (!(flags & HAS_HEADERS)) return at;

  const length = at + 4 <= end ? view.getUint32(at, true) : Number.POSITIVE_INFINITY;
  const headersEnd = at + 4 + length;
  if (length > MAX_HEADERS_BYTES || headersEnd > end)
    throw malformed(index, 'has headers of an impossible length');
  for (at += 4; at < headersEnd; )
    at = skipText(view, skipText(view, at, headersEnd, index), headersEnd, index);
  return at;
}

function skipText(view: DataView, at: number, end: number, index: number): number {
  const next = at + 2 <= end ? at + 2 + view.getUint16(at, true) : Number.POSITIVE_INFINITY;
  if (next > end) throw malformed(index, 'has a field of an impossible length');
  return next;
}

function malformed(index: number, fault: string): MetaqError {
  return new MetaqError('MALFORMED_BATCH', `Record ${index} of the batch ${fault}.`);
}
