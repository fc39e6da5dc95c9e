import { isUtf8 } from 'node:buffer';
import { wallClockMs } from '../async/index.ts';
import { MetaqError } from '../protocol/errors.ts';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import { checkName, quote } from '../protocol/names.ts';
import { describeKind, isBytes, isPlainObject } from '../protocol/value-kinds.ts';
import {
  BYTES_VALUE,
  HEADER_OVERHEAD_BYTES,
  type Header,
  type HeaderValue,
  ID_HEADER,
  MAX_TIME_MS,
  NO_ID,
  NO_TAG,
  PACKED_VALUE,
  STRING_VALUE,
  TAG_HEADER,
  VALUE_KIND_MASK,
} from './record.ts';
import { messageTooLarge, tooLong } from './record-check.ts';
import {
  decodeValue,
  readRecordBytes,
  readRecordHeaderList,
  readRecordId,
  readRecordKeyBytes,
  readRecordTag,
  readValueKind,
} from './record-reader.ts';
import { packValue } from './values.ts';
import { varintBytes, writeVarint } from './varint.ts';

export interface RecordFields {
  key?: string | Uint8Array;
  tag?: string;
  id?: string;
  /** A list of names and values may repeat a name. */
  headers?: Record<string, HeaderValue> | readonly Header[];
  /** The creation time in epoch milliseconds. It is the present time unless it is given. */
  createdAt?: number;
}

/** Up to this length, a loop over ASCII text costs less than a call into Node, and the length takes one byte. */
const SHORT_TEXT = 63;
/** The attributes, the creation time and the offset take this much in a batch's first record. */
const MIN_PREFIX_BYTES = 3;
/** This is the varint -1. */
const NULL_FIELD = 1;

/** Tags are few and repeat, and checking a name costs more than the rest of a record. */
const goodTags = new Set<string>();
const MAX_GOOD_TAGS = 1024;

/** Wraps a value's stored bytes, so that it is written to another record without being decoded. */
export class EncodedValue {
  /** This is the part of a record's attributes that says how to decode the bytes. */
  readonly kind: number;
  /** This is null for a tombstone. */
  readonly bytes: Buffer | null;

  constructor(kind: number, bytes: Buffer | null) {
    this.kind = kind;
    this.bytes = bytes;
  }

  static of(records: Buffer, position: number): EncodedValue {
    return new EncodedValue(readValueKind(records, position), readRecordBytes(records, position));
  }
}

/** A message with this value has none, and is read as null. The value `null` itself is stored as msgpack. */
export const TOMBSTONE = new EncodedValue(BYTES_VALUE, null);

/** With this test, V8 runs a for-in loop faster than one over `Object.keys`. */
const isOwn = Object.prototype.hasOwnProperty;
let spareDraft: RecordDraft | undefined;

/**
 * Holds a message that has been validated and measured, until it is written into a batch. It shares its bytes with the
 * caller.
 */
export class RecordDraft {
  /** Messages are routed and ordered by this text. */
  key: string | undefined;
  tag: string | undefined;
  id: string | undefined;
  createdAtMs: number | undefined;
  /** When a delayed message is due, in epoch milliseconds. */
  dueMs: number | undefined;
  attributes = 0;
  valueBytes = 0;
  /** The encoded size of the key, the value and the headers. */
  fieldsBytes = 0;
  /** The record's size as the first of a batch. Later in a batch, its offset and its time may take a few bytes more. */
  bytes = 0;
  #binaryKey: Uint8Array | undefined;
  #value: HeaderValue = null;
  /** Header names and values alternate in this list. */
  #headers: HeaderValue[] | undefined;
  #headerCount = 0;
  #hasFields = false;
  #isDetached = false;

  /** Throws if any part would lose data, or is over its limit. */
  constructor(value: unknown, fields?: RecordFields, maxValueBytes = MAX_MESSAGE_BYTES) {
    this.#fill(value, fields, maxValueBytes);
  }

  /**
   * Works like the constructor, but reuses a draft, which the caller must `giveBack`. New drafts would be a third of a
   * send's garbage.
   */
  static borrow(value: unknown, fields: RecordFields | undefined, maxValueBytes: number): RecordDraft {
    const draft = spareDraft;
    if (draft === undefined) return new RecordDraft(value, fields, maxValueBytes);
    // The spare is taken before it is filled, because a getter in the value, or a partition selector, may send a
    // message too.
    spareDraft = undefined;
    draft.#fill(value, fields, maxValueBytes);
    return draft;
  }

  /** Returns a draft that would write the record at `position` again. It shares the record's bytes. */
  static of(records: Buffer, position: number, createdAt: number): RecordDraft {
    return new RecordDraft(EncodedValue.of(records, position), {
      key: readRecordKeyBytes(records, position),
      tag: readRecordTag(records, position),
      id: readRecordId(records, position),
      headers: readRecordHeaderList(records, position),
      createdAt,
    });
  }

