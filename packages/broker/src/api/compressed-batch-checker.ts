import { setImmediate } from 'node:timers/promises';
import { Mutex } from '@metaq/common/async';
import { FULL_BATCH_BYTES, KIB } from '@metaq/common/protocol';
import {
  type Batch,
  checkRecords,
  unpackBatch,
  unpackBatchOffThread,
  unpackedBytes,
} from '@metaq/common/records';
import { checkIntact, checkWellFormed } from './batch-check.ts';

/** Up to this size, decompressing a batch costs less than handing it to a thread. */
const SMALL_BATCH_BYTES = 32 * KIB;
/** After checking small batches for this long, the checker yields to the event loop. */
const SLICE_MS = 2;

/**
 * Decompresses batches to validate their records, and keeps nothing of them. It takes one batch at a time for the whole
 * broker, which bounds the memory and leaves the other threads of Node's pool to the disk.
 */
export class CompressedBatchChecker {
  readonly #queue = new Mutex();
  #workedMs = 0;

  /** Rejects with the reason to refuse the batch. */
  check(batch: Batch, maxMessageBytes: number): Promise<void> {
    return this.#queue.run(() => this.#check(batch, maxMessageBytes));
  }

  async #check(batch: Batch, maxMessageBytes: number): Promise<void> {
    if (this.#workedMs >= SLICE_MS) {
      this.#workedMs = 0;
      await setImmediate();
    }
    const check = ({ records }: Batch): void => checkRecords(records, batch.recordCount, maxMessageBytes);
    const startMs = performance.now();
    try {
      checkIntact(batch);
      checkWellFormed(batch, maxMessageBytes);
      const bytes = unpackedBytes(batch, maxMessageBytes + FULL_BATCH_BYTES);
      return bytes > SMALL_BATCH_BYTES ? unpackBatchOffThread(batch).then(check) : check(unpackBatch(batch));
    } finally {
      this.#workedMs += performance.now() - startMs;
    }
  }
}
