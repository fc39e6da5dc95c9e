import { KIB } from '@metaq/common/protocol';

const FIRST_CHUNK_BYTES = 256;
const MAX_CHUNK_BYTES = 64 * KIB;
/** Below this, copying a part costs less than handing it to the socket by itself. */
const COPIED_PART_BYTES = 4 * KIB;
/** This is the largest double that fits in an int64. */
const MAX_INT64 = 2 ** 63 - 1024;

/** Writes Kafka's primitive types into a list of buffers. Large byte strings join the list without being copied. */
export class Writer {
  readonly #parts: Buffer[] = [];
  #chunk = Buffer.allocUnsafe(FIRST_CHUNK_BYTES);
  /** The bytes of the chunk from `#start` to `#position` are not in `#parts` yet. */
  #start = 0;
  #position = 0;

  int8(value: number): void {
    this.#makeRoom(1);
    this.#chunk[this.#position++] = value;
  }

  int16(value: number): void {
    this.#makeRoom(2);
    this.#position = this.#chunk.writeUInt16BE(value & 0xffff, this.#position);
  }

  int32(value: number): void {
    this.#makeRoom(4);
    this.#position = this.#chunk.writeInt32BE(value | 0, this.#position);
  }

  /** Java's `Long.MAX_VALUE` is read as 2^63, so that is written as `Long.MAX_VALUE` again. */
  int64(value: number): void {
    this.int32(value > MAX_INT64 ? 0x7fffffff : Math.floor(value / 2 ** 32));
    this.int32(value > MAX_INT64 ? -1 : value);
  }

  unsignedVarint(value: number): void {
    let rest = value;
    for (; rest > 0x7f; rest >>>= 7) this.int8(rest | 0x80);
    this.int8(rest);
  }

  /** `length` is the number of bytes that the text encodes to. */
  text(text: string, length: number, encoding: BufferEncoding): void {
    this.#makeRoom(length);
    const written = this.#chunk.write(text, this.#position, length, encoding);
    // The chunk is not cleared, so text that was cut inside a character must not leave old bytes behind it.
    if (written < length) this.#chunk.fill('.', this.#position + written, this.#position + length);
    this.#position += length;
  }

  bytes(bytes: Uint8Array): void {
    if (bytes.length > COPIED_PART_BYTES) {
      this.#flush();
      this.#parts.push(bytes as Buffer);
      return;
    }
    this.#makeRoom(bytes.length);
    this.#chunk.set(bytes, this.#position);
    this.#position += bytes.length;
  }

  finish(): Buffer[] {
    this.#flush();
    return this.#parts;
  }

  #makeRoom(length: number): void {
    if (this.#position + length <= this.#chunk.length) return;
    this.#flush();
    this.#chunk = Buffer.allocUnsafe(Math.max(length, Math.min(4 * this.#chunk.length, MAX_CHUNK_BYTES)));
    this.#start = 0;
    this.#position = 0;
  }

  #flush(): void {
    if (this.#position > this.#start) this.#parts.push(this.#chunk.subarray(this.#start, this.#position));
    this.#start = this.#position;
  }
}

export function byteLengthOf(parts: readonly Uint8Array[]): number {
  let length = 0;
  for (const part of parts) length += part.length;
  return length;
}
