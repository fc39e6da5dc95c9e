import { ProgressRate } from '@metaq/common/client';

/** A counter that has not been read for this long is forgotten. */
const FORGOTTEN_MS = 120_000;

/** Turns readings of named counters into rates over the last ten seconds or so. */
export class CounterRates {
  readonly #counters = new Map<string, { rate: ProgressRate; readAtMs: number }>();
  #nowMs = 0;

  /** Begins a round of readings. */
  advance(nowMs: number): void {
    this.#nowMs = nowMs;
    for (const [name, { readAtMs }] of this.#counters)
      if (nowMs - readAtMs > FORGOTTEN_MS) this.#counters.delete(name);
  }

  /** Notes a count, and gives its rate per second. That is unknown at first, and after the counter went back. */
  perSecond(name: string, count: number | null): number | null {
    if (count === null) return null;
    const rate = this.#counters.get(name)?.rate ?? new ProgressRate();
    this.#counters.set(name, { rate, readAtMs: this.#nowMs });
    rate.add(this.#nowMs, count);
    return rate.perSecond ?? null;
  }
}