  get keyBytes(): Uint8Array | undefined {
    return this.#binaryKey ?? (this.key === undefined ? undefined : Buffer.from(this.key));
  }

  /** Returns the value as a consumer will get it. */
  get value(): unknown {
    const value = this.#value;
    const kind = this.attributes & VALUE_KIND_MASK;
    if (typeof value === 'string') return value.toWellFormed();
    return value === null || kind === BYTES_VALUE ? value : decodeValue(kind, value as Buffer);
  }

  /** Returns a borrowed draft for reuse. Afterwards it may be used only if it has been detached. */
  giveBack(): void {
    if (this.#isDetached) return;
    this.#value = null;
    if (this.#hasFields) {
      this.key = this.tag = this.id = this.createdAtMs = this.#binaryKey = this.#headers = undefined;
      this.#headerCount = 0;
      this.#hasFields = false;
    }
    spareDraft = this;
  }

  /** Copies the caller's bytes and keeps the draft from being reused, so that it can be written in a later turn. */
  detach(): void {
    this.#isDetached = true;
    this.createdAtMs ??= wallClockMs();
    this.#value = ownCopyOf(this.#value);
    this.#binaryKey &&= Buffer.from(this.#binaryKey);
    this.#headers = this.#headers?.map(ownCopyOf);
  }

  /** Writes the key, the value and the headers at `position`. */
  writeFields(records: Buffer, position: number): void {
    let at = position;
    if (this.key === undefined) records[at++] = NULL_FIELD;
    else at = writeField(records, at, this.#binaryKey ?? this.key);
    const value = this.#value;
    at = writeVarint(records, at, value === null ? -1 : this.valueBytes);
    if (typeof value === 'string') {
      if (value.length > SHORT_TEXT || !writeAscii(records, at, value)) records.write(value, at);
    } else if (value !== null) records.set(value, at);
    at += this.valueBytes;
    if (this.#headerCount === 0) records[at] = 0;
    else this.#writeHeaders(records, at);
  }

  #writeHeaders(records: Buffer, position: number): void {
    let at = writeVarint(records, position, this.#headerCount);
    if (this.tag !== undefined) at = writeField(records, writeField(records, at, TAG_HEADER), this.tag);
    if (this.id !== undefined) at = writeField(records, writeField(records, at, ID_HEADER), this.id);
    if (this.#headers !== undefined) for (const field of this.#headers) at = writeField(records, at, field);
  }

  #fill(value: unknown, fields: RecordFields | undefined, maxValueBytes: number): void {
    let kind = BYTES_VALUE;
    if (typeof value === 'string') {
      kind = STRING_VALUE;
      this.#value = value;
      this.valueBytes = Buffer.byteLength(value);
    } else if (isBytes(value)) {
      this.#value = value;
      this.valueBytes = value.length;
    } else {
      const isStored = value instanceof EncodedValue;
      kind = isStored ? value.kind : PACKED_VALUE;
      this.#value = isStored ? value.bytes : packValue(value, maxValueBytes);
      this.valueBytes = this.#value?.length ?? 0;
    }
    if (this.valueBytes > maxValueBytes) throw messageTooLarge(this.valueBytes, maxValueBytes);
    this.attributes = kind | NO_TAG | NO_ID;
    // A missing key takes one byte, and so does a count of no headers.
    this.fieldsBytes = lengthAndBytes(this.valueBytes) + 2;
    if (fields !== undefined) this.#addFields(fields);
    this.bytes = lengthAndBytes(MIN_PREFIX_BYTES + this.fieldsBytes);
  }

  #addFields({ key, tag, id, headers, createdAt }: RecordFields): void {
    this.#hasFields = true;
    if (key !== undefined) {
      if (typeof key !== 'string' && !isBytes(key)) throw wrongKind('The key', 'a string or bytes', key);
      this.fieldsBytes += measureField('key', key) - 1;
      if (typeof key !== 'string') this.#binaryKey = key;
      this.key = typeof key === 'string' ? key : distinctTextOf(Buffer.from(key));
    }
    if (tag !== undefined) {
      checkTag(tag);
      this.#addReserved(TAG_HEADER, NO_TAG, measureField('tag', tag));
      this.tag = tag;
    }
    if (id !== undefined) {
      if (typeof id !== 'string') throw wrongKind('The id', 'a string', id);
      this.#addReserved(ID_HEADER, NO_ID, measureField('id', id));
      this.id = id;
    }
    if (headers !== undefined) this.#addHeaders(headers);
    if (createdAt !== undefined) this.createdAtMs = checkTime(createdAt);
  }

  #addReserved(name: string, absence: number, bytes: number): void {
    this.attributes &= ~absence;
    this.fieldsBytes += lengthAndBytes(name.length) + bytes;
    this.#headerCount++;
  }

  #addHeaders(headers: unknown): void {
    const list = listHeaders(headers);
    let countedBytes = 0;
    for (let index = 0; index < list.length; index += 2) {
      const name = list[index] as string;
      const value = list[index + 1];
      if (typeof value !== 'string' && value !== null && !isBytes(value))
        throw wrongKind(`The header ${quote(name.slice(0, 100))}`, 'a string, bytes or null', value);
      const nameBytes = byteLength(name);
      const valueBytes = value === null ? 0 : byteLength(value);
      countedBytes += HEADER_OVERHEAD_BYTES + nameBytes + valueBytes;
      this.fieldsBytes += lengthAndBytes(nameBytes) + lengthAndBytes(valueBytes);
    }
    if (countedBytes > MAX_HEADERS_BYTES) throw tooLong('The headers are', countedBytes, MAX_HEADERS_BYTES);
    this.#headers = list as HeaderValue[];
    this.#headerCount += list.length >> 1;
    this.fieldsBytes += varintBytes(this.#headerCount) - 1;
  }
}

/** Returns a key as text. Bytes that are not UTF-8 are read as Latin-1, or most such keys would be the same text. */
export function distinctTextOf(key: Buffer): string {
  return key.toString(isUtf8(key) ? 'utf8' : 'latin1');
}

function checkTag(tag: string): void {
  if (goodTags.has(tag)) return;
  checkName('tag', tag);
  if (goodTags.size === MAX_GOOD_TAGS) goodTags.clear();
  goodTags.add(tag);
}

function checkTime(timeMs: number): number {
  if (Number.isInteger(timeMs) && timeMs >= 0 && timeMs <= MAX_TIME_MS) return timeMs;
  const given = typeof timeMs === 'number' ? timeMs : describeKind(timeMs);
  throw invalid(`The option createdAt must be a whole number of milliseconds since 1970, not ${given}.`);
}

/** Returns the headers' names and values in turn. Only the names have been checked. */
function listHeaders(headers: unknown): unknown[] {
  const list: unknown[] = [];
  if (isPlainObject(headers)) {
    for (const name in headers) if (isOwn.call(headers, name)) list.push(name, headers[name]);
    return list;
  }
  if (!Array.isArray(headers))
    throw wrongKind('The headers', 'a plain object or a list of [name, value] pairs', headers);
  for (const pair of headers) {
    if (!Array.isArray(pair) || pair.length !== 2 || typeof pair[0] !== 'string')
      throw invalid('Each header in a list must be a pair of a name, which is a string, and a value.');
    list.push(pair[0], pair[1]);
  }
  return list;
}

function measureField(what: string, field: string | Uint8Array): number {
  const bytes = byteLength(field);
  if (bytes > MAX_KEY_BYTES) throw tooLong(`The ${what} is`, bytes, MAX_KEY_BYTES);
  return lengthAndBytes(bytes);
}

function lengthAndBytes(bytes: number): number {
  return varintBytes(bytes) + bytes;
}

/** Half a surrogate pair is counted, and written, as U+FFFD. */
function byteLength(field: string | Uint8Array): number {
  return typeof field === 'string' ? Buffer.byteLength(field) : field.length;
}

/** Writes a length and its bytes, and returns the position after them. */
function writeField(records: Buffer, position: number, field: HeaderValue): number {
  if (typeof field !== 'string' || field.length > SHORT_TEXT || !writeAscii(records, position + 1, field))
    return writeAnyField(records, position, field);
  records[position] = field.length << 1;
  return position + 1 + field.length;
}

function writeAnyField(records: Buffer, position: number, field: HeaderValue): number {
  if (field === null) return writeVarint(records, position, -1);
  const bytes = byteLength(field);
  const start = writeVarint(records, position, bytes);
  if (typeof field === 'string') records.write(field, start);
  else records.set(field, start);
  return start + bytes;
}

/** Returns false, after writing only a part of it, if `text` is not ASCII. */
function writeAscii(records: Buffer, position: number, text: string): boolean {
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code >= 0x80) return false;
    records[position + index] = code;
  }
  return true;
}

function ownCopyOf(field: HeaderValue): HeaderValue {
  return field === null || typeof field === 'string' ? field : Buffer.from(field);
}

function wrongKind(subject: string, expected: string, given: unknown): MetaqError {
  return invalid(`${subject} must be ${expected}, not ${describeKind(given)}.`);
}

function invalid(message: string): MetaqError {
  return new MetaqError('INVALID_OPTION', message, { outcome: 'not-written' });
}
