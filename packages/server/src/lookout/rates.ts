const WINDOW_MS = 10_000;
/** A rate over a longer time would say little of the present. */
const MAX_SPAN_MS = 120_000;

/** Turns readings of named counters into rates over the last ten seconds or so. */
export class Rates {
  /** The oldest first. */
  #readings: { atMs: number; counts: Map<string, number> }[] = [];

  /** Begins a reading. */
  advance(atMs: number): void {
    const usable = this.#readings.filter((reading) => atMs - reading.atMs <= MAX_SPAN_MS);
    const base = usable.findLastIndex((reading) => atMs - reading.atMs >= WINDOW_MS);
    this.#readings = [...usable.slice(Math.max(0, base)), { atMs, counts: new Map() }];
  }

  /** Notes a count, and gives its rate per second. That is unknown at first, and after the counter went back. */
  perSecond(name: string, count: number | null): number | null {
    const now = this.#readings.at(-1);
    if (!now || count === null) return null;
    const earlier = this.#readings.filter(({ counts }) => counts.has(name));
    now.counts.set(name, count);
    if (earlier.some(({ counts }) => (counts.get(name) as number) > count)) {
      for (const { counts } of earlier) counts.delete(name);
      return null;
    }
    const [base] = earlier;
    return base ? (1000 * (count - (base.counts.get(name) as number))) / (now.atMs - base.atMs) : null;
  }
}

/** The sum of those that are known, if any is. */
export function sumOfKnown(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (part === null ? sum : (sum ?? 0) + part), null);
}
