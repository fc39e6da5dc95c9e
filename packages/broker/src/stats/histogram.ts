import { LATENCY_BOUNDS_MS, type LatencyHistogram } from '@metaq/common/protocol';

/** Counts durations in fixed buckets, as a Prometheus histogram does. */
export class Histogram {
  readonly #counts: number[] = Array(LATENCY_BOUNDS_MS.length + 1).fill(0);
  #sumMs = 0;

  add(durationMs: number): void {
    let bucket = 0;
    while (bucket < LATENCY_BOUNDS_MS.length && durationMs > (LATENCY_BOUNDS_MS[bucket] as number)) bucket++;
    (this.#counts[bucket] as number)++;
    this.#sumMs += durationMs;
  }

  read(): LatencyHistogram {
    return { counts: [...this.#counts], sumMs: this.#sumMs };
  }
}

/** Estimates a quantile of what was added between two readings. Like Prometheus, it interpolates within a bucket. */
export function quantileMs(
  fraction: number,
  before: LatencyHistogram,
  after: LatencyHistogram,
): number | null {
  const counts = after.counts.map((count, bucket) => count - (before.counts[bucket] as number));
  let rank = fraction * counts.reduce((sum, count) => sum + count, 0);
  if (rank === 0) return null;
  let lowerMs = 0;
  for (const [bucket, upperMs] of LATENCY_BOUNDS_MS.entries()) {
    const count = counts[bucket] as number;
    if (rank <= count) return lowerMs + ((upperMs - lowerMs) * rank) / count;
    rank -= count;
    lowerMs = upperMs;
  }
  return lowerMs;
}
