import type { ReplicaStats, Traffic } from '@metaq/common/protocol';
import { Histogram } from './histogram.ts';

/** What a broker counts as it works: once for a batch, a request or a sync, and never for a message. */
export class Counters {
  /** Checking a request's batches and copying them to their logs. */
  readonly append = new Histogram();
  readonly sync = new Histogram();
  /** From before the append until the batches are committed. */
  readonly acknowledge = new Histogram();
  readonly refusals: ReplicaStats['refusals'] = {};
  readonly total = noTraffic();
  /** By the stored ids of topics. */
  readonly byTopic = new Map<number, Traffic>();

  received(topicId: number, messages: number, bytes: number): void {
    const traffic = this.of(topicId);
    traffic.messagesIn += messages;
    traffic.bytesIn += bytes;
    this.total.messagesIn += messages;
    this.total.bytesIn += bytes;
  }

  served(topicId: number, messages: number, bytes: number): void {
    const traffic = this.of(topicId);
    traffic.messagesOut += messages;
    traffic.bytesOut += bytes;
    this.total.messagesOut += messages;
    this.total.bytesOut += bytes;
  }

  /** Gives the refusal back. */
  refused<Refusal extends { code: keyof ReplicaStats['refusals'] }>(refusal: Refusal): Refusal {
    this.refusals[refusal.code] = (this.refusals[refusal.code] ?? 0) + 1;
    return refusal;
  }

  of(topicId: number): Traffic {
    let traffic = this.byTopic.get(topicId);
    if (!traffic) {
      traffic = noTraffic();
      this.byTopic.set(topicId, traffic);
    }
    return traffic;
  }
}

function noTraffic(): Traffic {
  return { messagesIn: 0, bytesIn: 0, messagesOut: 0, bytesOut: 0 };
}
