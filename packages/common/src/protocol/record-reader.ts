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
  const entries: [string, string][] = [];
  for (let name = start + 4; name < end; ) {
    const value = name + 2 + records.readUInt16LE(name);
    entries.push([textAt(records, name), textAt(records, value)]);
    name = value + 2 + records.readUInt16LE(value);
  }
  // Unlike assignment, this makes a header named `__proto__` an ordinary property.
  return Object.fromEntries(entries);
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

function textAt(records: Buffer, position: number): string {
  return records.toString('utf8', position + 2, position + 2 + records.readUInt16LE(position));
}
