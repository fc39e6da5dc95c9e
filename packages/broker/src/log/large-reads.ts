import { Mutex } from '@metaq/common/async';
import { MIB } from '@metaq/common/protocol';

/** Says whether there is memory for a batch that is larger than a read had planned for. */
export type Admit = (bytes: number) => boolean;

/** What a read rejects with when `Admit` has refused. It has kept no memory, and may be tried again. */
export class NotAdmitted extends Error {
  readonly bytes: number;

  constructor(bytes: number) {
    super(`There is no memory for a batch of ${bytes} bytes.`);
    this.bytes = bytes;
  }
}

const SMALL_BATCH_BYTES = 2 * MIB;

/** For reads that no budget counts. Any number run at once, but those that meet a large batch go one at a time. */
export class LargeReads {
  readonly #mutex = new Mutex();

  /** `work` may be run twice. It must finish with what it has read before it resolves. */
  async run<T>(work: (admit?: Admit) => Promise<T>): Promise<T> {
    try {
      return await work((bytes) => bytes <= SMALL_BATCH_BYTES);
    } catch (error) {
      if (!(error instanceof NotAdmitted)) throw error;
      return this.#mutex.run(work);
    }
  }
}
