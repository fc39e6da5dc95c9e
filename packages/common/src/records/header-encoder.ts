import { Buffer } from 'node:buffer';
import { MAX_HEADERS_BYTES } from '../protocol/limits.ts';
import { byteLength, writeField } from './field-writer.ts';
import { HEADER_OVERHEAD_BYTES, type HeaderValue } from './record.ts';
import { tooLong } from './record-check.ts';
import { varintBytes } from './varint.ts';

interface EncodedField {
  /** This is undefined for bytes, which their owner may have changed since. */
  text: string | null | undefined;
  start: number;
  end: number;
  /** The size without the length before it. */
  bytes: number;
}

const NOTHING = Buffer.alloc(0);

/**
 * Encodes the headers of one message after another, and owns the bytes of the latest. Most messages repeat the names and
 * many values of the previous one, so a text that is in its place already is neither measured nor written again.
 */
export class HeaderEncoder {
  readonly #fields: EncodedField[] = [];
  #buffer = NOTHING;
  #encoded = NOTHING;
  /** So many fields of the previous message are in the buffer. */
  #keptFields = 0;
  #fieldCount = 0;
  #end = 0;
  /** The size that the limit on headers applies to. */
  #countedBytes = 0;

  get count(): number {
    return this.#fieldCount >> 1;
  }

  begin(): void {
    this.#keptFields = this.#countedBytes > MAX_HEADERS_BYTES ? 0 : this.#fieldCount;
    this.#fieldCount = this.#end = this.#countedBytes = 0;
  }

  add(name: string, value: HeaderValue): void {
    this.#countedBytes += HEADER_OVERHEAD_BYTES;
    this.#addField(name);
    this.#addField(value);
  }

  /** Returns the headers without their count, or throws if they are over the limit. They are valid until `begin`. */
  finish(): Buffer {
    if (this.#countedBytes > MAX_HEADERS_BYTES)
      throw tooLong('The headers are', this.#countedBytes, MAX_HEADERS_BYTES);
    if (this.#encoded.length !== this.#end) this.#encoded = this.#buffer.subarray(0, this.#end);
    return this.#encoded;
  }

  #addField(field: HeaderValue): void {
    const index = this.#fieldCount++;
    const kept = index < this.#keptFields ? this.#fields[index] : undefined;
    if (kept === undefined || kept.text !== field || kept.start !== this.#end)
      return void this.#write(index, field);
    this.#countedBytes += kept.bytes;
    this.#end = kept.end;
  }

  #write(index: number, field: HeaderValue): void {
    const bytes = field === null ? 0 : byteLength(field);
    this.#countedBytes += bytes;
    // Past the limit, the headers are only measured for the error.
    if (this.#countedBytes > MAX_HEADERS_BYTES) return;
    const start = this.#end;
    const end = start + varintBytes(bytes) + bytes;
    if (end > this.#buffer.length) this.#grow(end);
    this.#end = writeField(this.#buffer, start, field);
    this.#fields[index] = {
      text: typeof field === 'string' || field === null ? field : undefined,
      start,
      end,
      bytes,
    };
  }

  #grow(neededBytes: number): void {
    const larger = Buffer.allocUnsafe(2 * neededBytes + 64);
    larger.set(this.#buffer);
    this.#buffer = larger;
    this.#encoded = NOTHING;
  }
}
