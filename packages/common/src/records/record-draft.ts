import { Buffer, isUtf8 } from 'node:buffer';
import { wallClockMs } from '../async/index.ts';
import { MetaqError } from '../protocol/errors.ts';
import { MAX_KEY_BYTES, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import { checkName, quote } from '../protocol/names.ts';
import { describeKind, isBytes, isPlainObject } from '../protocol/value-kinds.ts';
import { byteLength, SHORT_TEXT, writeAscii, writeField } from './field-writer.ts';
import { HeaderEncoder } from './header-encoder.ts';
import {
  BYTES_VALUE,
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
  #headerEncoder: HeaderEncoder | undefined;
  /** The encoded headers, apart from the tag and the id. */
  #headers: Buffer | undefined;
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
    if (this.#headers !== undefined) records.set(this.#headers, at);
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
    this.#headerEncoder ??= new HeaderEncoder();
    this.#headers = encodeHeaders(this.#headerEncoder, headers);
    this.#headerCount += this.#headerEncoder.count;
    this.fieldsBytes += varintBytes(this.#headerCount) - 1 + this.#headers.length;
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

function encodeHeaders(encoder: HeaderEncoder, headers: unknown): Buffer {
  encoder.begin();
  if (isPlainObject(headers)) {
    for (const name in headers)
      if (isOwn.call(headers, name)) encoder.add(name, checkHeader(name, headers[name]));
    return encoder.finish();
  }
  if (!Array.isArray(headers))
    throw wrongKind('The headers', 'a plain object or a list of [name, value] pairs', headers);
  for (const pair of headers) {
    if (!Array.isArray(pair) || pair.length !== 2 || typeof pair[0] !== 'string')
      throw invalid('Each header in a list must be a pair of a name, which is a string, and a value.');
    encoder.add(pair[0], checkHeader(pair[0], pair[1]));
  }
  return encoder.finish();
}

function checkHeader(name: string, value: unknown): HeaderValue {
  if (typeof value === 'string' || value === null || isBytes(value)) return value;
  throw wrongKind(`The header ${quote(name.slice(0, 100))}`, 'a string, bytes or null', value);
}

function measureField(what: string, field: string | Uint8Array): number {
  const bytes = byteLength(field);
  if (bytes > MAX_KEY_BYTES) throw tooLong(`The ${what} is`, bytes, MAX_KEY_BYTES);
  return lengthAndBytes(bytes);
}

function lengthAndBytes(bytes: number): number {
  return varintBytes(bytes) + bytes;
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
