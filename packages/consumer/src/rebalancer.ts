import { EventEmitter, once } from 'node:events';
import { performance } from '@metaq/common/async';
import { type Cluster, Fetcher, type HealthProblem } from '@metaq/common/client';
import { MetaqError, parsePartition, quote } from '@metaq/common/protocol';
import { allEnded } from './all-ended.ts';
import type { Events } from './events.ts';
import { Group } from './group/group.ts';
import { type Claim, type Ownership, type OwnershipListener, soleOwnership } from './group/ownership.ts';
import { KeyOrder } from './keys/key-move-tracker.ts';
import type { ConsumerSettings } from './options.ts';
import { PartitionReader, type ReaderHost } from './partition/reader.ts';
import { Pauses } from './pauses.ts';
import { ClaimKeeper } from './reading/claim-keeper.ts';
import { Loop } from './retrying-task.ts';
import type { Subscription } from './subscription.ts';
import { comparePlaces, describePlace, keyOf, placeOf, type TopicPartition } from './topic-partition.ts';

interface Held {
  reader: PartitionReader;
  subscription: Subscription;
  topicId: number;
}

/** A handover that takes longer than this is worth a mention in `health()`. */
const SLOW_HANDOVER_MS = 2000;

/** Moves what a consumer reads toward what it should read. Partitions that stay are never touched. */
export class Rebalancer {
  readonly ownership: Ownership;
  readonly #cluster: Cluster;
  readonly #events: Events;
  readonly #readerHost: ReaderHost;
  readonly #loop: Loop;
  readonly #progress = new EventEmitter();
  readonly #subscriptions = new Map<string, Subscription>();
  readonly #held = new Map<string, Held>();
  /** Claims that are no longer read and not yet released. */
  readonly #leaving = new Set<Claim>();
  /** Partitions of its share that it does not hold, and since when. */
  #missing = new Map<string, TopicPartition & { sinceMs: number }>();

