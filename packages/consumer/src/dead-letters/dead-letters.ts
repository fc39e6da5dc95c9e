import type { ClientSettings, Cluster } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import { paths } from '@metaq/common/registry';
import { createProducer, type Producer, type SendResult } from '@metaq/producer';
import type { Message } from '../message.ts';
import { createDeadLetterTopic } from './dead-letter-topic.ts';
import { deadLetterOf, type Obituary } from './letter.ts';

/** Writes a consumer's dead letters, through a producer that it opens for the first. */
export class DeadLetters {
  readonly #cluster: Cluster;
  readonly #settings: ClientSettings;
  /** The topics that are ready for letters, or being made so. */
  readonly #prepared = new Map<string, Promise<void>>();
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
    const [producer] = await Promise.all([this.#open(), this.#prepareOnce(topic, obituary.group)]);
    return producer.send(topic, value, fields);
  }

  /** A letter still under way belongs to work that was given up, and will be delivered again. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#producer?.then((producer) => producer.close({ timeoutMs: 0 })).catch(() => {});
  }

  #prepareOnce(topic: string, group: string | undefined): Promise<void> {
    const prepared =
      this.#prepared.get(topic) ??
      this.#prepare(topic, group).catch((error) => {
        this.#prepared.delete(topic);
        throw error;
      });
    this.#prepared.set(topic, prepared);
    return prepared;
  }

  /** The group lists the topic before the first letter, so that a redrive knows where to look. */
  async #prepare(topic: string, group: string | undefined): Promise<void> {
    await createDeadLetterTopic(this.#cluster, topic);
    if (group !== undefined) await this.#cluster.registry.ensure(paths.deadLetterTopic(group, topic));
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
