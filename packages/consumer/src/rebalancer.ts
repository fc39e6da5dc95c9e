import { EventEmitter, once } from 'node:events';
import { allEnded, performance } from '@metaq/common/async';
import { type ClusterClient, Fetcher, type HealthProblem } from '@metaq/common/client';
import { MetaqError, parsePartition, quote } from '@metaq/common/protocol';
import type { Encoding } from '@metaq/common/records';
import type { StartOffsetResolver } from './brokers/start-offset-resolver.ts';
import type { ConsumerEventReporter } from './events.ts';
import { ZooKeeperConsumerCoordinator } from './group/group.ts';
import type { Tags } from './group/group-config.ts';
import { type Ownership, type OwnershipListener, soleOwnership } from './group/ownership.ts';
import { KeyMoveTracker } from './keys/key-move-tracker.ts';
import type { ConsumerSettings } from './options.ts';
import type { Claim } from './partition/claim.ts';
import { PartitionReader, type ReaderClient } from './partition/reader.ts';
import { PausedPartitions } from './pauses.ts';
import { RetryingTask } from './retrying-task.ts';
import {
  compareTopicPartitions,
  describePartition,
  keyOf,
  type TopicPartition,
  topicPartitionOf,
} from './topic-partition.ts';

/** How the messages of one call of `subscribe` or `messages` reach the application. */
export interface Delivery {
  clientFor(reader: PartitionReader): ReaderClient;
  /** The option of that call that rules `tx.ack` out, if any does. */
  ackConflict?: string | undefined;
  encoding: Encoding | undefined;
}

/** One topic that a consumer reads. */
export interface Subscription {
  readonly topic: string;
  readonly tags: Tags;
  readonly start: StartOffsetResolver;
  readonly delivery: Delivery;
}

interface OpenPartition {
  reader: PartitionReader;
  subscription: Subscription;
  topicId: number;
}

/** A handover that takes longer than this shows in `health()`. */
const SLOW_HANDOVER_MS = 2000;

/**
 * Owns a consumer's partition readers, and keeps them in line with its assignment: it stops and releases the partitions
 * that it should no longer read, and claims the missing ones. A partition that stays is never interrupted.
 */
export class Rebalancer {
  readonly ownership: Ownership;
  readonly #cluster: ClusterClient;
  readonly #events: ConsumerEventReporter;
  readonly #settings: ConsumerSettings;
  readonly #fetcher: Fetcher;
  readonly #keyMoves: KeyMoveTracker;
  readonly #pauses = new PausedPartitions();
  readonly #task: RetryingTask;
  readonly #readerEvents = new EventEmitter();
  readonly #subscriptions = new Map<string, Subscription>();
  readonly #partitions = new Map<string, OpenPartition>();
  /** The claims whose readers have ended, and which have not been released yet. */
  readonly #leaving = new Set<Claim>();
  /** The assigned partitions that the consumer has not claimed yet, and since when. */
  #missing = new Map<string, TopicPartition & { sinceMs: number }>();

