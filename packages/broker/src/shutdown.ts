import { Mutex } from '@metaq/common/async';
import { type Logger, messageOf } from '@metaq/common/protocol';

/** The steps that stop what a broker has started. Each runs once, the latest first, whatever the others do. */
export class Shutdown {
  /** What the first step that failed threw. */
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

  /** Never rejects. A second call waits for the first. */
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
