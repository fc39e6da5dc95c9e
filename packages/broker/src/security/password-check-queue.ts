import { setTimeout as sleep } from 'node:timers/promises';
import { MetaqError } from '@metaq/common/protocol';

const MAX_PER_SOURCE = 8;
const MAX_SOURCES = 256;

/**
 * Runs password checks one at a time, since they share Node's few threads with the disk. Each source of logins has its
 * own queue, and the queues take turns, so a flood from one source delays another by only one check. After a failed
 * check, it pauses for as long as the check took.
 */
export class PasswordCheckQueue {
  /** The queues are kept in the order of their turns, and none is empty. */
  readonly #queues = new Map<string, (() => Promise<boolean>)[]>();
  #isWorking = false;

  /** Rejects at once if too many checks are waiting. */
  run(source: string, check: () => Promise<boolean>): Promise<boolean> {
    const waiting = this.#queues.get(source) ?? [];
    if (waiting.length === MAX_PER_SOURCE || (waiting.length === 0 && this.#queues.size === MAX_SOURCES))
      return Promise.reject(
        new MetaqError('TOO_MANY_LOGINS', 'Too many passwords are waiting to be checked.'),
      );
    return new Promise((resolve) => {
      waiting.push(() => {
        const outcome = check();
        resolve(outcome);
        return outcome.catch(() => false);
      });
      this.#queues.set(source, waiting);
      if (!this.#isWorking) void this.#work();
    });
  }

  async #work(): Promise<void> {
    this.#isWorking = true;
    for (const [source, waiting] of this.#queues) {
      const startMs = performance.now();
      if (!(await waiting[0]?.())) await sleep(performance.now() - startMs);
      waiting.shift();
      this.#queues.delete(source);
      if (waiting.length > 0) this.#queues.set(source, waiting);
    }
    this.#isWorking = false;
  }
}
