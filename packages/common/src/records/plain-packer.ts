import { Buffer } from 'node:buffer';
import { KIB } from '../protocol/limits.ts';
import { DATE_EXTENSION } from '../protocol/msgpack-check.ts';
import { isPlainObject } from '../protocol/value-kinds.ts';
import { BufferView } from './buffer-view.ts';
import { SHORT_TEXT, writeUtf8 } from './field-writer.ts';
import { MAX_VALUE_DEPTH, PackedDate } from './value-check.ts';

const MIN_BUFFER_BYTES = 32 * KIB;
/** A date takes at most this much. A number takes less, and so does a marker with a length. */
const MAX_HEAD_BYTES = 10;

const FIX_MAP = 0x80;
const FIX_ARRAY = 0x90;
const FIX_STR = 0xa0;
const NIL = 0xc0;
const FALSE = 0xc2;
const TRUE = 0xc3;
const FLOAT_64 = 0xcb;
const FIX_EXT_4 = 0xd6;
const FIX_EXT_8 = 0xd7;
// The marker for the next wider form is one higher than each of these.
const UINT_8 = 0xcc;
const INT_8 = 0xd0;
const STR_8 = 0xd9;
const ARRAY_16 = 0xdc;
const MAP_16 = 0xde;

/** With this test, V8 runs a for-in loop faster than one over `Object.keys`. */
const isOwn = Object.prototype.hasOwnProperty;

/**
 * Checks a value and packs it as msgpack in one pass, if it is plain data already, as most values are. It gives up on a
 * value that `toPlainValue` would change or refuse, and so needs no errors of its own. It owns the buffer in which it
 * packs one value behind the other.
 */
export class PlainPacker {
  readonly #packLeaf: (leaf: unknown) => Buffer;
  #bytes = Buffer.alloc(0);
  #memory: ArrayBufferLike = this.#bytes.buffer;
  #view = new DataView(this.#memory);
  /** The value that is being packed takes up the bytes from `#start` to `#end`. */
  #start = 0;
  #end = 0;
  #maxBytes = 0;
  /** A getter in a value may send a message of its own. */
  #isPacking = false;

  /** `packLeaf` packs what is rare: bytes, bigints, `undefined`, and dates before 1970 or after 2106. */
  constructor(packLeaf: (leaf: unknown) => Buffer) {
    this.#packLeaf = packLeaf;
  }

