const WINDOW_MS = 10_000;
/** A rate over a longer time would say little of the present. */
const MAX_SPAN_MS = 120_000;

/** Turns readings of named counters into rates over the last ten seconds or so. */
export class Rates {
  /** For each counter, the oldest first. */
  readonly #readings = new Map<string, { atMs: number; count: number }[]>();
  #nowMs = 0;

  /** Begins a round of readings, and forgets the counters that have not been read for long. */
  advance(nowMs: number): void {
    this.#nowMs = nowMs;
    for (const [name, readings] of this.#readings)
      if (nowMs - (readings.at(-1)?.atMs ?? 0) > MAX_SPAN_MS) this.#readings.delete(name);
  }

  /** Notes a count, and gives its rate per second. That is unknown at first, and after the counter went back. */
  perSecond(name: string, count: number | null): number | null {
    if (count === null) return null;
    const atMs = this.#nowMs;
    const readings = this.#readings.get(name);
    const last = readings?.at(-1);
    if (!readings || !last || last.count > count || last.atMs >= atMs) {
      this.#readings.set(name, [{ atMs, count }]);
      return null;
    }
    while (readings[1] && atMs - readings[1].atMs >= WINDOW_MS) readings.shift();
    const [base = last] = readings;
    readings.push({ atMs, count });
    return (1000 * (count - base.count)) / (atMs - base.atMs);
  }
}

/** The sum of those that are known, if any is. */
export function sumOfKnown(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (part === null ? sum : (sum ?? 0) + part), null);
}
