import type { MetaqError, ReplicaStats, Traffic } from '@metaq/common/protocol';
import { Histogram } from './histogram.ts';

/** Holds a broker's counters and latencies. They are updated for each batch, request or sync, never for each message. */
export class BrokerCounters {
  /** This is the time taken to check a request's batches and copy them to their logs. */
  readonly append = new Histogram();
  readonly sync = new Histogram();
  /** This is the time from the start of an append until its batches are committed. */
  readonly acknowledge = new Histogram();
  readonly refusals: ReplicaStats['refusals'] = {};
  readonly kafka: NonNullable<ReplicaStats['kafka']> = { connections: 0, requests: {} };
  readonly total = noTraffic();
  /** The keys are the ids under which the topics are stored. */
  readonly #byTopic = new Map<number, Traffic>();

  countIn(topicId: number, messages: number, bytes: number): void {
    const traffic = this.of(topicId);
    traffic.messagesIn += messages;
    traffic.bytesIn += bytes;
    this.total.messagesIn += messages;
    this.total.bytesIn += bytes;
  }

  countOut(topicId: number, messages: number, bytes: number): void {
    const traffic = this.of(topicId);
    traffic.messagesOut += messages;
    traffic.bytesOut += bytes;
    this.total.messagesOut += messages;
    this.total.bytesOut += bytes;
  }

  /** Returns its argument, so that a caller can count an error as it passes it on. */
  countRefusal(refusal: MetaqError): MetaqError {
    this.refusals[refusal.code] = (this.refusals[refusal.code] ?? 0) + 1;
    return refusal;
  }

  of(topicId: number): Traffic {
    if (!this.#byTopic.has(topicId)) this.#byTopic.set(topicId, noTraffic());
    return this.#byTopic.get(topicId) as Traffic;
  }

  forget(topicId: number): void {
    this.#byTopic.delete(topicId);
  }
}

function noTraffic(): Traffic {
  return { messagesIn: 0, bytesIn: 0, messagesOut: 0, bytesOut: 0 };
}
