import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS } from '@metaq/common/records';
import type { Registry } from '@metaq/common/zookeeper';
import type { Clock } from '../../clock.ts';
import type { Reloaded, Reloader } from '../../config/reload.ts';
import type { Replication } from '../../replication/replication.ts';
import type { Principal } from '../../security/principal.ts';
import type { HostedTopics } from '../../topics/hosted-topics.ts';
import type { TopicListing } from '../../topics/topic-listing.ts';
import { type DrainChange, setDrain } from './drains.ts';
import { removeBroker, removeReplica } from './removals.ts';
import { configureTopic, deleteTopic, type TopicChange } from './topic-changes.ts';

export interface AdminOptions {
  registry: Registry;
  topics: HostedTopics;
  listing: TopicListing;
  replication: Replication;
  reloader: Reloader;
  clock: Clock;
  logger: Logger;
}

/** Makes the changes that operators ask for. Any leader may write them to ZooKeeper, where all brokers see them. */
export class AdminApi {
  readonly #options: AdminOptions;

  constructor(options: AdminOptions) {
    this.#options = options;
  }

  /** A member of a group needs no admin right to create a topic with exactly the settings of a dead-letter topic. */
  configureTopic(principal: Principal, change: TopicChange): Promise<void> {
    const { registry, topics, replication, clock } = this.#options;
    const isForDeadLetters = change.isNew && isDeepStrictEqual({ ...change.settings }, DEAD_LETTER_SETTINGS);
    if (isForDeadLetters && principal.hasGroups) principal.checkPublish(change.topic);
    else principal.checkAdmin('create or alter topics');
    replication.checkLeading();
    return configureTopic(registry, topics, clock, change);
  }

  async deleteTopic(principal: Principal, topic: string, topicId: number): Promise<void> {
    this.#checkAllowed(principal, 'delete topics');
    const wasDeletedNow = await deleteTopic(this.#options.registry, topic, topicId);
    if (wasDeletedNow) this.#options.logger.info({ topic }, 'An operator has deleted a topic');
  }

  /** Resolves when this broker has acted on what ZooKeeper says of the topic. */
  syncTopic(principal: Principal, topic: string): Promise<void> {
    this.#checkAllowed(principal, 'change topics');
    return this.#options.listing.sync(topic);
  }

  setDrain(principal: Principal, change: DrainChange): Promise<void> {
    this.#checkAllowed(principal, 'drain brokers');
    return setDrain(this.#options.registry, change);
  }

  async removeBroker(principal: Principal, brokerId: number, acceptsLoss: boolean): Promise<void> {
    this.#checkAllowed(principal, 'remove brokers');
    await removeBroker(this.#options.registry, brokerId, acceptsLoss);
    this.#options.logger.info({ brokerId }, 'An operator has removed a broker');
  }

  async removeReplica(principal: Principal, brokerId: number, replicaId: number): Promise<void> {
    this.#checkAllowed(principal, 'remove replicas');
    await removeReplica(this.#options.registry, brokerId, replicaId);
    this.#options.logger.info({ brokerId, replicaId }, 'An operator has removed a replica');
  }

  /** Reads this replica's server.ini again. Unlike the other changes, it also works on a follower. */
  reload(principal: Principal): Promise<Reloaded> {
    principal.checkAdmin('reload settings');
    return this.#options.reloader.reload();
  }

  #checkAllowed(principal: Principal, action: string): void {
    principal.checkAdmin(action);
    this.#options.replication.checkLeading();
  }
}
