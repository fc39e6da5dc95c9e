import { type BufferPool, MIB } from '@metaq/common/protocol';

const SLAB_BYTES = MIB;

/** The objects that describe one allocation take about this much of the heap. */
const OVERHEAD_BYTES = 256;

export interface Slab {
  readonly buffer: Buffer;
  usedBytes: number;
  holders: number;
}

export interface CacheAllocation {
  readonly bytes: Buffer;
  /** The slab is absent if the memory does not belong to the cache. */
  readonly slab: Slab | undefined;
}

/** Allocates the memory that holds batches from their append until they are in their segment's file. */
export class WriteCacheAllocator {
  readonly #pool: BufferPool;
  #current: Slab | undefined;
  #bytes = 0;

  constructor(pool: BufferPool) {
    this.#pool = pool;
  }

  /** Counts the memory in use. A slab counts in full until its last allocation is released. */
  get bytes(): number {
    return this.#bytes;
  }

  take(length: number): CacheAllocation {
    const slab = this.#slabFor(length);
    const bytes = slab.buffer.subarray(slab.usedBytes, slab.usedBytes + length);
    slab.usedBytes += length;
    slab.holders++;
    this.#bytes += OVERHEAD_BYTES;
    return { bytes, slab };
  }

  release({ slab }: CacheAllocation): void {
    if (!slab) return;
    this.#bytes -= OVERHEAD_BYTES;
    if (--slab.holders > 0) return;
    if (slab === this.#current) this.#current = undefined;
    this.#bytes -= slab.buffer.length;
    this.#pool.give(slab.buffer);
  }

  #slabFor(bytes: number): Slab {
    const current = this.#current;
    if (current && current.usedBytes + bytes <= current.buffer.length) return current;
    const isShared = bytes < SLAB_BYTES / 4;
    const slab = { buffer: this.#pool.take(isShared ? SLAB_BYTES : bytes), usedBytes: 0, holders: 0 };
    this.#bytes += slab.buffer.length;
    if (isShared) this.#current = slab;
    return slab;
  }
}
