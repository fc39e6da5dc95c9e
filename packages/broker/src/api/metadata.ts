import { type KeyLayout, quote, type Retention, type WaitingMessages } from '@metaq/common/protocol';
import { pinKeys } from '../cluster/keys/pin-keys.ts';
import type { Principal } from '../security/principal.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';
import type { ApiOptions } from './options.ts';

/** The settings have no word for "never", so those of dead-letter topics say it with figures of this size. */
const FOR_EVER_MS = 365_000 * 86_400_000;
const UNLIMITED_BYTES = 2 ** 50;

/** Answers questions about a topic as a whole, and creates a topic or its key layout on first use. */
export class MetadataApi {
  readonly #options: ApiOptions;

  constructor(options: ApiOptions) {
    this.#options = options;
  }

  /** Returns the topic's id and partition counts. It creates the topic first, if server.ini allows that. */
  openTopic(principal: Principal, topic: string): ReturnType<HostedTopicSync['open']> {
    if (!principal.mayPublish(topic) && !principal.maySubscribe(topic))
      throw principal.refusal(`use the topic ${quote(topic)}`, 'publish or subscribe');
    this.#options.replication.checkLeading();
    return this.#options.listing.open(topic);
  }

  /** Returns the topic's map from keys to partitions, which the first call creates. */
  pinKeys(principal: Principal, topic: string): Promise<KeyLayout> {
    principal.checkPublish(topic);
    this.#options.replication.checkLeading();
    return pinKeys(this.#options.registry, topic);
  }

  describeRetention(principal: Principal, topicId: number): Retention {
    const { stored, retention, redrivenRetention } = this.#options.topics.withPartition(topicId, 0);
    principal.checkSubscribe(stored.name);
    const { action, ageMs, retentionBytes = UNLIMITED_BYTES } = retention;
    return {
      action,
      ageMs: ageMs < FOR_EVER_MS ? ageMs : null,
      retentionBytes: retentionBytes < UNLIMITED_BYTES ? Math.round(retentionBytes) : null,
      redrivenAgeMs: redrivenRetention?.ageMs ?? null,
    };
  }

  /** Counts the topic's delayed messages and those in open transactions, which are in none of its partitions yet. */
  countWaiting(principal: Principal, topicId: number): Promise<WaitingMessages> {
    principal.checkAdmin("count a topic's staged messages");
    const { topics, staging } = this.#options;
    return staging.countWaiting(topics.withPartition(topicId, 0).stored.storedId);
  }
}
