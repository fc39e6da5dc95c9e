/**
 * A record is one message inside a batch, in Kafka's format. A field is a varint length, or -1 for null, and its bytes.
 *
 *     varint   length of the rest
 *     u8       attributes, which Kafka's clients write as 0: the value's kind, NO_TAG and NO_ID
 *     varlong  creation time, counted from the batch's base timestamp
 *     varint   offset, counted from the batch's base offset. Offsets rise, and may leave gaps
 *     field    key
 *     field    value
 *     varint   number of headers, and then two fields for each: its name and its value
 *
 * A message's tag is its first header named `metaq-tag` that has a value, and its own id is likewise `metaq-id`.
 */
import { varintAt, varintEnd } from './varint.ts';

export const VALUE_KIND_MASK = 0b11;
export const BYTES_VALUE = 0;
export const STRING_VALUE = 1;
export const PACKED_VALUE = 2;
export const JSON_VALUE = 3;

/** The message has no tag, so a reader need not look for one, and a header named `metaq-tag` is an ordinary header. */
export const NO_TAG = 1 << 2;
/** Bit 3 must stay clear. If it is set, librdkafka gives the record the batch's highest timestamp, as an append time. */
export const NO_ID = 1 << 4;

export const TAG_HEADER = 'metaq-tag';
export const ID_HEADER = 'metaq-id';

/** For the limit on a message's headers, each counts as this many bytes beside its name and its value. */
export const HEADER_OVERHEAD_BYTES = 4;

/** This is the latest creation time, since a Date can hold no later one. */
export const MAX_TIME_MS = 8.64e15;

export type HeaderValue = string | Uint8Array | null;
export type Header = readonly [name: string, value: HeaderValue];

/** Returns the size of these headers that their limit applies to. */
export function headersBytes(headers: readonly Header[]): number {
  return headers.reduce(
    (sum, [name, value]) =>
      sum + HEADER_OVERHEAD_BYTES + Buffer.byteLength(name) + Buffer.byteLength(value ?? ''),
    0,
  );
}

/** Generates the id of a message whose sender gave it none. */
export function messageId(origin: number, number: number): string {
  return `${origin.toString(36)}-${number.toString(36)}`;
}

/** Returns the position after the field that starts at `position`. */
export function fieldEnd(records: Buffer, position: number): number {
  const first = records[position] as number;
  if (first < 0x80) return position + 1 + (first & 1 ? 0 : first >> 1);
  const second = records[position + 1] as number;
  if (second < 0x80 && !(first & 1)) return position + 2 + (((first & 0x7f) >> 1) | (second << 6));
  return longFieldEnd(records, position);
}

function longFieldEnd(records: Buffer, position: number): number {
  return varintEnd(records, position) + Math.max(varintAt(records, position), 0);
}

/** Returns the position after the record that starts at `position`. */
export const recordEnd = fieldEnd;

// Each of the following takes the position of a record, and returns the position of one of its parts.

export function timestampPosition(records: Buffer, position: number): number {
  return varintEnd(records, position) + 1;
}

export function offsetPosition(records: Buffer, position: number): number {
  return varintEnd(records, timestampPosition(records, position));
}

export function keyPosition(records: Buffer, position: number): number {
  // This is on every message's path, where three calls of `varintEnd` would use up V8's budget for inlining.
  let at = position;
  while ((records[at++] as number) >= 0x80);
  while ((records[++at] as number) >= 0x80);
  while ((records[++at] as number) >= 0x80);
  return at + 1;
}

export function valuePosition(records: Buffer, position: number): number {
  return fieldEnd(records, keyPosition(records, position));
}

export function headersPosition(records: Buffer, position: number): number {
  return fieldEnd(records, valuePosition(records, position));
}

/** Returns the position of the field that holds the tag, or -1. */
export function tagPosition(records: Buffer, position: number): number {
  return readAttributes(records, position) & NO_TAG ? -1 : findHeader(records, position, TAG_HEADER);
}

/** Returns the position of the field that holds the sender's own id, or -1. */
export function idPosition(records: Buffer, position: number): number {
  return readAttributes(records, position) & NO_ID ? -1 : findHeader(records, position, ID_HEADER);
}

export function readAttributes(records: Buffer, position: number): number {
  return records[varintEnd(records, position)] as number;
}

function findHeader(records: Buffer, position: number, name: string): number {
  const end = Math.min(recordEnd(records, position), records.length);
  for (let at = varintEnd(records, headersPosition(records, position)); at < end; ) {
    const valueAt = fieldEnd(records, at);
    if (isNamed(records, at, name) && varintAt(records, valueAt) >= 0) return valueAt;
    at = fieldEnd(records, valueAt);
  }
  return -1;
}

function isNamed(records: Buffer, position: number, name: string): boolean {
  if (varintAt(records, position) !== name.length) return false;
  const start = varintEnd(records, position);
  for (let index = 0; index < name.length; index++)
    if (records[start + index] !== name.charCodeAt(index)) return false;
  return true;
}
