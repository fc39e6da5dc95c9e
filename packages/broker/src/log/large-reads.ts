import { Mutex } from '@metaq/common/async';
import { MIB } from '@metaq/common/protocol';

/** Returns whether there is memory for a batch that is larger than the read's limit. */
export type Admit = (bytes: number) => boolean;

/** A read rejects with this error when `Admit` has refused its batch. The read holds no memory, and may be retried. */
export class ReadNotAdmittedError extends Error {
  readonly bytes: number;

  constructor(bytes: number) {
    super(`There is no memory for a batch of ${bytes} bytes.`);
    this.bytes = bytes;
  }
}

const SMALL_BATCH_BYTES = 2 * MIB;

/** Bounds the memory of internal reads. Any number run at once, but those that meet a large batch run one at a time. */
export class LargeReadLimiter {
  readonly #mutex = new Mutex();

  /** `work` may be run twice. It must release the memory that it has read before it resolves. */
  async run<T>(work: (admit?: Admit) => Promise<T>): Promise<T> {
    try {
      return await work((bytes) => bytes <= SMALL_BATCH_BYTES);
    } catch (error) {
      if (!(error instanceof ReadNotAdmittedError)) throw error;
      return this.#mutex.run(work);
    }
  }
}
