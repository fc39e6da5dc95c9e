import { setImmediate } from 'node:timers/promises';
import { Mutex } from '@metaq/common/async';
import { FULL_BATCH_BYTES } from '@metaq/common/protocol';
import { type Batch, unpackRecordsOffThread } from '@metaq/common/records';
import { type CheckedBatch, checkContent, checkIntact, checkWellFormed } from './batch-check.ts';

/** After checking batches for this long, the checker yields to the event loop. */
const SLICE_MS = 2;

/**
 * Decompresses batches to validate their records, and keeps nothing of them. It takes one batch at a time for the whole
 * broker, which bounds the memory and leaves the other threads of Node's pool to the disk.
 */
export class CompressedBatchChecker {
  readonly #queue = new Mutex();
  #workedMs = 0;

  /** Rejects with the reason to refuse the batch. */
  check(batch: Batch, maxMessageBytes: number): Promise<CheckedBatch> {
    return this.#queue.run(() => this.#check(batch, maxMessageBytes));
  }

  async #check(batch: Batch, maxMessageBytes: number): Promise<CheckedBatch> {
    if (this.#workedMs >= SLICE_MS) {
      this.#workedMs = 0;
      await setImmediate();
    }
    const startMs = performance.now();
    try {
      checkIntact(batch);
      checkWellFormed(batch);
      const records = await unpackRecordsOffThread(batch, maxMessageBytes + FULL_BATCH_BYTES);
      return checkContent(batch, records, maxMessageBytes);
    } finally {
      this.#workedMs += performance.now() - startMs;
    }
  }
}
