import { CoalescedTask, clearTimeout, setTimeout } from '@metaq/common/async';
import type { HealthProblem } from '@metaq/common/client';
import { backoffMs, hasCode, type Logger, messageOf } from '@metaq/common/protocol';

const FIRST_RETRY_MS = 20;
const MAX_RETRY_MS = 2000;

/** Runs background work on request, one run at a time. It logs a run that fails, and runs again after a backoff. */
export class RetryingTask {
  readonly #work: () => Promise<void>;
  readonly #logger: Logger;
  readonly #task = new CoalescedTask(() => this.#attempt());
  #retry: NodeJS.Timeout | undefined;
  #failures = 0;
  #failure: string | undefined;
  #isStopped = false;

  constructor(work: () => Promise<void>, logger: Logger) {
    this.#work = work;
    this.#logger = logger;
  }

  /** Resolves after a run that began after this call, whether that succeeded or not. */
  run(): Promise<void> {
    return this.#task.run();
  }

  problems(): HealthProblem[] {
    return this.#failure === undefined ? [] : [{ reason: this.#failure }];
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#retry);
  }

  async #attempt(): Promise<void> {
    clearTimeout(this.#retry);
    if (this.#isStopped) return;
    try {
      await this.#work();
      this.#failures = 0;
      this.#failure = undefined;
    } catch (error) {
      if (this.#isStopped) return;
      this.#retry = setTimeout(() => this.run(), backoffMs(++this.#failures, FIRST_RETRY_MS, MAX_RETRY_MS));
      // The ZooKeeper client reports its own outages.
      if (hasCode(error, 'ZOOKEEPER_UNAVAILABLE') || messageOf(error) === this.#failure) return;
      this.#failure = messageOf(error);
      this.#logger.error({ err: error }, this.#failure);
    }
  }
}
