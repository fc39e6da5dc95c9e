import { MetaqError } from '@metaq/common/protocol';
import { type LoadRun, runIdOf, sequenceOf } from './payloads.ts';

const STALL_MS = 30_000;

/** Tracks which messages of a load run have been received. It ignores other messages, and counts duplicates apart. */
export class ReceivedMessageTracker {
  count = 0;
  duplicates = 0;
  readonly #run: LoadRun;
  readonly #expected: number;
  readonly #seenBits: Uint8Array;
  readonly #onArrival: ((sequence: number) => void) | undefined;
  #startMs: number | undefined;
  #lastMs = 0;
  #waiter: { count: number; resolve: () => void } | undefined;

  constructor(run: LoadRun, expected: number, onArrival?: (sequence: number) => void) {
    this.#run = run;
    this.#expected = expected;
    this.#seenBits = new Uint8Array(Math.ceil(expected / 8));
    this.#onArrival = onArrival;
  }

  /** The time from the first wait or arrival to the last arrival. It is valid once all messages have arrived. */
  get span(): { startMs: number; endMs: number } {
    return { startMs: this.#startMs ?? 0, endMs: this.#lastMs };
  }

  /** Records a received value, and returns whether it is a message of this run that had not arrived before. */
  take(value: unknown): boolean {
    if (!Buffer.isBuffer(value) || value.length !== this.#run.size) return false;
    return this.tick(runIdOf(value), sequenceOf(value));
  }

  tick(runId: number, sequence: number): boolean {
    if (runId !== this.#run.id || sequence >= this.#expected) return false;
    const bits = this.#seenBits[sequence >>> 3] ?? 0;
    const bit = 1 << (sequence & 7);
    if (bits & bit) {
      this.duplicates++;
      return false;
    }
    this.#seenBits[sequence >>> 3] = bits | bit;
    this.#startMs ??= performance.now();
    if (++this.count === this.#expected) this.#lastMs = performance.now();
    this.#onArrival?.(sequence);
    if (this.count === this.#waiter?.count) this.#waiter.resolve();
    return true;
  }

  /** Waits for `count` arrivals, and rejects if none comes for `stallMs`. Calls must not overlap. */
  async wait(count = this.#expected, stallMs = STALL_MS): Promise<void> {
    this.#startMs ??= performance.now();
    if (this.count >= count) return;
    let watchdog: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve, reject) => {
      this.#waiter = { count, resolve };
      let before = this.count;
      watchdog = setInterval(() => {
        const problem = `Only ${before} of ${count} messages arrived, and none for ${stallMs / 1000} s.`;
        if (this.count === before) reject(new MetaqError('TIMEOUT', problem));
        before = this.count;
      }, stallMs);
    }).finally(() => clearInterval(watchdog));
  }
}
