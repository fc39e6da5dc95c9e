import { setTimeout as sleep } from 'node:timers/promises';
import { MetaqError } from '@metaq/common/protocol';

const MAX_IN_LANE = 8;
const MAX_LANES = 256;

/**
 * Runs password checks one at a time, since they share Node's few threads with the disk. Lanes take turns, so a
 * crowd in one lane delays another by one check. After a failed check it rests for as long again.
 */
export class CheckQueue {
  /** In the order of their turns. None is empty. */
  readonly #lanes = new Map<string, (() => Promise<boolean>)[]>();
  #isWorking = false;

  /** It rejects at once if too many wait. */
  run(lane: string, check: () => Promise<boolean>): Promise<boolean> {
    const waiting = this.#lanes.get(lane) ?? [];
    if (waiting.length === MAX_IN_LANE || (waiting.length === 0 && this.#lanes.size === MAX_LANES))
      return Promise.reject(
        new MetaqError('TOO_MANY_LOGINS', 'Too many passwords are waiting to be checked.'),
      );
    return new Promise((resolve) => {
      waiting.push(() => {
        const outcome = check();
        resolve(outcome);
        return outcome.catch(() => false);
      });
      this.#lanes.set(lane, waiting);
      if (!this.#isWorking) void this.#work();
    });
  }

  async #work(): Promise<void> {
    this.#isWorking = true;
    for (const [lane, waiting] of this.#lanes) {
      const startMs = performance.now();
      if (!(await waiting[0]?.())) await sleep(performance.now() - startMs);
      waiting.shift();
      this.#lanes.delete(lane);
      if (waiting.length > 0) this.#lanes.set(lane, waiting);
    }
    this.#isWorking = false;
  }
}
