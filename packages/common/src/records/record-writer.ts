import { MetaqError } from '../protocol/errors.ts';
import { MAX_HEADERS_BYTES, MAX_KEY_BYTES, MAX_MESSAGE_BYTES } from '../protocol/limits.ts';
import { checkName, quote } from '../protocol/names.ts';
import { describeKind, isBytes, isPlainObject } from '../protocol/value-kinds.ts';
import {
  BYTES_VALUE,
  HAS_HEADERS,
  HAS_ID,
  HAS_KEY,
  HAS_TAG,
  PACKED_VALUE,
  RECORD_FIELDS,
  RECORD_FLAGS,
  RECORD_NUMBER,
  STRING_VALUE,
  VALUE_KIND_MASK,
} from './record.ts';
import { messageTooLarge } from './record-check.ts';
import { readRecordBytes, readRecordHeaders, readRecordText } from './record-reader.ts';
import { packValue, unpackValue } from './values.ts';

export interface RecordFields {
  key?: string;
  tag?: string;
  id?: string;
  headers?: Record<string, string>;
}

/** Up to this length, a loop over ASCII text costs less than a call into Node. */
const SHORT_TEXT = 48;

/** Tags are few and repeat, and checking a name costs more than the rest of a record. */
const goodTags = new Set<string>();
const MAX_GOOD_TAGS = 1024;

/** Wraps a value's stored bytes, so that it is written to another record without being decoded. */
export class EncodedValue {
  /** This is the part of a record's flags that says how to decode the bytes. */
  readonly kind: number;
  readonly bytes: Buffer;

  constructor(kind: number, bytes: Buffer) {
    this.kind = kind;
    this.bytes = bytes;
  }
}

let spareDraft: RecordDraft | undefined;

/**
 * Holds a message that has been validated and measured, until it is written into a batch. It shares the value's bytes
 * with the caller.
 */
export class RecordDraft {
  key: string | undefined;
  tag: string | undefined;
  id: string | undefined;
  valueBytes = 0;
  bytes = 0;
  #flags = 0;
  #value: Uint8Array | string = '';
  /** Header names and values alternate in this list. */
  #headers: string[] | undefined;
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

