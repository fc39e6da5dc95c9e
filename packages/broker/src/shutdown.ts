import { Mutex } from '@metaq/common/async';
import { type Logger, messageOf } from '@metaq/common/protocol';

/** Holds the steps that stop what a broker has started. Each runs once, in reverse order, even if another fails. */
export class ShutdownSteps {
  /** The error of the first step that failed. */
  failure: unknown;
  readonly #logger: Logger;
  readonly #steps: (() => unknown)[] = [];
  readonly #mutex = new Mutex();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  add(...steps: (() => unknown)[]): void {
    this.#steps.push(...steps);
  }

  /** This never rejects. A second call waits for the first. */
  run(): Promise<void> {
    return this.#mutex.run(async () => {
      for (let step = this.#steps.pop(); step; step = this.#steps.pop()) {
        try {
          await step();
        } catch (err) {
          this.failure ??= err;
          this.#logger.error({ err }, `A part of the broker failed to stop. ${messageOf(err)}`);
        }
      }
    });
  }
}
