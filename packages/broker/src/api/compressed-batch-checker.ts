import { setImmediate } from 'node:timers/promises';
import { Mutex } from '@metaq/common/async';
import { type Batch, unpackRecordsOffThread } from '@metaq/common/records';
import { type CheckedBatch, checkContent, checkIntact, checkWellFormed } from './batch-check.ts';

/** After checking batches for this long, the checker yields to the event loop. */
const SLICE_MS = 2;

interface ContentLimits {
  maxMessageBytes: number;
  maxUnpackedBytes: number;
}

/**
 * Decompresses batches to validate their records, and keeps nothing of them. It takes one batch at a time for the whole
 * broker, which bounds the memory and leaves the other threads of Node's pool to the disk.
 */
export class CompressedBatchChecker {
  readonly #queue = new Mutex();
  #workedMs = 0;

  /** Rejects with the reason to refuse the batch. */
  check(batch: Batch, limits: ContentLimits): Promise<CheckedBatch> {
    return this.#queue.run(() => this.#check(batch, limits));
  }

  async #check(batch: Batch, { maxMessageBytes, maxUnpackedBytes }: ContentLimits): Promise<CheckedBatch> {
    if (this.#workedMs >= SLICE_MS) {
      this.#workedMs = 0;
      await setImmediate();
    }
    const startMs = performance.now();
    try {
      checkIntact(batch);
      checkWellFormed(batch);
      const records = await unpackRecordsOffThread(batch, maxUnpackedBytes);
      return checkContent(batch, records, maxMessageBytes);
    } finally {
      this.#workedMs += performance.now() - startMs;
    }
  }
}