  constructor(cluster: ClusterClient, settings: ConsumerSettings, events: ConsumerEventReporter) {
    const { group, groupSettings, consumerId, logger } = settings;
    const listener: OwnershipListener = {
      onChange: () => void this.wake(),
      onClaimed: (claims) => this.#open(claims),
      onLost: (claims) => this.#lose(claims),
      onUnwanted: (claims) => {
        for (const claim of claims) this.#leaving.add(claim);
        void this.wake();
      },
      onExcluded: (topic) => {
        for (const { reader } of this.#partitions.values()) if (reader.claim.topic === topic) reader.stop();
      },
      onRenewed: () => {
        for (const { reader } of [...this.#partitions.values()]) reader.wake();
      },
    };
    const finishedOffset = (topicPartition: TopicPartition): number | undefined =>
      this.#partitions.get(keyOf(topicPartition))?.reader.progress.finishedOffset;
    this.#cluster = cluster;
    this.#events = events;
    this.#settings = settings;
    this.#fetcher = new Fetcher(cluster, { ...settings, group: settings.givenGroup });
    this.#keyMoves = new KeyMoveTracker(
      cluster,
      group === undefined ? { finishedOffset } : { group },
      logger,
    );
    this.#task = new RetryingTask(() => this.#rebalance(), logger);
    this.ownership =
      groupSettings === undefined
        ? soleOwnership(listener)
        : new ZooKeeperConsumerCoordinator(
            cluster,
            { group: groupSettings.name, consumerId },
            groupSettings,
            listener,
            logger,
          );
    cluster.on('change', listener.onChange);
  }

  /** Rebalances, and resolves once all is done that needs no other member. */
  wake(): Promise<void> {
    return this.#task.run();
  }

  add(subscriptions: readonly Subscription[]): void {
    for (const subscription of subscriptions) this.#subscriptions.set(subscription.topic, subscription);
    this.#publishTopics();
  }

  /** No handler for these topics starts after this call. */
  remove(topics: readonly string[]): void {
    for (const topic of topics) this.#subscriptions.delete(topic);
    for (const { reader } of this.#partitions.values())
      if (!this.#subscriptions.has(reader.claim.topic)) reader.stop();
    this.#publishTopics();
    void this.wake();
  }

  assignment(): TopicPartition[] {
    return Array.from(this.#partitions.values(), ({ reader }) => topicPartitionOf(reader.claim)).sort(
      compareTopicPartitions,
    );
  }

  readers(): PartitionReader[] {
    return Array.from(this.#partitions.values(), ({ reader }) => reader);
  }

  readerOf(topicPartition: TopicPartition): PartitionReader | undefined {
    return this.#partitions.get(keyOf(topicPartition))?.reader;
  }

  /** The setting also applies to partitions that are claimed later. */
  setPaused(isPaused: boolean, topic?: string, partition?: string): void {
    this.#pauses.set(isPaused, topic, partition);
    for (const { reader } of this.#partitions.values()) reader.setPaused(this.#pauses.has(reader.claim));
  }

  problems(): HealthProblem[] {
    const problems = [...this.ownership.problems(), ...this.#task.problems()];
    for (const topic of this.#subscriptions.keys()) {
      if (!this.#cluster.routes.topic(topic))
        problems.push({ topic, reason: describeMissingTopic(this.#cluster, topic) });
    }
    const note = (topicPartition: TopicPartition, reason: string | undefined): void => {
      const link = this.#cluster.link(parsePartition(topicPartition.partition).brokerId);
      const stall = link.status === 'up' ? link.connection.problem : null;
      // A broker with a full disk still serves fetches, so that is no problem for a consumer.
      const ofBroker = stall?.code === 'DISK_FULL' ? undefined : stall?.message;
      const worst = link.status === 'down' ? link.reason.message : (reason ?? ofBroker);
      if (worst !== undefined) problems.push({ ...topicPartitionOf(topicPartition), reason: worst });
    };
    for (const { reader } of this.#partitions.values()) note(reader.claim, reader.problem);
    for (const [key, topicPartition] of this.#missing) {
      const isSlow = performance.now() - topicPartition.sinceMs > SLOW_HANDOVER_MS;
      if (!this.#partitions.has(key))
        note(
          topicPartition,
          isSlow ? 'The partition is assigned to this consumer, and cannot be claimed yet.' : undefined,
        );
    }
    return problems;
  }

  /**
   * Call this after removing every topic. It waits for the running handlers, and abandons them when `deadline` aborts.
   */
  async drain(deadline: AbortSignal): Promise<void> {
    const busy = (): OpenPartition[] => [...this.#partitions.values()].filter(({ reader }) => !reader.isDone);
    while (busy().length > 0 && !deadline.aborted) {
      await once(this.#readerEvents, 'done', { signal: deadline }).catch(() => {});
    }
    for (const { reader } of busy()) {
      const text = `A handler for ${describePartition(reader.claim)} had not ended when the consumer closed. Its work will be delivered again.`;
      this.#settings.logger.warn(topicPartitionOf(reader.claim), text);
      reader.abandon(new MetaqError('CLOSED', text));
    }
    this.#retireDone();
  }

  close(): void {
    this.#task.stop();
    this.ownership.close();
  }

  #publishTopics(): void {
    this.ownership.setTopics(new Map(Array.from(this.#subscriptions, ([topic, { tags }]) => [topic, tags])));
  }

  async #rebalance(): Promise<void> {
    this.#plan();
    this.#retireDone();
    const leaving = [...this.#leaving];
    if (leaving.length > 0) {
      await this.ownership.release(leaving);
      for (const claim of leaving) this.#leaving.delete(claim);
      // The assignment may have changed during the release.
      return void this.wake();
    }
    const missing = [...this.#missing.values()];
    await allEnded(
      Array.from(this.#subscriptions.values(), ({ topic, start }) => {
        const partitions = missing
          .filter((topicPartition) => topicPartition.topic === topic)
          .map(({ partition }) => partition);
        return this.ownership.claim(topic, partitions, start);
      }),
    );
  }

  /**
   * Stops the readers of partitions that are no longer assigned, and lists the assigned partitions that have no reader.
   */
  #plan(): void {
    const kept = new Set<OpenPartition>();
    const before = this.#missing;
    this.#missing = new Map();
    for (const [topic, subscription] of this.#subscriptions) {
      const route = this.#cluster.routes.topic(topic);
      for (const partition of route ? this.ownership.assignmentOf(route) : []) {
        const key = keyOf({ topic, partition });
        const open = this.#partitions.get(key);
        if (!open)
          this.#missing.set(key, before.get(key) ?? { topic, partition, sinceMs: performance.now() });
        else if (open.subscription === subscription && open.topicId === route?.id) kept.add(open);
      }
    }
    for (const open of this.#partitions.values()) if (!kept.has(open)) open.reader.stop();
  }

  #open(claims: Claim[]): void {
    const opened: PartitionReader[] = [];
    for (const claim of claims) {
      const subscription = this.#subscriptions.get(claim.topic);
      const topicId = this.#cluster.routes.topic(claim.topic)?.id;
      if (!subscription || topicId === undefined) {
        this.#leaving.add(claim);
        void this.wake();
        continue;
      }
      const reader = this.#newReader(claim, topicId, subscription);
      this.#partitions.set(keyOf(claim), { reader, subscription, topicId });
      opened.push(reader);
    }
    this.#announce('assigned', opened);
    for (const reader of opened) reader.wake();
  }

  #newReader(claim: Claim, topicId: number, { tags, delivery }: Subscription): PartitionReader {
    const { logger, groupSettings } = this.#settings;
    const partition = topicPartitionOf(claim);
    const reader = new PartitionReader(claim, {
      fetcher: this.#fetcher,
      source: { topicId, tags },
      tags,
      encoding: delivery.encoding,
      keyMoves: this.#keyMoves,
      clusterId: this.#cluster.routes.clusterId,
      ackConflict: delivery.ackConflict ?? groupSettings?.ackConflict,
      onGap: (gap) => this.#events.emit('gap', { ...partition, ...gap }),
      onError({ code, message }) {
        const text = `Fetching ${describePartition(claim)} failed, and will be tried again. ${message}`;
        logger.warn({ ...partition, code }, text);
      },
      onDone: () => {
        this.#readerEvents.emit('done');
        void this.wake();
      },
    });
    reader.setPaused(this.#pauses.has(claim));
    reader.attach(delivery.clientFor(reader));
    return reader;
  }

  #retireDone(): void {
    const done = Array.from(this.#partitions.values(), ({ reader }) => reader).filter(({ isDone }) => isDone);
    for (const reader of done) this.#retire(reader);
    this.#announce('revoked', done);
  }

  #lose(claims: Claim[]): void {
    const lost = claims.flatMap((claim) => {
      const reader = this.#partitions.get(keyOf(claim))?.reader;
      return reader?.claim === claim ? [reader] : [];
    });
    for (const reader of lost) this.#retire(reader);
    const reason = new MetaqError('ABORTED', 'The consumer has lost this partition.');
    for (const reader of lost) reader.abandon(reason);
    this.#announce('lost', lost);
  }

  #retire({ claim }: PartitionReader): void {
    this.#partitions.delete(keyOf(claim));
    this.#leaving.add(claim);
  }

  #announce(event: 'assigned' | 'revoked' | 'lost', readers: PartitionReader[]): void {
    if (readers.length > 0)
      this.#events.emit(
        event,
        readers.map(({ claim }) => topicPartitionOf(claim)),
      );
  }
}

export function describeMissingTopic({ routes, registry }: ClusterClient, topic: string): string {
  const hasBroker = [...routes.brokers.values()].some(({ registered }) => registered);
  const cause = hasBroker ? '' : ` No broker is registered at ${registry.address}.`;
  return `The topic ${quote(topic)} does not exist.${cause} Waiting for a broker to create it.`;
}
