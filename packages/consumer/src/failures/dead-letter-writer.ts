import {
  type ClientSettings,
  type ClusterClient,
  TRANSACTIONAL_OFFSETS,
  type TransactionalOffsets,
} from '@metaq/common/client';
import { hasCode, MetaqError, type Partition, parsePartition } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS, isDeadLetterTopic } from '@metaq/common/records';
import { paths } from '@metaq/common/zookeeper';
import { createProducer, type Producer } from '@metaq/producer';
import { askBroker } from '../brokers/requests.ts';
import type { Message } from '../messages/message.ts';
import { deadLetterOf, type FailureInfo } from './dead-letter.ts';

export interface DeadLetterLocation {
  partition: Partition;
  offset: number | undefined;
}

/** Writes a consumer's dead letters. It owns a producer, which it opens for the first of them. */
export class DeadLetterWriter {
  readonly #cluster: ClusterClient;
  readonly #settings: ClientSettings;
  readonly #preparing = new Map<string, Promise<void>>();
  /** The dead-letter topics that are known to be listed in the group's nodes. */
  readonly #listed = new Set<string>();
  #producer: Promise<Producer> | undefined;
  #isClosed = false;

  constructor(cluster: ClusterClient, settings: ClientSettings) {
    this.#cluster = cluster;
    this.#settings = settings;
  }

  /** Creates a dead-letter topic early, before a subscriber can create it as an ordinary topic. */
  reserve(topic: string): void {
    // The first dead letter tries again, and reports a failure.
    this.#createTopic(topic).catch(() => {});
  }

  /**
   * Resolves once the dead letters are durable. With `offsets`, one transaction commits them together with the progress
   * past their messages, so that no crash can leave one without the other.
   */
  async write(
    topic: string,
    failed: { message: Message; failure: FailureInfo }[],
    offsets: TransactionalOffsets | undefined,
  ): Promise<DeadLetterLocation[]> {
    const letters = failed.map(({ message, failure }) => deadLetterOf(message, failure));
    const [producer] = await Promise.all([
      this.#open(),
      this.#prepareShared(topic, failed[0]?.failure.group),
    ]);
    if (offsets) {
      // `await using` is avoided, because Node 20 has no `Symbol.asyncDispose` in the context of a jsdom test.
      const transaction = await producer.begin();
      try {
        transaction.ack(Object.assign({ offset: 0 }, { [TRANSACTIONAL_OFFSETS]: offsets }));
        const staged = await Promise.all(
          letters.map(({ value, ...fields }) => transaction.send(topic, value, fields)),
        );
        const nextOffsets = await transaction.commitAndLocate().catch((error) => {
          if (!hasCode(error, 'COMMIT_PENDING')) throw error;
        });
        return staged.map(({ partition }) => {
          const offset = nextOffsets?.get(partition);
          if (offset !== undefined) nextOffsets?.set(partition, offset + 1);
          return { partition, offset };
        });
      } catch (error) {
        // A broker of version 0.1.0 refuses the transaction's batch, and can only take a plain send.
        if (!hasCode(error, 'UNSUPPORTED_VERSION')) throw error;
      } finally {
        await transaction[Symbol.asyncDispose]();
      }
    }
    const sent = await Promise.all(
      letters.map(({ value, ...fields }) => producer.send(topic, value, fields)),
    );
    return sent.map(({ partition, offset }) => ({ partition, offset }));
  }

  /** A broker tells the offset of only one batch of a transaction, so the topic may have one partition on each. */
  async canLocateSeveral(topic: string): Promise<boolean> {
    // The topic must exist first, or the producer's question could create it as an ordinary topic.
    const partitions = await this.#createTopic(topic)
      .then(async () => (await this.#open()).partitions(topic))
      .catch(() => undefined);
    return partitions?.every((partition) => parsePartition(partition).index === 0) ?? false;
  }

  /** A dead letter that is still being written belongs to abandoned work, whose message will be delivered again. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#producer?.then((producer) => producer.close({ timeoutMs: 0 })).catch(() => {});
  }

  /** Concurrent writes share one check of the topic. Later ones check again, since it may have been deleted. */
  #prepareShared(topic: string, group: string | undefined): Promise<void> {
    const preparing =
      this.#preparing.get(topic) ?? this.#prepare(topic, group).finally(() => this.#preparing.delete(topic));
    this.#preparing.set(topic, preparing);
    return preparing;
  }

  /** The group lists the topic before its first dead letter there, so that a redrive knows where to look. */
  async #prepare(topic: string, group: string | undefined): Promise<void> {
    await this.#createTopic(topic);
    if (group === undefined || this.#listed.has(topic)) return;
    await this.#cluster.registry.ensure(paths.deadLetterTopic(group, topic));
    this.#listed.add(topic);
  }

  /**
   * Creates a dead-letter topic that brokers would not recognise as one by its name. A topic that exists is left as it
   * is, so that a mistake in a consumer's options cannot turn off another topic's retention.
   */
  async #createTopic(topic: string): Promise<void> {
    const cluster = this.#cluster;
    const exists = async (): Promise<boolean> =>
      (await cluster.registry.read(paths.topic(topic))) !== undefined;
    if (isDeadLetterTopic(topic) || (await exists())) return;
    let refusal: unknown;
    for (const { id, registered } of cluster.routes.brokers.values()) {
      if (!registered) continue;
      await askBroker(cluster, id, (connection) =>
        connection
          .request('configureTopic', { topic, isNew: true, settings: DEAD_LETTER_SETTINGS })
          .catch((error) => {
            refusal = error;
          }),
      );
      await cluster.registry.sync();
      if (await exists()) return;
    }
    throw refusal ?? new MetaqError('BROKER_UNAVAILABLE', 'No broker is available to create the topic.');
  }

  #open(): Promise<Producer> {
    if (this.#isClosed) throw new MetaqError('CLOSED', 'The consumer was closed.');
    const { zookeeper, zookeeperAuth, sessionTimeoutMs, auth, tls, logger } = this.#settings;
    const options = { zookeeper, zookeeperAuth, sessionTimeoutMs, auth, tls, logger };
    this.#producer ??= createProducer(options).catch((error) => {
      this.#producer = undefined;
      throw error;
    });
    return this.#producer;
  }
}
