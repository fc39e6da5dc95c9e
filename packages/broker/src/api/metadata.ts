import {
  type KeyLayout,
  numberedCountOn,
  type Retention,
  routesKeysByNumber,
  type WaitingMessages,
} from '@metaq/common/protocol';
import { codecs, paths, updateNode } from '@metaq/common/zookeeper';
import type { TopicView } from '../cluster/cluster-view.ts';
import { pinKeys } from '../cluster/keys/pin-keys.ts';
import type { Principal } from '../security/principal.ts';
import { maxMessageBytesOf } from '../topics/hosted-topic.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';
import { withKafkaKeys } from '../topics/numbering-changes.ts';
import type { ApiOptions } from './options.ts';

/** The settings have no word for "never", so those of dead-letter topics say it with figures of this size. */
export const FOR_EVER_MS = 365_000 * 86_400_000;
export const UNLIMITED_BYTES = 2 ** 50;

/** A Kafka client asks again when a connection to a leader has failed, which takes up to 30 s, and otherwise in minutes. */
const LEADER_SEARCH_MS = 40_000;

/** Answers questions about a topic as a whole, and creates a topic or its key layout on first use. */
export class MetadataApi {
  readonly #options: ApiOptions;
  /** Holds the topics for which `noteKafkaKey` is writing to ZooKeeper, or has written. */
  readonly #notedTopics = new WeakSet<TopicView>();

  /** For each connection, this holds when it last asked who leads this broker's partitions. */
  readonly #askedMs = new WeakMap<object, number>();

  constructor(options: ApiOptions) {
    this.#options = options;
  }

  /** Returns the topic's id and partition counts. It creates the topic first, if server.ini allows that. */
  openTopic(principal: Principal, topic: string): ReturnType<HostedTopicSync['open']> {
    principal.checkUse(topic);
    this.#options.replication.checkLeading();
    return this.#options.listing.open(topic);
  }

  /** Returns the topic's map from keys to partitions, which the first call creates. */
  pinKeys(principal: Principal, topic: string): Promise<KeyLayout> {
    principal.checkPublish(topic);
    this.#options.replication.checkLeading();
    return pinKeys(this.#options.registry, topic);
  }

  /** A Kafka client never connects to a follower to find the leader. It keeps asking who leads, and that counts instead. */
  noteLeaderQuery(connection: object, topics: readonly TopicView[]): void {
    const { replication, settings } = this.#options;
    if (!topics.some(({ node }) => numberedCountOn(node.numbering, settings.brokerId) > 0)) return;
    const nowMs = performance.now();
    const searchedMs = nowMs - (this.#askedMs.get(connection) ?? Number.NEGATIVE_INFINITY);
    this.#askedMs.set(connection, nowMs);
    if (searchedMs <= LEADER_SEARCH_MS) replication.onClientCall(searchedMs);
  }

  /**
   * Stops an elastic topic from growing onto new brokers, which would send a Kafka producer's keys to other partitions.
   * No send waits for this, since sends go on while ZooKeeper is down. After a failure, the next key tries again.
   */
  noteKafkaKey(topic: TopicView): void {
    if (routesKeysByNumber(topic.node.numbering) || this.#notedTopics.has(topic)) return;
    const { registry, errors } = this.#options;
    this.#notedTopics.add(topic);
    updateNode(registry, paths.topic(topic.name), codecs.topic, (node) =>
      node?.id === topic.id && !routesKeysByNumber(node.numbering) ? withKafkaKeys(node) : undefined,
    ).catch((error) => {
      errors.asFailure(error);
      this.#notedTopics.delete(topic);
    });
  }

  /** Returns the highest limit on a message that the topic is known to have, on this broker or on another. */
  highestMessageLimit(name: string): number {
    const { cluster, topics } = this.#options;
    const node = cluster.topic(name)?.node;
    const listed = Object.values(node?.brokers ?? {}).map(({ maxMessageBytes = 0 }) => maxMessageBytes);
    return Math.max(maxMessageBytesOf(topics.config, { name, overrides: node?.overrides }), ...listed);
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
