import {
  type LatencyHistogram,
  TRAFFIC_SAMPLE_MS,
  type Traffic,
  type TrafficSample,
} from '@metaq/common/protocol';
import type { Clock } from '../clock.ts';
import type { BrokerCounters } from './counters.ts';
import { quantileMs } from './histogram.ts';

interface CounterSnapshot extends Traffic {
  atMs: number;
  acknowledge: LatencyHistogram;
  sync: LatencyHistogram;
}

const KEPT_MS = 600_000;

/**
 * Keeps a broker's rates and latencies of the last ten minutes, so that a dashboard opens with some history. Samples are
 * aligned to the wall clock, so that those of different brokers can be added up.
 */
export class RateSamples {
  readonly recent: TrafficSample[] = [];
  readonly #counters: BrokerCounters;
  readonly #clock: Clock;
  readonly #isLeading: () => boolean;
  #last: CounterSnapshot;
  #timer: NodeJS.Timeout | undefined;

  constructor(counters: BrokerCounters, clock: Clock, isLeading: () => boolean) {
    this.#isLeading = isLeading;
    this.#clock = clock;
    this.#counters = counters;
    this.#last = this.#read();
    this.#schedule();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  #schedule(): void {
    // A timer may be a little early, and must not then fire twice for one sample.
    const waitMs =
      TRAFFIC_SAMPLE_MS -
      ((this.#clock.nowMs() + TRAFFIC_SAMPLE_MS / 2) % TRAFFIC_SAMPLE_MS) +
      TRAFFIC_SAMPLE_MS / 2;
    this.#timer = setTimeout(() => this.#sample(), waitMs).unref();
  }

  #sample(): void {
    const before = this.#last;
    const after = this.#read();
    this.#last = after;
    this.#schedule();
    // A follower sees no traffic. If it recorded that and then became leader, the broker's history would show it as idle.
    if (!this.#isLeading()) return;
    const rateOf = (field: keyof Traffic): number =>
      (1000 * (after[field] - before[field])) / (after.atMs - before.atMs);
    const atMs = TRAFFIC_SAMPLE_MS * Math.round(this.#clock.nowMs() / TRAFFIC_SAMPLE_MS);
    // The clock may have been set back.
    while ((this.recent.at(-1)?.atMs ?? 0) >= atMs) this.recent.pop();
    this.recent.push({
      atMs,
      messagesIn: rateOf('messagesIn'),
      bytesIn: rateOf('bytesIn'),
      messagesOut: rateOf('messagesOut'),
      bytesOut: rateOf('bytesOut'),
      acknowledgeP50Ms: quantileMs(0.5, before.acknowledge, after.acknowledge),
      acknowledgeP99Ms: quantileMs(0.99, before.acknowledge, after.acknowledge),
      syncP99Ms: quantileMs(0.99, before.sync, after.sync),
    });
    while ((this.recent[0] as TrafficSample).atMs <= atMs - KEPT_MS) this.recent.shift();
  }

  #read(): CounterSnapshot {
    const { total, acknowledge, sync } = this.#counters;
    return { ...total, atMs: performance.now(), acknowledge: acknowledge.read(), sync: sync.read() };
  }
}
