import { KIB } from '@metaq/common/protocol';
import type { CacheAllocation, WriteCacheAllocator } from '../write-cache.ts';

/** These bytes belong at the given position of a segment. */
export interface PositionedBytes {
  readonly bytes: Buffer;
  readonly position: number;
}

/** An extent is a block of the write cache. Its first `length` bytes are batches, and the rest is free. */
interface Extent extends CacheAllocation {
  bytes: Buffer;
  position: number;
  length: number;
}

const MAX_SHARED_BYTES = 64 * KIB;
/** A larger batch gets an extent of its own, or much of a shared extent would stay empty. */
const SMALL_BATCH_BYTES = MAX_SHARED_BYTES / 8;

/**
 * Holds the batches that have not been written to one segment's file yet. Small batches share a block of memory, so
 * that neither the garbage collector nor a checkpoint has work to do for each batch.
 */
export class WriteBuffer {
  readonly #cache: WriteCacheAllocator;
  /** The extents are sorted by position. Only after a recovery can there be written bytes between two of them. */
  readonly #list: Extent[] = [];
  #bytes = 0;

  constructor(cache: WriteCacheAllocator) {
    this.#cache = cache;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** Adds a copy of a batch after all the others, and returns the copy. */
  append(source: Buffer, position: number): Buffer {
    const extent = this.#withRoom(position, source.length);
    const copy = extent.bytes.subarray(extent.length, extent.length + source.length);
    copy.set(source);
    extent.length += source.length;
    this.#bytes += source.length;
    return copy;
  }

  /** Adds a batch without copying it. Nobody may change the batch's memory afterwards. */
  adopt({ bytes, position }: PositionedBytes): void {
    this.#list.push({ bytes, slab: undefined, position, length: bytes.length });
    this.#bytes += bytes.length;
  }

  /** Returns the buffered bytes between two positions. Their memory is valid until `dropBelow` releases it. */
  within(start: number, end: number): PositionedBytes[] {
    const parts: PositionedBytes[] = [];
    for (let index = this.#firstEndingAfter(start); index < this.#list.length; index++) {
      const { bytes, position, length } = this.#list[index] as Extent;
      if (position >= end) break;
      const from = Math.max(0, start - position);
      parts.push({
        bytes: bytes.subarray(from, Math.min(length, end - position)),
        position: position + from,
      });
    }
    return parts;
  }

  dropBelow(end: number): void {
    for (const extent of this.#list.splice(0, this.#firstEndingAfter(end))) {
      this.#bytes -= extent.length;
      this.#cache.release(extent);
    }
    const first = this.#list[0];
    if (!first || first.position >= end) return;
    const dropped = end - first.position;
    first.bytes = first.bytes.subarray(dropped);
    first.position = end;
    first.length -= dropped;
    this.#bytes -= dropped;
  }

  #withRoom(position: number, bytes: number): Extent {
    const last = this.#list.at(-1);
    if (last && last.position + last.length === position && last.length + bytes <= last.bytes.length)
      return last;
    // Spare room is in proportion to the buffered bytes, so that thousands of quiet partitions do not fill the cache.
    const shared = bytes <= SMALL_BATCH_BYTES ? Math.min(this.#bytes >>> 2, MAX_SHARED_BYTES) : 0;
    const { bytes: memory, slab } = this.#cache.take(Math.max(bytes, shared));
    const extent = { bytes: memory, slab, position, length: 0 };
    this.#list.push(extent);
    return extent;
  }

  #firstEndingAfter(end: number): number {
    let low = 0;
    for (let high = this.#list.length; low < high; ) {
      const middle = (low + high) >>> 1;
      const { position, length } = this.#list[middle] as Extent;
      if (position + length > end) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
