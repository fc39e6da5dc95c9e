import type { SurveyedBroker } from '@metaq/admin/survey';
import { TRAFFIC_SAMPLE_MS, type Traffic, type TrafficSample } from '@metaq/common/protocol';

/** In a sample of the whole cluster, the traffic is the sum of all leaders and the latency is that of the slowest. */
export interface ClusterSample extends TrafficSample {
  /** Tells whether the sample of some broker is missing from the sum. */
  isPartial: boolean;
}

interface BrokerHistory {
  /** The samples of all the broker's leaders are keyed by their time on this broker's clock. */
  samples: Map<number, TrafficSample>;
  /** This is added to the leader's times to correct for its clock. It is a multiple of the sampling interval. */
  shiftMs: number;
}

const HISTORY_MS = 600_000;
/** The sum waits at most this long for a leader whose latest sample has not arrived. */
const MAX_WAIT_MS = 2 * TRAFFIC_SAMPLE_MS;

/** Keeps ten minutes of every broker's traffic samples for the charts, since a leader's own are lost when it dies. */
export class TrafficHistory {
  #brokers = new Map<number, BrokerHistory>();

  /** Records a survey, and returns the cluster's samples of the last ten minutes, the oldest first. */
  add(brokers: readonly SurveyedBroker[], nowMs: number): ClusterSample[] {
    this.#brokers = new Map(brokers.map((broker) => [broker.brokerId, this.#historyOf(broker, nowMs)]));
    const sources = brokers.map(({ brokerId, epoch, state, stats }) => {
      const { samples, shiftMs } = this.#brokers.get(brokerId) as BrokerHistory;
      const firstMs = Math.min(...samples.keys());
      const lastMs = typeof stats === 'string' ? undefined : stats.pulses.at(-1)?.atMs;
      // A broker in its first epoch had no traffic before its first sample, and a drained one has none now.
      const isNew = epoch <= 1 && (samples.size > 0 || typeof stats !== 'string');
      const neededFromMs = state === 'drained' ? Number.POSITIVE_INFINITY : isNew ? firstMs : 0;
      return { samples, firstMs, neededFromMs, ends: lastMs === undefined ? [] : [lastMs + shiftMs] };
    });
    const latestMs = TRAFFIC_SAMPLE_MS * Math.floor(nowMs / TRAFFIC_SAMPLE_MS);
    const reportedMs = Math.min(latestMs, ...sources.flatMap(({ ends }) => ends));
    const endMs = Math.max(reportedMs, latestMs - MAX_WAIT_MS);
    const merged: ClusterSample[] = [];
    const startMs = Math.min(...sources.map(({ firstMs }) => firstMs));
    for (let atMs = startMs; atMs <= endMs; atMs += TRAFFIC_SAMPLE_MS) {
      const isPartial = sources.some((each) => atMs >= each.neededFromMs && !each.samples.has(atMs));
      const parts = sources.flatMap(({ samples }) => samples.get(atMs) ?? []);
      merged.push({ ...combine(parts), atMs, isPartial });
    }
    return merged;
  }

  #historyOf({ brokerId, stats, clockOffsetMs }: SurveyedBroker, nowMs: number): BrokerHistory {
    const history = this.#brokers.get(brokerId) ?? { samples: new Map<number, TrafficSample>(), shiftMs: 0 };
    const { samples } = history;
    if (typeof stats !== 'string') {
      // The shift changes only by a clear difference, or a clock that is off by half an interval would make it flap.
      if (Math.abs(history.shiftMs + clockOffsetMs) >= TRAFFIC_SAMPLE_MS)
        history.shiftMs = -TRAFFIC_SAMPLE_MS * Math.round(clockOffsetMs / TRAFFIC_SAMPLE_MS);
      // Known samples are kept: a leader of version 0.1.0 reports no traffic for the time in which it was a follower.
      for (const sample of stats.pulses)
        if (!samples.has(sample.atMs + history.shiftMs)) samples.set(sample.atMs + history.shiftMs, sample);
    }
    for (const atMs of samples.keys()) if (Math.abs(nowMs - atMs) > HISTORY_MS) samples.delete(atMs);
    return history;
  }
}

function combine(parts: readonly TrafficSample[]): Omit<TrafficSample, 'atMs'> {
  const sum = (field: keyof Traffic): number => parts.reduce((total, part) => total + part[field], 0);
  const slowest = (field: keyof TrafficSample): number | null => {
    const known = parts.flatMap((part) => part[field] ?? []);
    return known.length > 0 ? Math.max(...known) : null;
  };
  return {
    messagesIn: sum('messagesIn'),
    bytesIn: sum('bytesIn'),
    messagesOut: sum('messagesOut'),
    bytesOut: sum('bytesOut'),
    acknowledgeP50Ms: slowest('acknowledgeP50Ms'),
    acknowledgeP99Ms: slowest('acknowledgeP99Ms'),
    syncP99Ms: slowest('syncP99Ms'),
  };
}
