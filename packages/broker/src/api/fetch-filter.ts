import { type BufferPool, KIB, MIB } from '@metaq/common/protocol';
import { type Batch, unpackBatchOffThread } from '@metaq/common/records';
import { type Admit, NotAdmitted } from '../log/large-reads.ts';
import type { ReadResult } from '../log/log-reader.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { HeaderFilter } from '../security/principal.ts';
import { excerptsOf } from './excerpts.ts';

/** The log is looked through this much at a time. */
export const FILTER_CHUNK_BYTES = 256 * KIB;
/** One fetch looks through about this much. Its reply then says how far it came, with messages or without. */
const MAX_SCANNED_BYTES = 8 * MIB;
const NOTHING = Buffer.alloc(0);

/** Reads logs for one fetch that names tags, or whose user may read only some of the messages. */
export class FetchFilter {
  readonly #tags: ReadonlySet<string | undefined> | undefined;
  readonly #pool: BufferPool;
  #scannedBytes = 0;

  constructor(tags: readonly string[] | undefined, pool: BufferPool) {
    this.#tags = tags && new Set(tags);
    this.#pool = pool;
  }

  get isSpent(): boolean {
    return this.#scannedBytes >= MAX_SCANNED_BYTES;
  }

  /** Like the log's own `read`, but `nextOffset` also passes over what does not match. */
  async read(
    log: PartitionLog,
    offset: number,
    maxBytes: number,
    isAllowed?: HeaderFilter,
    admit: Admit = () => true,
  ): Promise<Omit<ReadResult, 'batches'>> {
    let buffer: Buffer = NOTHING;
    let length = 0;
    let nextOffset = offset;
    /** False if there was no room. */
    const take = (batch: Batch, parts: Buffer[]): boolean => {
      const bytes = parts.reduce((sum, part) => sum + part.length, 0);
      if (length > 0 && length + bytes > maxBytes) return false;
      if (length === 0 && bytes > 0) buffer = this.#pool.take(Math.max(bytes, maxBytes));
      for (const part of parts) length += part.copy(buffer, length);
      nextOffset = batch.endOffset;
      return true;
    };

    try {
      for (let goesOn = true; goesOn && nextOffset < log.highWatermark && !this.isSpent; ) {
        const slice = await log.read(nextOffset, log.highWatermark, FILTER_CHUNK_BYTES, admit);
        // A reply has its gap before its batches, so after any batch the gap is left to the next fetch.
        if (slice.gap && length === 0) return slice;
        goesOn = slice.batches.length > 0;
        for (const batch of slice.batches) {
          const parts = this.#mayMatch(batch) ? await this.#partsOf(batch, nextOffset, isAllowed, admit) : [];
          this.#scannedBytes += batch.bytes.length;
          goesOn = take(batch, parts) && !this.isSpent;
          if (!goesOn) break;
        }
        this.#pool.give(slice.buffer);
      }
    } catch (error) {
      // What it has found or passed over is worth a reply, and the next fetch waits for the memory.
      if (!(error instanceof NotAdmitted) || nextOffset === offset) throw error;
    }
    return { bytes: buffer.subarray(0, length), buffer, nextOffset };
  }

  /** A seal is news too: readers of other partitions may be waiting for this one to pass it. */
  #mayMatch({ kind, extensions: { tags } }: Batch): boolean {
    const wanted = this.#tags;
    return !wanted || kind !== 'data' || tags === true || (tags?.some((tag) => wanted.has(tag)) ?? false);
  }

  async #partsOf(
    batch: Batch,
    offset: number,
    isAllowed: HeaderFilter | undefined,
    admit: Admit,
  ): Promise<Buffer[]> {
    if (batch.kind !== 'data') return [batch.bytes];
    const { unpacked = 0 } = batch.extensions;
    if (unpacked > FILTER_CHUNK_BYTES && !admit(unpacked)) throw new NotAdmitted(unpacked);
    this.#scannedBytes += unpacked;
    return excerptsOf(await unpackBatchOffThread(batch), offset, { tags: this.#tags, isAllowed });
  }
}
