import type { ClientSettings, Cluster } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import { paths } from '@metaq/common/zookeeper';
import { createProducer, type Producer, type SendResult } from '@metaq/producer';
import { createDeadLetterTopic } from '../dead-letters/dead-letter-topic.ts';
import type { Message } from '../messages/message.ts';
import { deadLetterOf, type Obituary } from './dead-letter.ts';

/** Writes a consumer's dead letters, through a producer that it opens for the first. */
export class DeadLetters {
  readonly #cluster: Cluster;
  readonly #settings: ClientSettings;
  readonly #preparing = new Map<string, Promise<void>>();
  /** The topics that the group is known to list. */
  readonly #listed = new Set<string>();
  #producer: Promise<Producer> | undefined;
  #isClosed = false;

  constructor(cluster: Cluster, settings: ClientSettings) {
    this.#cluster = cluster;
    this.#settings = settings;
  }

  /** Creates a topic of the application's naming early, before a reader of it can make it an ordinary one. */
  reserve(topic: string): void {
    // The first letter tries again, and reports a failure.
    createDeadLetterTopic(this.#cluster, topic).catch(() => {});
  }

  /** Resolves once it is durable. */
  async send(topic: string, message: Message, obituary: Obituary): Promise<SendResult> {
    const { value, ...fields } = deadLetterOf(message, obituary);
    const [producer] = await Promise.all([this.#open(), this.#prepareShared(topic, obituary.group)]);
    return producer.send(topic, value, fields);
  }

  /** A letter still under way belongs to work that was given up, and will be delivered again. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#producer?.then((producer) => producer.close({ timeoutMs: 0 })).catch(() => {});
  }

  /** Letters that are written side by side share one look at the topic. Later ones look again: it may have been deleted. */
  #prepareShared(topic: string, group: string | undefined): Promise<void> {
    const preparing =
      this.#preparing.get(topic) ?? this.#prepare(topic, group).finally(() => this.#preparing.delete(topic));
    this.#preparing.set(topic, preparing);
    return preparing;
  }

  /** The group lists the topic before the first letter, so that a redrive knows where to look. */
  async #prepare(topic: string, group: string | undefined): Promise<void> {
    await createDeadLetterTopic(this.#cluster, topic);
    if (group === undefined || this.#listed.has(topic)) return;
    await this.#cluster.registry.ensure(paths.deadLetterTopic(group, topic));
    this.#listed.add(topic);
  }

  #open(): Promise<Producer> {
    if (this.#isClosed) throw new MetaqError('CLOSED', 'The consumer was closed.');
    const { zookeeper, zookeeperAuth, sessionTimeoutMs, auth, tls, logger } = this.#settings;
    this.#producer ??= createProducer({
      zookeeper,
      zookeeperAuth,
      sessionTimeoutMs,
      auth,
      tls,
      logger,
    }).catch((error) => {
      this.#producer = undefined;
      throw error;
    });
    return this.#producer;
  }
}
