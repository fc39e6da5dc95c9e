import { type Batch, unpackBatch, unpackedBytes } from '../records/index.ts';

/**
 * Decompresses the batches of one fetch reply within a memory limit. A broker fills a reply by stored sizes, so its
 * batches may be a thousand times as large once decompressed. Those that do not fit are fetched again later.
 */
export class ReplyDecompressor {
  /** Counts the memory that the decompressed batches take beside the reply's own. */
  bytes = 0;
  readonly #roomBytes: number;
  #storedBytes = 0;
  #addedBytes = 0;

  constructor(roomBytes: number) {
    this.#roomBytes = roomBytes;
  }

  /** This is the ratio of memory taken to stored bytes, which is the best estimate for the next reply. */
  get expansion(): number | undefined {
    return this.#storedBytes === 0 ? undefined : 1 + this.#addedBytes / this.#storedBytes;
  }

  /** Returns the batch with its records decompressed, or `undefined` if they do not fit. The first batch always fits. */
  take(batch: Batch): Batch | undefined {
    // A batch of version 1 is copied into version 2, even if it is not compressed.
    const isCopied = batch.codec !== undefined && (batch.codec !== 'none' || batch.version === 1);
    const bytes = isCopied ? unpackedBytes(batch) : 0;
    this.#storedBytes += batch.bytes.length;
    this.#addedBytes += bytes;
    if (bytes > 0 && this.bytes > 0 && this.bytes + bytes > this.#roomBytes) return undefined;
    const unpacked = unpackBatch(batch);
    this.bytes += bytes;
    return unpacked;
  }
}
