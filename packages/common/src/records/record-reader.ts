/** Reads single fields of the record at a position, so that a message pays only for those it is asked for. */
import type { Batch } from './batch.ts';
import {
  BYTES_VALUE,
  fieldEnd,
  headersPosition,
  idPosition,
  keyPosition,
  MAX_TIME_MS,
  NO_ID,
  NO_TAG,
  offsetPosition,
  PACKED_VALUE,
  readAttributes,
  recordEnd,
  STRING_VALUE,
  tagPosition,
  timestampPosition,
  VALUE_KIND_MASK,
  valuePosition,
} from './record.ts';
import { decodeJsonValue, unpackValue } from './values.ts';
import { VarintReader, varintAt, varintEnd, varlongAt } from './varint.ts';

export function readValueKind(records: Buffer, position: number): number {
  return readAttributes(records, position) & VALUE_KIND_MASK;
}

export function readOffsetDelta(records: Buffer, position: number): number {
  return varintAt(records, offsetPosition(records, position));
}

/** Returns when the message was made, in epoch milliseconds. If its producer gave no valid time, it is the append time. */
export function readCreatedAt(
  batch: Pick<Batch, 'baseTimestampMs' | 'appendTimeMs'>,
  records: Buffer,
  position: number,
): number {
  const createdAtMs = batch.baseTimestampMs + varlongAt(records, timestampPosition(records, position));
  return createdAtMs < 0 || createdAtMs > MAX_TIME_MS ? batch.appendTimeMs : createdAtMs;
}

/** Returns the key as text, in which bytes that are not UTF-8 become U+FFFD. */
export function readRecordKey(records: Buffer, position: number): string | undefined {
  const at = keyPosition(records, position);
  const length = varintAt(records, at);
  return length < 0 ? undefined : decodeText(records, varintEnd(records, at), length);
}

export function readRecordKeyBytes(records: Buffer, position: number): Buffer | undefined {
  return bytesAt(records, keyPosition(records, position)) ?? undefined;
}

export function readRecordTag(records: Buffer, position: number): string | undefined {
  const at = tagPosition(records, position);
  return at < 0 ? undefined : textAt(records, at);
}

/** Returns the id that the sender gave the message, if any. */
export function readRecordId(records: Buffer, position: number): string | undefined {
  const at = idPosition(records, position);
  return at < 0 ? undefined : textAt(records, at);
}

/** Returns the headers as text, without the tag and the id. A null value is empty, and a repeated name has its last. */
export function readRecordHeaders(records: Buffer, position: number): Record<string, string> {
  const headers: Record<string, string> = {};
  const mayHaveReserved = (~readAttributes(records, position) & (NO_TAG | NO_ID)) !== 0;
  const tagAt = mayHaveReserved ? tagPosition(records, position) : -1;
  const idAt = mayHaveReserved ? idPosition(records, position) : -1;
  const reader = new VarintReader(records, headersPosition(records, position));
  const fields = 2 * reader.next();
  for (let index = 0; index < fields && reader.position < records.length; index += 2) {
    const name = nextHeaderText(records, reader, index);
    const isReserved = reader.position === tagAt || reader.position === idAt;
    const value = nextHeaderText(records, reader, index + 1);
    if (isReserved) continue;
    // Assigning that one name would set the prototype instead.
    if (name !== '__proto__') headers[name] = value;
    else
      Object.defineProperty(headers, name, { value, writable: true, enumerable: true, configurable: true });
  }
  return headers;
}

/** Returns every header in its order, without the tag and the id. The values share memory with `records`. */
export function readRecordHeaderList(records: Buffer, position: number): [string, Buffer | null][] {
  const headers: [string, Buffer | null][] = [];
  const end = Math.min(recordEnd(records, position), records.length);
  const reserved = [tagPosition(records, position), idPosition(records, position)];
  for (let at = varintEnd(records, headersPosition(records, position)); at < end; ) {
    const valueAt = fieldEnd(records, at);
    if (!reserved.includes(valueAt)) headers.push([textAt(records, at), bytesAt(records, valueAt)]);
    at = fieldEnd(records, valueAt);
  }
  return headers;
}

/** Returns the value's stored bytes, which share memory with `records`, or null for a tombstone. */
export function readRecordBytes(records: Buffer, position: number): Buffer | null {
  return bytesAt(records, valuePosition(records, position));
}

/** Returns the value as it was sent. Throws if it is msgpack or JSON, and cannot be decoded. */
export function readRecordValue(records: Buffer, position: number): unknown {
  const at = valuePosition(records, position);
  const length = varintAt(records, at);
  if (length < 0) return null;
  const start = varintEnd(records, at);
  const kind = readValueKind(records, position);
  if (kind === STRING_VALUE) return records.toString('utf8', start, start + length);
  return decodeValue(kind, records.subarray(start, start + length));
}

export function decodeValue(kind: number, bytes: Buffer): unknown {
  if (kind === BYTES_VALUE) return bytes;
  if (kind === PACKED_VALUE) return unpackValue(bytes);
  return kind === STRING_VALUE ? bytes.toString() : decodeJsonValue(bytes);
}

function bytesAt(records: Buffer, position: number): Buffer | null {
  const length = varintAt(records, position);
  const start = varintEnd(records, position);
  return length < 0 ? null : records.subarray(start, start + length);
}

/** Up to this length, a loop over ASCII text costs less than a call into Node. */
const SHORT_TEXT = 24;
const codesByLength = Array.from({ length: SHORT_TEXT + 1 }, (_, length) => Array.from({ length }, () => 0));

function textAt(records: Buffer, position: number): string {
  return decodeText(records, varintEnd(records, position), Math.max(varintAt(records, position), 0));
}

function decodeText(records: Buffer, start: number, length: number): string {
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
  decode(records: Buffer, start: number, length: number): string {
    if (length > MAX_REPEATED_LENGTH) return decodeText(records, start, length);
    const bytes = this.#bytes;
    let same = 0;
    while (same < length && bytes[same] === records[start + same]) same++;
    if (same === length && length === this.#length) return this.#text;
    for (; same < length; same++) bytes[same] = records[start + same] as number;
    this.#length = length;
    this.#text = decodeText(records, start, length);
    return this.#text;
  }
}

const CACHED_HEADER_TEXTS = 32;
const headerTextCaches = Array.from({ length: CACHED_HEADER_TEXTS }, () => new HeaderTextCache());

function nextHeaderText(records: Buffer, reader: VarintReader, index: number): string {
  const length = Math.max(reader.next(), 0);
  const start = reader.position;
  reader.position += length;
  return (headerTextCaches[index % CACHED_HEADER_TEXTS] as HeaderTextCache).decode(records, start, length);
}
