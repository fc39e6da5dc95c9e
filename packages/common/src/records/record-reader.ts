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
  uint16At,
  uint32At,
  VALUE_KIND_MASK,
} from './record.ts';
import { unpackValue } from './values.ts';

export function recordEnd(records: Buffer, position: number): number {
  return position + uint32At(records, position);
}

export function hasBytesValue(records: Buffer, position: number): boolean {
  return (flagsOf(records, position) & VALUE_KIND_MASK) === BYTES_VALUE;
}

export function readRecordNumber(records: Buffer, position: number): number {
  return uint32At(records, position + RECORD_NUMBER);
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
  return headersAt(records, fieldPosition(records, position, HAS_HEADERS));
}

function headersAt(records: Buffer, start: number): Record<string, string> {
  const end = start + 4 + uint32At(records, start);
  const headers: Record<string, string> = {};
  for (let at = start + 4, index = 0; at < end; index += 2) {
    const name = repeatedTextAt(records, at, index);
    at += 2 + uint16At(records, at);
    const value = repeatedTextAt(records, at, index + 1);
    at += 2 + uint16At(records, at);
    // Assigning that one name would set the prototype instead.
    if (name !== '__proto__') headers[name] = value;
    else
      Object.defineProperty(headers, name, { value, writable: true, enumerable: true, configurable: true });
  }
  return headers;
}

/** Returns the value's stored bytes, which share memory with `records`. */
export function readRecordBytes(records: Buffer, position: number): Buffer {
  return records.subarray(fieldPosition(records, position), recordEnd(records, position));
}

/** Returns the value as it was sent. Throws if a msgpack value cannot be decoded. */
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

/** Up to this length, a loop over ASCII text costs less than a call into Node. */
const SHORT_TEXT = 24;
const codesByLength = Array.from({ length: SHORT_TEXT + 1 }, (_, length) => Array.from({ length }, () => 0));

function textAt(records: Buffer, position: number): string {
  const length = uint16At(records, position);
  const start = position + 2;
  if (length <= SHORT_TEXT) {
    const codes = codesByLength[length] as number[];
    let bits = 0;
    for (let index = 0; index < length; index++) {
      const code = records[start + index] as number;
      codes[index] = code;
      bits |= code;
    }
    if (bits < 0x80) return String.fromCharCode(...codes);
  }
  return records.toString('utf8', start, start + length);
}

const MAX_REPEATED_LENGTH = 64;

/**
 * Caches the last header name or value at one index among a record's headers. Most messages repeat those of the
 * previous one.
 */
class HeaderTextCache {
  readonly #bytes = new Uint8Array(MAX_REPEATED_LENGTH);
  #length = 0;
  #text = '';

  /** Returns the cached text if the bytes are the same, since comparing costs less than decoding. */
  textAt(records: Buffer, position: number): string {
    const length = uint16At(records, position);
    if (length > MAX_REPEATED_LENGTH) return textAt(records, position);
    const bytes = this.#bytes;
    const start = position + 2;
    let same = 0;
    while (same < length && bytes[same] === records[start + same]) same++;
    if (same === length && length === this.#length) return this.#text;
    for (; same < length; same++) bytes[same] = records[start + same] as number;
    this.#length = length;
    this.#text = textAt(records, position);
    return this.#text;
  }
}

const headerTextCaches = Array.from({ length: 32 }, () => new HeaderTextCache());

function repeatedTextAt(records: Buffer, position: number, index: number): string {
  return (headerTextCaches[index % headerTextCaches.length] as HeaderTextCache).textAt(records, position);
}
