/** Longer than any run of faults should hold up every partition of a topic. */
export const MAX_STALL_MS = 60_000;

/** Counts that rise while a workload gets its work done, each under a word such as "handled". */
export type Tally = Record<string, number>;

/** Finds the counts that stood still during the faults: a workload that does nothing has nothing wrong to show. */
export class Stalls {
  readonly #beganMs: number;
  readonly #counts = new Map<string, { count: number; roseMs: number; longestMs: number }>();

  constructor(tally: Tally, nowMs: number) {
    this.#beganMs = nowMs;
    for (const [name, count] of Object.entries(tally))
      this.#counts.set(name, { count, roseMs: nowMs, longestMs: 0 });
  }

  note(tally: Tally, nowMs: number) {
    for (const [name, last] of this.#counts) {
      if (tally[name] > last.count) Object.assign(last, { count: tally[name], roseMs: nowMs });
      else last.longestMs = Math.max(last.longestMs, nowMs - last.roseMs);
    }
  }

  get wrongs() {
    return [...this.#counts]
      .filter(([, { roseMs, longestMs }]) => roseMs === this.#beganMs || longestMs > MAX_STALL_MS)
      .map(([name, { longestMs }]) => `nothing was ${name} in ${Math.round(longestMs / 1000)} s of faults`);
  }
}