  /** Returns a borrowed draft for reuse. Afterwards it may be used only if it has been detached. */
  giveBack(): void {
    if (this.#isDetached) return;
    this.#value = '';
    if (this.#flags > PACKED_VALUE) this.key = this.tag = this.id = this.#headers = undefined;
    spareDraft = this;
  }

  #fill(value: unknown, fields: RecordFields | undefined, maxValueBytes: number): void {
    if (typeof value === 'string') {
      this.#flags = STRING_VALUE;
      this.#value = value;
      this.valueBytes = Buffer.byteLength(value);
    } else if (isBytes(value)) {
      this.#flags = BYTES_VALUE;
      this.#value = value;
      this.valueBytes = value.length;
    } else {
      const isStored = value instanceof EncodedValue;
      this.#flags = isStored ? value.kind : PACKED_VALUE;
      this.#value = isStored ? value.bytes : packValue(value, maxValueBytes);
      this.valueBytes = this.#value.length;
    }
    if (this.valueBytes > maxValueBytes) throw messageTooLarge(this.valueBytes, maxValueBytes);
    this.bytes = RECORD_FIELDS + this.valueBytes;
    if (fields === undefined) return;

    const { key, tag, id, headers } = fields;
    if (key !== undefined) {
      this.bytes += measureField('key', key);
      this.#flags |= HAS_KEY;
      this.key = key;
    }
    if (tag !== undefined) {
      checkTag(tag);
      this.bytes += measureField('tag', tag);
      this.#flags |= HAS_TAG;
      this.tag = tag;
    }
    if (id !== undefined) {
      this.bytes += measureField('id', id);
      this.#flags |= HAS_ID;
      this.id = id;
    }
    if (headers !== undefined) {
      this.#headers = [];
      this.bytes += 4 + listHeaders(headers, this.#headers);
      this.#flags |= HAS_HEADERS;
    }
  }

  /** Returns a draft that would write the record at `position` again. It shares the record's value. */
  static of(records: Buffer, position: number): RecordDraft {
    const flags = records[position + RECORD_FLAGS] as number;
    const bytes = readRecordBytes(records, position);
    const fields = {
      key: readRecordText(records, position, HAS_KEY),
      tag: readRecordText(records, position, HAS_TAG),
      id: readRecordText(records, position, HAS_ID),
      headers: flags & HAS_HEADERS ? readRecordHeaders(records, position) : undefined,
    };
    // The value is not decoded even if it is text, because a delayed message's due time follows it.
    const draft = new RecordDraft(bytes, fields, bytes.length);
    draft.#flags = flags;
    return draft;
  }

  /** Returns the value as a consumer will get it. */
  get value(): unknown {
    const kind = this.#flags & VALUE_KIND_MASK;
    if (kind === PACKED_VALUE) return unpackValue(this.#value as Buffer);
    return kind === STRING_VALUE ? this.#value.toString().toWellFormed() : this.#value;
  }

  /** Copies the value's bytes and keeps the draft from being reused, so that it can be written in a later turn. */
  detach(): void {
    this.#isDetached = true;
    if (typeof this.#value !== 'string') this.#value = Buffer.from(this.#value);
  }

  /** Writes the record at `position`. `number` is the message's number, counted from the batch's first. */
  write(records: Buffer, position: number, number: number): void {
    writeUInt32(records, position, this.bytes);
    records[position + RECORD_FLAGS] = this.#flags;
    writeUInt32(records, position + RECORD_NUMBER, number);
    let at = position + RECORD_FIELDS;
    if (this.#flags > PACKED_VALUE) at = this.#writeFields(records, at);
    if (typeof this.#value === 'string') writeText(records, at, this.#value);
    else records.set(this.#value, at);
  }

  #writeFields(records: Buffer, start: number): number {
    let at = start;
    if (this.key !== undefined) at = writeField(records, at, this.key);
    if (this.tag !== undefined) at = writeField(records, at, this.tag);
    if (this.id !== undefined) at = writeField(records, at, this.id);
    if (this.#headers === undefined) return at;
    let end = at + 4;
    for (const text of this.#headers) end = writeField(records, end, text);
    writeUInt32(records, at, end - at - 4);
    return end;
  }
}

function checkTag(tag: string): void {
  if (goodTags.has(tag)) return;
  checkName('tag', tag);
  if (goodTags.size === MAX_GOOD_TAGS) goodTags.clear();
  goodTags.add(tag);
}

function measureField(what: string, text: unknown): number {
  const bytes = utf8Length(text);
  if (bytes === undefined) throw notText(`The ${what}`, text);
  if (bytes > MAX_KEY_BYTES) throw tooLong(`The ${what} is`, bytes, MAX_KEY_BYTES);
  return 2 + bytes;
}

/** Appends the headers' names and values to `texts`, and returns their encoded size. */
function listHeaders(headers: unknown, texts: string[]): number {
  if (!isPlainObject(headers)) {
    throw invalid(`The headers must be a plain object of strings, not ${describeKind(headers)}.`);
  }
  let bytes = 0;
  for (const name of Object.keys(headers)) {
    const text = headers[name];
    const textBytes = utf8Length(text);
    if (textBytes === undefined) throw notText(`The header ${quote(name.slice(0, 100))}`, text);
    bytes += 4 + (utf8Length(name) as number) + textBytes;
    texts.push(name, text as string);
  }
  if (bytes > MAX_HEADERS_BYTES) throw tooLong('The headers are', bytes, MAX_HEADERS_BYTES);
  return bytes;
}

/** Returns `undefined` for anything but a string. Half a surrogate pair is counted, and written, as U+FFFD. */
function utf8Length(text: unknown): number | undefined {
  if (typeof text !== 'string') return undefined;
  if (text.length <= SHORT_TEXT) {
    let bits = 0;
    for (let index = 0; index < text.length; index++) bits |= text.charCodeAt(index);
    if (bits < 0x80) return text.length;
  }
  return Buffer.byteLength(text);
}

function writeField(records: Buffer, position: number, text: string): number {
  const bytes = writeText(records, position + 2, text);
  records[position] = bytes;
  records[position + 1] = bytes >>> 8;
  return position + 2 + bytes;
}

function writeText(records: Buffer, position: number, text: string): number {
  if (text.length > SHORT_TEXT) return records.write(text, position);
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code >= 0x80) return records.write(text, position);
    records[position + index] = code;
  }
  return text.length;
}

function writeUInt32(records: Buffer, position: number, value: number): void {
  records[position] = value;
  records[position + 1] = value >>> 8;
  records[position + 2] = value >>> 16;
  records[position + 3] = value >>> 24;
}

function notText(subject: string, text: unknown): MetaqError {
  return invalid(`${subject} must be a string, not ${describeKind(text)}.`);
}

function invalid(message: string): MetaqError {
  return new MetaqError('INVALID_OPTION', message, { outcome: 'not-written' });
}

function tooLong(subject: string, bytes: number, limit: number): MetaqError {
  const message = `${subject} ${bytes} bytes long, and the limit is ${limit}.`;
  return new MetaqError('LIMIT_EXCEEDED', message, { outcome: 'not-written' });
}
