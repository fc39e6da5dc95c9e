/** Computes rates from counters, for a group member's reports and for the tools that monitor a group. */

interface Sample {
  atMs: number;
  count: number;
}

const WINDOW_MS = 10_000;
/** After this long without a sample, the earlier samples are discarded. */
const MAX_SILENCE_MS = 120_000;
/** Work that has yet to finish its first message has no rate for this long, and then a rate of 0. */
const FIRST_STEP_MS = 30_000;

/**
 * Measures how fast a counter rises, from its samples of about the last ten seconds. While work is in progress it
 * measures from one rise to the next, so a handler that finishes a batch every 15 s has a steady rate.
 */
export class CounterRateMeter {
  /** The oldest sample comes first. A sample is not kept if work is in progress and the count has not changed. */
  #samples: Sample[] = [];
  #nowMs = Number.NEGATIVE_INFINITY;

  /** The rate is measured from this time on. */
  get sinceMs(): number {
    return this.#samples[0]?.atMs ?? this.#nowMs;
  }

  /** The count has not changed for this long while work was in progress. */
  get stillMs(): number {
    return this.#nowMs - (this.#samples.at(-1)?.atMs ?? this.#nowMs);
  }

  /** This is the longest interval between the kept samples, or 0. */
  get #stepMs(): number {
    return Math.max(
      0,
      ...this.#samples.slice(1).map(({ atMs }, before) => atMs - (this.#samples[before] as Sample).atMs),
    );
  }

  /** The rate is unknown at first, and after the count has decreased. */
  get perSecond(): number | undefined {
    const [stillMs, stepMs] = [this.stillMs, this.#stepMs];
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!first || !last) return undefined;
    if (first === last) return stillMs < FIRST_STEP_MS ? undefined : 0;
    if (stillMs > Math.max(WINDOW_MS, 3 * stepMs)) return 0;
    const overdueMs = Math.max(0, stillMs - stepMs);
    return (1000 * (last.count - first.count)) / (last.atMs - first.atMs + overdueMs);
  }

  add(atMs: number, count: number, isWorking = false): void {
    const last = this.#samples.at(-1);
    const isBroken = atMs <= this.#nowMs || atMs - this.#nowMs > MAX_SILENCE_MS || count < (last?.count ?? 0);
    this.#nowMs = atMs;
    if (isBroken) this.#samples = [];
    else if (isWorking && count === last?.count) return;
    const samples = this.#samples;
    samples.push({ atMs, count });
    while (samples[1] && atMs - samples[1].atMs >= WINDOW_MS) samples.shift();
  }
}

/** A burst begins where messages arrive this many times faster than just before. */
const BURST_FACTOR = 3;
const BURST_LENGTH_MS = 3000;
/** Bursts that are further apart than this are taken as one-offs. */
const MAX_PERIOD_MS = 900_000;

/**
 * Measures how fast messages arrive. The rate is 0 between two bursts, so it also gives the average from burst to
 * burst.
 */
export class ArrivalRateMeter {
  readonly #recent = new CounterRateMeter();
  #last: (Sample & { perMs: number }) | undefined;
  /** Holds the samples from just before the latest bursts, the oldest first. */
  #bursts: Sample[] = [];

  get perSecond(): number | undefined {
    return this.#recent.perSecond;
  }

  /** The average is unknown until a second burst has come, and again once the next burst is long overdue. */
  get perSecondOverBursts(): number | undefined {
    const [earlier, latest, now] = [this.#bursts[0], this.#bursts.at(-1), this.#last];
    if (!earlier || !latest || !now) return undefined;
    const periodMs = latest.atMs - earlier.atMs;
    if (periodMs < WINDOW_MS || periodMs > MAX_PERIOD_MS || now.atMs - latest.atMs > 2 * periodMs)
      return undefined;
    const average = (1000 * (latest.count - earlier.count)) / periodMs;
    // What looked like a burst may be the start of a heavier load.
    return this.#recent.sinceMs - latest.atMs < BURST_LENGTH_MS
      ? average
      : Math.max(average, this.perSecond ?? 0);
  }

  add(atMs: number, count: number): void {
    const last = this.#last;
    this.#recent.add(atMs, count);
    const perMs =
      last && this.perSecond !== undefined ? (count - last.count) / (atMs - last.atMs) : undefined;
    this.#last = { atMs, count, perMs: perMs ?? 0 };
    if (!last || perMs === undefined) this.#bursts = [];
    else if (perMs > BURST_FACTOR * last.perMs) this.#noteBurst(last);
  }

  #noteBurst(before: Sample): void {
    const bursts = this.#bursts;
    bursts.push(before);
    while (bursts[1] && before.atMs - bursts[1].atMs >= WINDOW_MS) bursts.shift();
  }
}