  constructor(cluster: Cluster, settings: ConsumerSettings, events: Events) {
    const { group, sharing, consumerId, logger } = settings;
    const listener: OwnershipListener = {
      onChange: () => void this.wake(),
      onClaimed: (claims) => this.#open(claims),
      onLost: (claims) => this.#lose(claims),
      onUnwanted: (claims) => {
        for (const claim of claims) this.#leaving.add(claim);
        void this.wake();
      },
      onBarred: (topic) => {
        for (const { reader } of this.#held.values()) if (reader.claim.topic === topic) reader.stop();
      },
      onRenewed: () => {
        for (const { reader } of [...this.#held.values()]) reader.onReadable();
      },
    };
    const onDone = (): void => {
      this.#progress.emit('done');
      void this.wake();
    };
    const finishedOffset = (place: TopicPartition): number | undefined =>
      this.#held.get(keyOf(place))?.reader.claim.finishedOffset;
    this.#cluster = cluster;
    this.#events = events;
    this.#readerHost = {
      fetcher: new Fetcher(cluster, { ...settings, group: settings.givenGroup }),
      events,
      logger,
      pauses: new Pauses(),
      keeperOf: (claim) => new ClaimKeeper(claim, cluster.routes.clusterId, sharing?.ackObstacle),
      keyOrder: new KeyOrder(cluster, group === undefined ? { finishedOffset } : { group }, logger),
      onDone,
    };
    this.#loop = new Loop(() => this.#pass(), logger);
    this.ownership =
      sharing === undefined
        ? soleOwnership(listener)
        : new Group(cluster, { group: sharing.name, consumerId }, sharing, listener, logger);
    cluster.on('change', listener.onChange);
  }

  /** Resolves once it has done what could be done without waiting for anyone. */
  wake(): Promise<void> {
    return this.#loop.wake();
  }

  add(subscriptions: readonly Subscription[]): void {
    for (const subscription of subscriptions) this.#subscriptions.set(subscription.topic, subscription);
    this.#publishTopics();
  }

  /** No handler for these topics starts after this call. */
  remove(topics: readonly string[]): void {
    for (const topic of topics) this.#subscriptions.delete(topic);
    for (const { reader } of this.#held.values())
      if (!this.#subscriptions.has(reader.claim.topic)) reader.stop();
    this.#publishTopics();
    void this.wake();
  }

  assignment(): TopicPartition[] {
    return Array.from(this.#held.values(), ({ reader }) => placeOf(reader.claim)).sort(comparePlaces);
  }

  readers(): PartitionReader[] {
    return Array.from(this.#held.values(), ({ reader }) => reader);
  }

  readerOf(place: TopicPartition): PartitionReader | undefined {
    return this.#held.get(keyOf(place))?.reader;
  }

  /** It holds for partitions that are claimed later too. */
  setPaused(isPaused: boolean, topic?: string, partition?: string): void {
    this.#readerHost.pauses.set(isPaused, topic, partition);
    for (const { reader } of this.#held.values()) reader.reviewPause();
  }

  problems(): HealthProblem[] {
    const problems = [...this.ownership.problems(), ...this.#loop.problems()];
    for (const topic of this.#subscriptions.keys()) {
      if (!this.#cluster.routes.topic(topic))
        problems.push({ topic, reason: describeMissingTopic(this.#cluster, topic) });
    }
    const note = (place: TopicPartition, reason: string | undefined): void => {
      const link = this.#cluster.link(parsePartition(place.partition).brokerId);
      const stall = link.status === 'up' ? link.connection.problem : null;
      // A full disk holds back no message, and reading on is what an operator wants then.
      const ofBroker = stall?.code === 'DISK_FULL' ? undefined : stall?.message;
      const worst = link.status === 'down' ? link.reason.message : (reason ?? ofBroker);
      if (worst !== undefined) problems.push({ ...placeOf(place), reason: worst });
    };
    for (const { reader } of this.#held.values()) note(reader.claim, reader.problem);
    for (const [key, place] of this.#missing) {
      const isSlow = performance.now() - place.sinceMs > SLOW_HANDOVER_MS;
      if (!this.#held.has(key))
        note(place, isSlow ? 'It is assigned here, and cannot be claimed yet.' : undefined);
    }
    return problems;
  }

  /** Once every topic has been removed: waits for the work in hand, and abandons it when `deadline` aborts. */
  async drain(deadline: AbortSignal): Promise<void> {
    const busy = (): Held[] => [...this.#held.values()].filter(({ reader }) => !reader.isDone);
    while (busy().length > 0 && !deadline.aborted) {
      await once(this.#progress, 'done', { signal: deadline }).catch(() => {});
    }
    for (const { reader } of busy()) {
      const text = `A handler for ${describePlace(reader.claim)} had not ended when the consumer closed. Its work will be delivered again.`;
      this.#readerHost.logger.warn(placeOf(reader.claim), text);
      reader.abandon(new MetaqError('CLOSED', text));
    }
    this.#retireDone();
  }

  close(): void {
    this.#loop.stop();
    this.ownership.close();
  }

  #publishTopics(): void {
    this.ownership.setTopics(new Map(Array.from(this.#subscriptions, ([topic, { tags }]) => [topic, tags])));
  }

  async #pass(): Promise<void> {
    this.#plan();
    this.#retireDone();
    const leaving = [...this.#leaving];
    if (leaving.length > 0) {
      await this.ownership.release(leaving);
      for (const claim of leaving) this.#leaving.delete(claim);
      // The plan is old by now.
      return void this.wake();
    }
    const missing = [...this.#missing.values()];
    await allEnded(
      Array.from(this.#subscriptions.values(), ({ topic, start }) => {
        const partitions = missing.filter((place) => place.topic === topic).map(({ partition }) => partition);
        return this.ownership.claim(topic, partitions, start);
      }),
    );
  }

  /** Stops the readers that are outside its share, and lists the partitions that it lacks. */
  #plan(): void {
    const kept = new Set<Held>();
    const before = this.#missing;
    this.#missing = new Map();
    for (const [topic, subscription] of this.#subscriptions) {
      const route = this.#cluster.routes.topic(topic);
      for (const partition of route ? this.ownership.shareOf(route) : []) {
        const key = keyOf({ topic, partition });
        const held = this.#held.get(key);
        if (!held)
          this.#missing.set(key, before.get(key) ?? { topic, partition, sinceMs: performance.now() });
        else if (held.subscription === subscription && held.topicId === route?.id) kept.add(held);
      }
    }
    for (const held of this.#held.values()) if (!kept.has(held)) held.reader.stop();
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
      const reader = new PartitionReader(claim, { topicId, tags: subscription.tags }, this.#readerHost);
      reader.onReadable = subscription.delivery(reader);
      this.#held.set(keyOf(claim), { reader, subscription, topicId });
      opened.push(reader);
    }
    this.#announce('assigned', opened);
    for (const reader of opened) reader.onReadable();
  }

  #retireDone(): void {
    const done = Array.from(this.#held.values(), ({ reader }) => reader).filter(({ isDone }) => isDone);
    for (const reader of done) this.#retire(reader);
    this.#announce('revoked', done);
  }

  #lose(claims: Claim[]): void {
    const lost = claims.flatMap((claim) => {
      const reader = this.#held.get(keyOf(claim))?.reader;
      return reader?.claim === claim ? [reader] : [];
    });
    for (const reader of lost) this.#retire(reader);
    const reason = new MetaqError('ABORTED', 'The consumer has lost this partition.');
    for (const reader of lost) reader.abandon(reason);
    this.#announce('lost', lost);
  }

  #retire({ claim }: PartitionReader): void {
    this.#held.delete(keyOf(claim));
    this.#leaving.add(claim);
  }

  #announce(event: 'assigned' | 'revoked' | 'lost', readers: PartitionReader[]): void {
    if (readers.length > 0)
      this.#events.emit(
        event,
        readers.map(({ claim }) => placeOf(claim)),
      );
  }
}

export function describeMissingTopic({ routes, registry }: Cluster, topic: string): string {
  const hasBroker = [...routes.brokers.values()].some(({ registered }) => registered);
  const cause = hasBroker ? '' : ` No broker is registered at ${registry.address}.`;
  return `The topic ${quote(topic)} does not exist.${cause} Waiting for a broker to create it.`;
}
