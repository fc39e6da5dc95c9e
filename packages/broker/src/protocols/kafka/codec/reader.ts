import { MAX_PARTITIONS_PER_BROKER, MetaqError } from '@metaq/common/protocol';

/** An item of one byte becomes an object, and then part of a reply, so their number has a limit of its own. */
export const MAX_ITEMS = 8 * MAX_PARTITIONS_PER_BROKER;

/** Reads Kafka's primitive types from one frame. It owns the position, and throws `BAD_FRAME` at the frame's end. */
export class Reader {
  readonly #frame: Buffer;
  #position = 0;
  #itemsLeft: number;

  constructor(frame: Buffer, maxItems = MAX_ITEMS) {
    this.#frame = frame;
    this.#itemsLeft = maxItems;
  }

  get remainingBytes(): number {
    return this.#frame.length - this.#position;
  }

  int8(): number {
    return this.#frame.readInt8(this.skip(1));
  }

  int16(): number {
    return this.#frame.readInt16BE(this.skip(2));
  }

  int32(): number {
    return this.#frame.readInt32BE(this.skip(4));
  }

  int64(): number {
    return this.int32() * 2 ** 32 + (this.int32() >>> 0);
  }

  unsignedVarint(): number {
    let value = 0;
    for (let shift = 0; shift <= 28; shift += 7) {
      const byte = this.int8();
      value |= (byte & 0x7f) << shift;
      if (byte >= 0) return value >>> 0;
    }
    throw malformed('has a varint of more than five bytes');
  }

  text(length: number, encoding: BufferEncoding): string {
    return this.#frame.toString(encoding, this.skip(length), this.#position);
  }

  view(length: number): Buffer {
    return this.#frame.subarray(this.skip(length), this.#position);
  }

  /** Moves past `length` bytes, and returns the position at which they start. */
  skip(length: number): number {
    if (length > this.remainingBytes) throw malformed('ends in the middle of a field');
    this.#position += length;
    return this.#position - length;
  }

  /** Call this with the length of an array, before anything is allocated for it. */
  countItems(count: number): void {
    if (count > this.remainingBytes) throw malformed(`is too short for its list of ${count} items`);
    this.#itemsLeft -= count;
    if (this.#itemsLeft < 0) throw malformed(`lists more than ${MAX_ITEMS} items`);
  }
}

export function malformed(fault: string): MetaqError {
  return new MetaqError('BAD_FRAME', `A Kafka request ${fault}.`);
}
