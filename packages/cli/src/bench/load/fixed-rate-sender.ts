import { setImmediate, setTimeout } from 'node:timers/promises';
import type { SendValues, Tuning } from './flood.ts';
import type { BenchPayloads } from './payloads.ts';

/** A timer can be this late, so shorter waits poll the event loop instead. */
const TIMER_SLACK_MS = 2;

/** Sends a run's messages at a fixed rate, and knows when each was meant to leave. */
export class FixedRateSender {
  readonly #intervalMs: number;
  #startMs = 0;

  constructor(perSecond: number) {
    this.#intervalMs = 1000 / perSecond;
  }

  /** Measures from the scheduled send time, so a stall adds to the latency of every message that it delayed. */
  msSinceDue(sequence: number): number {
    return performance.now() - (this.#startMs + sequence * this.#intervalMs);
  }

  /** Resolves once all `count` messages are acknowledged. */
  async run(
    send: SendValues,
    payloads: BenchPayloads,
    { window, batch, count }: Tuning & { count: number },
  ): Promise<void> {
    let acknowledged = 0;
    let failure: { error: unknown } | undefined;
    const fail = (error: unknown): void => {
      failure ??= { error };
    };
    this.#startMs = performance.now();

    while (acknowledged < count) {
      if (failure) throw failure.error;
      const end = Math.min(
        Math.floor(this.msSinceDue(0) / this.#intervalMs) + 1,
        acknowledged + window,
        count,
      );
      while (payloads.stamped < end) {
        const size = Math.min(batch, end - payloads.stamped);
        send(payloads.stamp(payloads.blanks(size))).then(() => {
          acknowledged += size;
        }, fail);
      }
      const idleMs = -this.msSinceDue(payloads.stamped) - TIMER_SLACK_MS;
      await (idleMs > 0 ? setTimeout(idleMs) : setImmediate());
    }
  }
}