  /** Returns undefined if the value is not plain data, or if its size is near or above `maxBytes`. */
  pack(value: unknown, maxBytes: number): Buffer | undefined {
    if (this.#isPacking || value === undefined) return undefined;
    this.#isPacking = true;
    this.#start = this.#end;
    this.#maxBytes = maxBytes;
    try {
      if (!this.#write(value, 0) || this.#end - this.#start > maxBytes) return undefined;
      return new BufferView(this.#memory, this.#start, this.#end - this.#start);
    } finally {
      this.#isPacking = false;
    }
  }

  /** This method and those that it calls return false to give up. */
  #write(value: unknown, depth: number): boolean {
    if (typeof value === 'string') return this.#writeText(value);
    if (!this.#reserve(MAX_HEAD_BYTES)) return false;
    if (typeof value === 'number') this.#writeNumber(value);
    else if (typeof value === 'boolean') this.#bytes[this.#end++] = value ? TRUE : FALSE;
    else if (value === null) this.#bytes[this.#end++] = NIL;
    else if (typeof value === 'object') return depth < MAX_VALUE_DEPTH && this.#writeObject(value, depth + 1);
    else return (value === undefined || typeof value === 'bigint') && this.#writeLeaf(value);
    return true;
  }

  #writeObject(object: object, depth: number): boolean {
    if (typeof (object as { toJSON?: unknown }).toJSON !== 'function') {
      if (Array.isArray(object)) return this.#writeItems(object, depth);
      if (isPlainObject(object)) return this.#writeProperties(object, depth);
    }
    if (object instanceof Uint8Array) return object.length <= this.#maxBytes && this.#writeLeaf(object);
    return object instanceof PackedDate && this.#writeDate(object);
  }

  #writeDate(date: Date): boolean {
    const timeMs = date.getTime();
    const seconds = Math.floor(timeMs / 1000);
    if (seconds >>> 0 !== seconds) return !Number.isNaN(timeMs) && this.#writeLeaf(date);
    const nanoseconds = (timeMs - seconds * 1000) * 1e6;
    let at = this.#end;
    this.#bytes[at++] = nanoseconds === 0 ? FIX_EXT_4 : FIX_EXT_8;
    this.#bytes[at++] = DATE_EXTENSION;
    // The nanoseconds take 30 bits, and the seconds 34.
    if (nanoseconds > 0) at = this.#bytes.writeUInt32BE(4 * nanoseconds, at);
    this.#end = this.#bytes.writeUInt32BE(seconds, at);
    return true;
  }

  #writeItems(items: unknown[], depth: number): boolean {
    const { length } = items;
    this.#writeCount(FIX_ARRAY, ARRAY_16, length);
    for (let index = 0; index < length; index++) {
      const item = items[index];
      if ((item === undefined && !(index in items)) || !this.#write(item, depth)) return false;
    }
    // With no holes, any further value is that of a named property.
    return Object.values(items).length === length;
  }

  #writeProperties(object: Record<string, unknown>, depth: number): boolean {
    let count = 0;
    for (const _ in object) count++;
    this.#writeCount(FIX_MAP, MAP_16, count);
    for (const name in object) {
      if (!isOwn.call(object, name) || name === '__proto__') return false;
      const start = this.#end - this.#start;
      if (!this.#writeText(name)) return false;
      const isShortAscii = this.#end - this.#start - start === 1 + name.length;
      if (!(isShortAscii || name.isWellFormed()) || !this.#write(object[name], depth)) return false;
      count--;
    }
    return count === 0 && Object.getOwnPropertySymbols(object).length === 0;
  }

  #writeText(text: string): boolean {
    if (text.length >= 32) return this.#writeAnyText(text);
    if (!this.#reserve(1 + 3 * text.length)) return false;
    const start = this.#end + 1;
    const bytes = writeUtf8(this.#bytes, start, text);
    if (bytes < 0 || bytes >= 32) return this.#writeAnyText(text);
    this.#bytes[start - 1] = FIX_STR | bytes;
    this.#end = start + bytes;
    return true;
  }

  #writeAnyText(text: string): boolean {
    const bytes = Buffer.byteLength(text);
    if (!this.#reserve(MAX_HEAD_BYTES + bytes)) return false;
    if (bytes < 32) this.#bytes[this.#end++] = FIX_STR | bytes;
    else this.#writeInteger(STR_8, bytes, bytes);
    if (bytes > SHORT_TEXT || writeUtf8(this.#bytes, this.#end, text) < 0) this.#bytes.write(text, this.#end);
    this.#end += bytes;
    return true;
  }

  #writeCount(fixMarker: number, marker16: number, count: number): void {
    if (count < 16) this.#bytes[this.#end++] = fixMarker | count;
    else this.#writeInteger(marker16 - 1, count, Math.max(count, 0x100));
  }

  #writeNumber(number: number): void {
    const isInteger = number < 0 ? number >> 0 === number : number >>> 0 === number && !Object.is(number, -0);
    if (!isInteger) {
      this.#bytes[this.#end] = FLOAT_64;
      this.#view.setFloat64(this.#end + 1, number);
      this.#end += 9;
    } else if (number >= -32 && number < 128) this.#bytes[this.#end++] = number;
    else if (number > 0) this.#writeInteger(UINT_8, number, number);
    else this.#writeInteger(INT_8, number, 2 * ~number);
  }

  /** Writes `integer` behind its marker, in the fewest of 8, 16 or 32 bits that would hold `magnitude`. */
  #writeInteger(marker8: number, integer: number, magnitude: number): void {
    const order = magnitude < 0x100 ? 0 : magnitude < 0x1_0000 ? 1 : 2;
    this.#bytes[this.#end] = marker8 + order;
    this.#view.setInt32(this.#end + 1, integer << (32 - (8 << order)));
    this.#end += 1 + (1 << order);
  }

  #writeLeaf(leaf: unknown): boolean {
    const packed = this.#packLeaf(leaf);
    if (!this.#reserve(packed.length)) return false;
    this.#bytes.set(packed, this.#end);
    this.#end += packed.length;
    return true;
  }

  #reserve(bytes: number): boolean {
    return this.#end + bytes <= this.#bytes.length || this.#moveToNewBuffer(bytes);
  }

  /** Checking the size here ends the walk soon enough if a few shared objects expand to a huge value. */
  #moveToNewBuffer(spareBytes: number): boolean {
    const neededBytes = this.#end - this.#start + spareBytes;
    if (neededBytes > this.#maxBytes) return false;
    const bytes = Buffer.allocUnsafeSlow(
      Math.max(MIN_BUFFER_BYTES, Math.min(2 * neededBytes, this.#maxBytes)),
    );
    this.#end = this.#bytes.copy(bytes, 0, this.#start, this.#end);
    this.#start = 0;
    this.#bytes = bytes;
    this.#memory = bytes.buffer;
    this.#view = new DataView(bytes.buffer);
    return true;
  }
}
