/** Reads single fields of the record at a position, so that a message pays only for those it is asked for. */
import {
  BYTES_VALUE,
  fieldPosition,
  HAS_HEADERS,
  type HAS_ID,
  type HAS_KEY,
  type HAS_TAG,
  RECORD_FLAGS,
  RECORD_NUMBER,
  STRING_VALUE,
  VALUE_KIND_MASK,
} from './record.ts';
import { unpackValue } from './values.ts';

export function recordEnd(records: Buffer, position: number): number {
  // Every message passes here, so it spares itself the argument checks of readUInt32LE.
  const length =
    (records[position] as number) |
    ((records[position + 1] as number) << 8) |
    ((records[position + 2] as number) << 16) |
    ((records[position + 3] as number) << 24);
  return position + length;
}

export function hasBytesValue(records: Buffer, position: number): boolean {
  return (flagsOf(records, position) & VALUE_KIND_MASK) === BYTES_VALUE;
}

export function readRecordNumber(records: Buffer, position: number): number {
  return records.readUInt32LE(position + RECORD_NUMBER);
}

export function readRecordText(
  records: Buffer,
  position: number,
  field: typeof HAS_KEY | typeof HAS_TAG | typeof HAS_ID,
): string | undefined {
  if (!(flagsOf(records, position) & field)) return undefined;
  return textAt(records, fieldPosition(records, position, field));
}

export function readRecordHeaders(records: Buffer, position: number): Record<string, string> {
  if (!(flagsOf(records, position) & HAS_HEADERS)) return {};
  const start = fieldPosition(records, position, HAS_HEADERS);
  const end = start + 4 + records.readUInt32LE(start);
  const headers: Record<string, string> = {};
  for (let at = start + 4, place = 0; at < end; place += 2) {
    const name = repeatedTextAt(records, at, place);
    at += 2 + lengthAt(records, at);
    const value = repeatedTextAt(records, at, place + 1);
    at += 2 + lengthAt(records, at);
    // Assigning that one name would set the prototype instead.
    if (name !== '__proto__') headers[name] = value;
    else
      Object.defineProperty(headers, name, { value, writable: true, enumerable: true, configurable: true });
  }
  return headers;
}

/** The value as it is stored. It shares memory with `records`. */
export function readRecordBytes(records: Buffer, position: number): Buffer {
  return records.subarray(fieldPosition(records, position), recordEnd(records, position));
}

/** The value as it was sent. Throws if a packed value cannot be decoded. */
export function readRecordValue(records: Buffer, position: number): unknown {
  const start = fieldPosition(records, position);
  const end = recordEnd(records, position);
  const kind = flagsOf(records, position) & VALUE_KIND_MASK;
  if (kind === BYTES_VALUE) return records.subarray(start, end);
  return kind === STRING_VALUE
    ? records.toString('utf8', start, end)
    : unpackValue(records.subarray(start, end));
}

function flagsOf(records: Buffer, position: number): number {
  return records[position + RECORD_FLAGS] as number;
}

function lengthAt(records: Buffer, position: number): number {
  return (records[position] as number) | ((records[position + 1] as number) << 8);
}

function textAt(records: Buffer, position: number): string {
  return records.toString('utf8', position + 2, position + 2 + lengthAt(records, position));
}

const MAX_REPEATED_LENGTH = 64;
/** The text last read at each place among a record's headers. */
const lastTexts: string[] = Array(32).fill('');

/** Most messages repeat the last one's header names, and many its values. Comparing costs less than decoding. */
function repeatedTextAt(records: Buffer, position: number, place: number): string {
  const length = lengthAt(records, position);
  if (length > MAX_REPEATED_LENGTH || place >= lastTexts.length) return textAt(records, position);
  const last = lastTexts[place] as string;
  let same = 0;
  if (last.length === length) {
    // Only in ASCII is a byte a character.
    while (
      same < length &&
      last.charCodeAt(same) === records[position + 2 + same] &&
      last.charCodeAt(same) < 0x80
    )
      same++;
    if (same === length) return last;
  }
  lastTexts[place] = textAt(records, position);
  return lastTexts[place];
}
