import { build } from 'hdr-histogram-js';
import { FixedRateSender } from './fixed-rate-sender.ts';
import type { SendValues, Tuning } from './flood.ts';
import type { BenchPayloads } from './payloads.ts';
import { ReceivedMessageTracker } from './received-message-tracker.ts';

export interface Latency {
  count: number;
  p50Ms: number;
  p90Ms: number;
  p99Ms: number;
  p999Ms: number;
  maxMs: number;
  /** Each bucket's upper bound is twice that of the bucket before it. */
  histogram: { belowMs: number; count: number }[];
}

const FIRST_BUCKET_MICROS = 125;

/** Collects latencies, and summarizes them as percentiles and a coarse histogram. */
export class LatencyRecorder {
  readonly #micros = build({ numberOfSignificantValueDigits: 3 });
  readonly #buckets: number[] = [];

  record(ms: number): void {
    const micros = Math.max(1, Math.round(ms * 1000));
    this.#micros.recordValue(micros);
    const bucket = 32 - Math.clz32(micros / FIRST_BUCKET_MICROS);
    this.#buckets[bucket] = (this.#buckets[bucket] ?? 0) + 1;
  }

  summary(): Latency {
    const at = (percentile: number): number => this.#micros.getValueAtPercentile(percentile) / 1000;
    const histogram = Array.from(this.#buckets, (count = 0, bucket) => ({
      belowMs: (FIRST_BUCKET_MICROS * 2 ** bucket) / 1000,
      count,
    }));
    return {
      count: this.#micros.totalCount,
      p50Ms: at(50),
      p90Ms: at(90),
      p99Ms: at(99),
      p999Ms: at(99.9),
      maxMs: at(100),
      histogram: histogram.slice(histogram.findIndex(({ count }) => count > 0)),
    };
  }
}

export interface LatencyPlan extends Tuning {
  perSecond: number;
  seconds: number;
  /** For this long before the measurement, messages are sent at the same rate but not recorded. */
  warmUpSeconds: number;
}

/** Starts a consumer that records its messages in `arrivals`, and resolves to a function that stops it. */
export type Subscribe = (arrivals: ReceivedMessageTracker) => Promise<() => unknown>;

/** Times each message of a fresh run from when it was due to be sent until a handler has it. */
export async function measureLatency(
  { send, subscribe }: { send: SendValues; subscribe: Subscribe },
  payloads: BenchPayloads,
  plan: LatencyPlan,
): Promise<Latency> {
  const warmUpCount = Math.ceil(plan.perSecond * plan.warmUpSeconds);
  const count = warmUpCount + Math.ceil(plan.perSecond * plan.seconds);
  const schedule = new FixedRateSender(plan.perSecond);
  const recorder = new LatencyRecorder();
  const arrivals = new ReceivedMessageTracker(payloads.run, count, (sequence) => {
    if (sequence >= warmUpCount) recorder.record(schedule.msSinceDue(sequence));
  });
  const unsubscribe = await subscribe(arrivals);
  try {
    await schedule.run(send, payloads, { ...plan, count });
    await arrivals.wait();
  } finally {
    await unsubscribe();
  }
  return recorder.summary();
}
