import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@metaq/common/protocol';
import { isDiskFull } from './disk.ts';

const RETRY_MS = 200;

/** Retries writes that found the disk full until they succeed, and tracks whether any write is waiting for space. */
export class FullDiskRetry {
  readonly #logger: Logger;
  readonly #onFull: () => void;
  readonly #makeRoom: () => Promise<boolean>;
  #waiting = 0;
  #hasGivenUp = false;

  constructor(logger: Logger, onFull: () => void, makeRoom: () => Promise<boolean>) {
    this.#makeRoom = makeRoom;
    this.#logger = logger;
    this.#onFull = onFull;
  }

  get isFull(): boolean {
    return this.#waiting > 0;
  }

  /** Resolves when `write` has succeeded. It may be called many times, and must be safe to repeat. */
  async run(write: () => Promise<void>): Promise<void> {
    let isWaiting = false;
    try {
      for (;;) {
        try {
          return await write();
        } catch (error) {
          if (isDiskFull(error) && (await this.#makeRoom())) continue;
          if (!isDiskFull(error) || this.#hasGivenUp) throw error;
          if (!isWaiting) this.#enter(error);
          isWaiting = true;
          await sleep(RETRY_MS);
        }
      }
    } finally {
      if (isWaiting && --this.#waiting === 0 && !this.#hasGivenUp)
        this.#logger.info({}, 'The disk has space again');
    }
  }

  /** Stops the retries, so that from now on a write to a full disk fails. */
  giveUp(): void {
    this.#hasGivenUp = true;
  }

  #enter(err: unknown): void {
    if (++this.#waiting > 1) return;
    this.#logger.error({ err }, 'The disk is full. Messages are refused until it has space');
    this.#onFull();
  }
}
