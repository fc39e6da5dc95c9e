import { type BufferPool, hasCode, KIB, MIB } from '@metaq/common/protocol';
import { Batch, readableBatch, toVersion1, unpackRecordsOffThread } from '@metaq/common/records';
import { type Admit, ReadNotAdmittedError } from '../log/large-reads.ts';
import type { PartitionLog, ReadResult } from '../log/partition-log.ts';
import type { HeaderFilter } from '../security/principal.ts';
import { excerptsOf } from './excerpts.ts';

/** A filtered fetch reads this much of the log at a time. */
export const FILTER_CHUNK_BYTES = 256 * KIB;
/** One fetch scans about this much. Its reply then says how far it came, even if no message matched. */
const MAX_SCANNED_BYTES = 8 * MIB;
const NOTHING = Buffer.alloc(0);

/** Reads logs for one fetch that names tags, whose user may read only some of the messages, or that comes from 0.1.0. */
export class FilteredLogReader {
  readonly #tags: ReadonlySet<string | undefined> | undefined;
  readonly #pool: BufferPool;
  readonly #needsVersion1: boolean;
  #scannedBytes = 0;

  constructor(tags: readonly string[] | undefined, pool: BufferPool, needsVersion1 = false) {
    this.#tags = tags && new Set(tags);
    this.#pool = pool;
    this.#needsVersion1 = needsVersion1;
  }

  get isAtScanLimit(): boolean {
    return this.#scannedBytes >= MAX_SCANNED_BYTES;
  }

  /** This works like the log's own `read`, but `nextOffset` also skips the messages that do not match. */
  async read(
    log: PartitionLog,
    offset: number,
    maxBytes: number,
    admit: Admit,
    isAllowed: HeaderFilter | undefined,
  ): Promise<Omit<ReadResult, 'batches'>> {
    let buffer: Buffer = NOTHING;
    let length = 0;
    let nextOffset = offset;
    /** Copies the parts into the reply, and returns false if there was no room for them. */
    const take = (batch: Batch, parts: Buffer[]): boolean => {
      const bytes = parts.reduce((sum, part) => sum + part.length, 0);
      if (length > 0 && length + bytes > maxBytes) return false;
      if (length === 0 && bytes > 0) buffer = this.#pool.take(Math.max(bytes, maxBytes));
      for (const part of parts) length += part.copy(buffer, length);
      nextOffset = batch.endOffset;
      return true;
    };

    try {
      for (let goesOn = true; goesOn && nextOffset < log.highWatermark && !this.isAtScanLimit; ) {
        const slice = await log.read(nextOffset, log.highWatermark, FILTER_CHUNK_BYTES, admit);
        // A reply has its gap before its batches, so after any batch the gap is left to the next fetch.
        if (slice.gap && length === 0) return slice;
        goesOn = slice.batches.length > 0;
        for (const batch of slice.batches) {
          const parts = this.#mayMatch(batch) ? await this.#partsOf(batch, nextOffset, isAllowed, admit) : [];
          this.#scannedBytes += batch.bytes.length;
          goesOn = take(batch, parts) && !this.isAtScanLimit;
          if (!goesOn) break;
        }
        this.#pool.give(slice.buffer);
      }
    } catch (error) {
      // What has been found or skipped so far is worth a reply, and the next fetch meets the same obstacle first.
      const isObstacle = error instanceof ReadNotAdmittedError || hasCode(error, 'UNSUPPORTED_VERSION');
      if (!isObstacle || nextOffset === offset) throw error;
    }
    return { bytes: buffer.subarray(0, length), buffer, nextOffset };
  }

  /** A batch without messages, such as a seal, always matches. Readers of other partitions may be waiting for it. */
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
    const isFiltered = this.#tags !== undefined || isAllowed !== undefined;
    const isTooNew = this.#needsVersion1 && batch.version > 1;
    if (batch.kind !== 'data' || !(isFiltered || isTooNew)) return [batch.bytes];
    const { unpacked = 0 } = batch.extensions;
    if (unpacked > FILTER_CHUNK_BYTES && !admit(unpacked)) throw new ReadNotAdmittedError(unpacked);
    this.#scannedBytes += unpacked;
    const records = await unpackRecordsOffThread(batch);
    const parts = isFiltered
      ? excerptsOf(batch, records, offset, { tags: this.#tags, isAllowed })
      : [batch.bytes];
    if (!isTooNew) return parts;
    return parts
      .map((bytes) => (bytes === batch.bytes ? readableBatch(batch, records) : new Batch(bytes)))
      .flatMap((part) => toVersion1(part, 'This client').map(({ bytes }) => bytes));
  }
}
