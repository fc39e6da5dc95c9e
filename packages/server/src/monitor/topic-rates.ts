import type { BrokerSurvey } from '@metaq/admin/survey';
import type { ReplicaStats, Traffic } from '@metaq/common/protocol';
import { CounterRates } from './counter-rates.ts';

/** Holds a topic's size and rates, summed over the brokers that answered. */
export interface WatchedTopic {
  topic: string;
  /** Tells whether some partitions of the topic are on a broker that did not answer. */
  isPartial: boolean;
  partitions: number;
  storedMessages: number;
  storedBytes: number;
  /** The rates are per second. They are `null` until each leader has been surveyed twice. */
  rates: Record<keyof Traffic, number | null>;
}

const FIELDS = ['messagesIn', 'bytesIn', 'messagesOut', 'bytesOut'] as const;

/** Sums the leaders' counters for each topic, and keeps their earlier values to compute rates. */
export class TopicRates {
  readonly #rates = new CounterRates();

  add(
    survey: Pick<BrokerSurvey, 'topics' | 'partialTopics'>,
    leaders: readonly ReplicaStats[],
    atMs: number,
  ): WatchedTopic[] {
    this.#rates.advance(atMs);
    const partial = new Set(survey.partialTopics);
    const topics = new Map(survey.topics.map((topic) => [topic, emptyTotals(topic, partial.has(topic))]));
    for (const { brokerId, replicaId, topics: hosted } of leaders) {
      for (const part of hosted) {
        const total = topics.get(part.topic);
        if (!total) continue;
        const isFirst = total.partitions === 0;
        total.partitions += part.partitions;
        total.storedMessages += part.storedMessages;
        total.storedBytes += part.storedBytes;
        for (const field of FIELDS) {
          const rate = this.#rates.perSecond(`${brokerId} ${replicaId} ${field} ${part.topic}`, part[field]);
          const sum = isFirst ? 0 : total.rates[field];
          total.rates[field] = sum === null || rate === null ? null : sum + rate;
        }
      }
    }
    return [...topics.values()];
  }
}

function emptyTotals(topic: string, isPartial: boolean): WatchedTopic {
  const rates = { messagesIn: null, bytesIn: null, messagesOut: null, bytesOut: null };
  return { topic, isPartial, partitions: 0, storedMessages: 0, storedBytes: 0, rates };
}
