import { MetaqError } from '@metaq/common/protocol';
import { type Run, runIdOf, sequenceOf } from './payloads.ts';

const STALL_MS = 30_000;

/** Ticks off a run's messages as a handler gets them. Other messages and second copies do not count. */
export class Arrivals {
  readonly #run: Run;
  readonly #expected: number;
  readonly #seenBits: Uint8Array;
  readonly #onArrival: ((sequence: number) => void) | undefined;
  #count = 0;
  #duplicates = 0;
  #startMs: number | undefined;
  #lastMs = 0;
  #waiter: { count: number; resolve: () => void } | undefined;

  constructor(run: Run, expected: number, onArrival?: (sequence: number) => void) {
    this.#run = run;
    this.#expected = expected;
    this.#seenBits = new Uint8Array(Math.ceil(expected / 8));
    this.#onArrival = onArrival;
  }

  get count(): number {
    return this.#count;
  }

  get duplicates(): number {
    return this.#duplicates;
  }

  /** From the first wait or arrival, which leaves out connecting, to the last. Valid once all have arrived. */
  get span(): { startMs: number; endMs: number } {
    return { startMs: this.#startMs ?? 0, endMs: this.#lastMs };
  }

  /** Says whether the value is a message of this run that had not come before. */
  take(value: unknown): boolean {
    if (!Buffer.isBuffer(value) || value.length !== this.#run.size) return false;
    return this.tick(runIdOf(value), sequenceOf(value));
  }

  tick(runId: number, sequence: number): boolean {
    if (runId !== this.#run.id || sequence >= this.#expected) return false;
    const bits = this.#seenBits[sequence >>> 3] ?? 0;
    const bit = 1 << (sequence & 7);
    if (bits & bit) {
      this.#duplicates++;
      return false;
    }
    this.#seenBits[sequence >>> 3] = bits | bit;
    this.#startMs ??= performance.now();
    if (++this.#count === this.#expected) this.#lastMs = performance.now();
    this.#onArrival?.(sequence);
    if (this.#count === this.#waiter?.count) this.#waiter.resolve();
    return true;
  }

  /** Waits for `count` arrivals, and rejects once a whole `stallMs` has brought none. One caller at a time. */
  async wait(count = this.#expected, stallMs = STALL_MS): Promise<void> {
    this.#startMs ??= performance.now();
    if (this.#count >= count) return;
    let watchdog: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve, reject) => {
      this.#waiter = { count, resolve };
      let before = this.#count;
      watchdog = setInterval(() => {
        if (this.#count === before) {
          reject(
            new MetaqError(
              'TIMEOUT',
              `Only ${before} of ${count} messages arrived, and none for ${stallMs / 1000} s.`,
            ),
          );
        }
        before = this.#count;
      }, stallMs);
    }).finally(() => clearInterval(watchdog));
  }
}
