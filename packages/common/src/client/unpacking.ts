import { type Batch, unpackBatch, unpackedBytes } from '../records/index.ts';

/**
 * Unpacks the batches of one fetch reply, for as long as there is room. A broker fills a reply by the stored
 * sizes, so the rest may be a thousand times as large: it is left to be fetched again.
 */
export class Unpacking {
  /** The memory that has been taken beside the reply's own. */
  bytes = 0;
  readonly #roomBytes: number;
  #storedBytes = 0;
  #addedBytes = 0;

  constructor(roomBytes: number) {
    this.#roomBytes = roomBytes;
  }

  /** The memory that each stored byte took, which is the best guess for the next reply. */
  get expansion(): number | undefined {
    return this.#storedBytes === 0 ? undefined : 1 + this.#addedBytes / this.#storedBytes;
  }

  /** The batch with readable records, or nothing if it has no room. The reply's first always has. */
  take(batch: Batch): Batch | undefined {
    const bytes = batch.codec === 'none' || batch.codec === undefined ? 0 : unpackedBytes(batch);
    this.#storedBytes += batch.bytes.length;
    this.#addedBytes += bytes;
    if (bytes > 0 && this.bytes > 0 && this.bytes + bytes > this.#roomBytes) return undefined;
    const unpacked = unpackBatch(batch);
    this.bytes += bytes;
    return unpacked;
  }
}
