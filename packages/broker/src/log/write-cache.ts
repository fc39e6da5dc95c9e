import { type BufferPool, MIB } from '@metaq/common/protocol';

const SLAB_BYTES = MIB;

/** What keeping track of one extent costs on the heap. */
const ENTRY_BYTES = 256;

export interface Slab {
  readonly buffer: Buffer;
  usedBytes: number;
  holders: number;
}

export interface Cached {
  readonly bytes: Buffer;
  /** Absent when the memory is not the cache's to reuse. */
  readonly slab: Slab | undefined;
}

/** Holds batches from their append until they are in their segment's file. */
export class WriteCache {
  readonly #pool: BufferPool;
  #current: Slab | undefined;
  #bytes = 0;

  constructor(pool: BufferPool) {
    this.#pool = pool;
  }

  /** The memory in use. A slab counts in full until its last extent is released. */
  get bytes(): number {
    return this.#bytes;
  }

  take(length: number): Cached {
    const slab = this.#slabFor(length);
    const bytes = slab.buffer.subarray(slab.usedBytes, slab.usedBytes + length);
    slab.usedBytes += length;
    slab.holders++;
    this.#bytes += ENTRY_BYTES;
    return { bytes, slab };
  }

  release({ slab }: Cached): void {
    if (!slab) return;
    this.#bytes -= ENTRY_BYTES;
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
