import { clearTimeout, setTimeout } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import { backoffMs, hasCode, type Logger, messageOf } from '@metaq/common/protocol';

const FIRST_RETRY_MS = 20;
const MAX_RETRY_MS = 2000;

/** Runs a pass of some work whenever it is woken, one at a time, and again by itself after one that failed. */
export class Loop {
  readonly #pass: () => Promise<void>;
  readonly #logger: Logger;
  /** The pass that has not begun yet, and the last one in line. */
  #next: Promise<void> | undefined;
  #last: Promise<void> = Promise.resolve();
  #retry: NodeJS.Timeout | undefined;
  #failures = 0;
  #failure: string | undefined;
  #isStopped = false;

  constructor(pass: () => Promise<void>, logger: Logger) {
    this.#pass = pass;
    this.#logger = logger;
  }

  /** Resolves after a pass that began after this call, however that went. */
  wake(): Promise<void> {
    if (!this.#next) {
      this.#next = this.#last.then(() => this.#run());
      this.#last = this.#next;
    }
    return this.#next;
  }

  problems(): HealthProblem[] {
    return this.#failure === undefined ? [] : [{ reason: this.#failure }];
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#retry);
  }

  async #run(): Promise<void> {
    this.#next = undefined;
    clearTimeout(this.#retry);
    if (this.#isStopped) return;
    try {
      await this.#pass();
      this.#failures = 0;
      this.#failure = undefined;
    } catch (error) {
      if (this.#isStopped) return;
      this.#retry = setTimeout(() => this.wake(), backoffMs(++this.#failures, FIRST_RETRY_MS, MAX_RETRY_MS));
      // The registry reports its own outages.
      if (hasCode(error, 'ZOOKEEPER_UNAVAILABLE') || messageOf(error) === this.#failure) return;
      this.#failure = messageOf(error);
      this.#logger.error({ err: error }, this.#failure);
    }
  }
}
