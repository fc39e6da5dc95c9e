import { CounterRateMeter } from '@metaq/common/client';

/** A counter that has not been read for this long is forgotten. */
const EXPIRY_MS = 120_000;

/** Keeps recent readings of named counters, and turns them into rates over about the last ten seconds. */
export class CounterRates {
  readonly #counters = new Map<string, { rate: CounterRateMeter; readAtMs: number }>();
  #nowMs = 0;

  /** Sets the time of the readings that follow, and forgets the counters that are no longer read. */
  advance(nowMs: number): void {
    this.#nowMs = nowMs;
    for (const [name, { readAtMs }] of this.#counters)
      if (nowMs - readAtMs > EXPIRY_MS) this.#counters.delete(name);
  }

  /** Records a reading and returns the counter's rate. It is `null` at first, and after the counter has decreased. */
  perSecond(name: string, count: number): number | null {
    const rate = this.#counters.get(name)?.rate ?? new CounterRateMeter();
    this.#counters.set(name, { rate, readAtMs: this.#nowMs });
    rate.add(this.#nowMs, count);
    return rate.perSecond ?? null;
  }
}
