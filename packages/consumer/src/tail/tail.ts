import { type ClusterClient, Fetcher, type TopicRoute } from '@metaq/common/client';
import {
  checkName,
  type Gap,
  type Logger,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  type Partition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import { checkAccess, openTopic, partitionCounts } from '../brokers/requests.ts';
import { type From, proposeStart, StartOffsetResolver } from '../brokers/start-offset-resolver.ts';
import { KeyMoveTracker } from '../keys/key-move-tracker.ts';
import type { Message } from '../messages/message.ts';
import { claimWithoutGroup } from '../partition/claim.ts';
import { PartitionReader } from '../partition/reader.ts';
import { type Bookmark, TailPositionTracker } from './bookmark.ts';

export type { Bookmark };

/** A tail cannot start without its topic, so it waits longer for the brokers than a subscription does. */
const CREATE_TIMEOUT_MS = 10_000;

export interface TailListener {
  /** The tail's `next`, which returned nothing, may have a message now. */
  onReadable(): void;
  onGap(gap: Gap & { partition: Partition }): void;
  /** The tail has failed, and cannot continue. */
  onFailure(error: MetaqError): void;
}

export interface TailOptions {
  from: From | Bookmark;
  tags?: readonly string[];
}

interface SharedByTails {
  cluster: ClusterClient;
  fetcher: Fetcher;
  logger: Logger;
}

/** Opens tails, and owns what they share: one ZooKeeper session, the connections to the brokers and one fetch budget. */
export class TopicTailFactory {
  readonly #shared: SharedByTails;
  /** How many tails of each topic are open or opening. */
  readonly #counts = new Map<string, number>();

  constructor(cluster: ClusterClient, maxBufferBytes: number, logger: Logger) {
    this.#shared = { cluster, logger, fetcher: new Fetcher(cluster, { group: undefined, maxBufferBytes }) };
  }

  /** The caller must close the tail. */
  async open(topic: string, { from, tags }: TailOptions): Promise<TopicTail> {
    checkName('topic', topic);
    for (const tag of tags ?? []) checkName('tag', tag);
    const { cluster } = this.#shared;
    this.#count(topic, 1);
    try {
      const existing = await cluster.routes.refresh(topic);
      const route = existing ?? (await this.#create(topic));
      this.#checkRoom(route);
      await checkAccess(cluster, route, undefined);
      const isBookmark = typeof from === 'object' && 'topicId' in from;
      const start = isBookmark ? startAt(from, route) : await proposeStart(cluster, existing, from);
      const bookmark = isBookmark
        ? from
        : { topicId: route.id, at: start.at, offsets: new Map(), anchors: new Map() };
      const tail = new TopicTail(this.#shared, route, { start, bookmark, tags }, () =>
        this.#count(topic, -1),
      );
      if (from === 'latest') await tail.anchorStart(start.at as number);
      return tail;
    } catch (error) {
      this.#count(topic, -1);
      throw error;
    }
  }

  close(): Promise<void> {
    return this.#shared.cluster.close();
  }

  /** Has the brokers create a topic. Its error is retriable unless they have all declined. */
  async #create(topic: string): Promise<TopicRoute> {
    const { route, isDeclined } = await openTopic(this.#shared.cluster, topic, CREATE_TIMEOUT_MS);
    if (route) return route;
    if (isDeclined) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)}.`);
    throw new MetaqError(
      'BROKER_UNAVAILABLE',
      `There is no topic ${quote(topic)} yet, and a broker that might create it is slow or down. Try again.`,
    );
  }

  /** The tails share their fetches, and one fetch may name no more partitions than a broker can have. */
  #checkRoom(route: TopicRoute): void {
    const totals = new Map<number, number>();
    for (const [topic, tails] of this.#counts) {
      const followed = this.#shared.cluster.routes.topic(topic);
      for (const [brokerId, count] of followed ? partitionCounts(followed) : [])
        totals.set(brokerId, (totals.get(brokerId) ?? 0) + tails * count);
    }
    for (const brokerId of partitionCounts(route).keys()) {
      if ((totals.get(brokerId) ?? 0) <= MAX_PARTITIONS_PER_BROKER) continue;
      const text = `The followers here may read ${MAX_PARTITIONS_PER_BROKER} partitions of broker ${brokerId} between them. Try again, ask another broker, or receive in a group.`;
      throw new MetaqError('TOO_MANY_CONNECTIONS', text);
    }
  }

  #count(topic: string, change: number): void {
    const count = (this.#counts.get(topic) ?? 0) + change;
    this.#counts.set(topic, count);
    if (count > 0) return;
    this.#counts.delete(topic);
    this.#shared.cluster.routes.unwatch(topic);
  }
}

function startAt({ topicId, at, offsets }: Bookmark, route: TopicRoute): StartNode {
  if (topicId !== route.id) {
    const text = `That position is in another topic, or in one that was deleted before ${quote(route.name)} was created.`;
    throw new MetaqError('OFFSET_OUT_OF_RANGE', text);
  }
  const entries = Array.from(partitionCounts(route), ([brokerId, length]) => [
    brokerId,
    Array.from({ length }, (_, index) => offsets.get(partitionName(brokerId, index)) ?? null),
  ]);
  return { at, offsets: Object.fromEntries(entries) };
}

/**
 * Follows every partition of a topic without a group, for the HTTP event stream. It owns one reader for each partition
 * and a bookmark, keeps each partition and each key in order, and reads only when it is asked for a message.
 */
export class TopicTail {
  readonly #shared: SharedByTails;
  readonly #route: TopicRoute;
  readonly #bookmarker: TailPositionTracker;
  readonly #start: StartOffsetResolver;
  readonly #tags: TailOptions['tags'];
  readonly #keyMoves: KeyMoveTracker;
  readonly #onClose: () => void;
  readonly #readers = new Map<Partition, PartitionReader>();
  /** The readers that may have a message, with the one that has waited longest first. */
  readonly #ready = new Set<PartitionReader>();
  #listener: TailListener | undefined;
  #isClosed = false;

  /** `bookmark` is the same position as `start`, as precisely as a bookmark can tell it. */
  constructor(
    shared: SharedByTails,
    route: TopicRoute,
    { start, bookmark, tags }: { start: StartNode; bookmark: Bookmark; tags: TailOptions['tags'] },
    onClose: () => void,
  ) {
    const { cluster, logger } = shared;
    this.#shared = shared;
    this.#route = route;
    this.#start = new StartOffsetResolver(cluster, route.name, start, this.#review, bookmark.anchors);
    this.#bookmarker = new TailPositionTracker(
      cluster,
      route.name,
      bookmark,
      (partition) => this.#readers.get(partition)?.progress.readOffset ?? this.#start.offsetOf(partition),
    );
    this.#tags = tags;
    this.#onClose = onClose;
    this.#keyMoves = new KeyMoveTracker(
      cluster,
      { finishedOffset: ({ partition }) => this.#readers.get(partition)?.progress.readOffset },
      logger,
    );
  }

  /** The bookmark changes as the tail reads, and is never past the messages that `next` has returned. */
  get bookmark(): Bookmark {
    return this.#bookmarker.bookmark;
  }

  /** Call this before `begin`, if the tail starts at the ends of the logs. */
  anchorStart(atMs: number): Promise<void> {
    return this.#bookmarker.anchorStart(atMs);
  }

  begin(listener: TailListener): void {
    this.#listener = listener;
    this.#shared.cluster.on('change', this.#review);
    this.#review();
  }

  next(): Message | undefined {
    for (const reader of this.#ready) {
      const { claim, progress } = reader;
      const before = progress.readOffset;
      const message = reader.read();
      this.#ready.delete(reader);
      if (progress.readOffset !== before)
        this.#bookmarker.noteProgress(claim.partition, progress.readOffset, message?.timestamp);
      if (!message) continue;
      progress.finish(before, progress.readOffset, progress.generation);
      this.#ready.add(reader);
      return message;
    }
    return undefined;
  }

  /** Frees the memory of what the tail has fetched ahead, for other tails. The next read fetches it again. */
  giveBack(): void {
    for (const reader of this.#readers.values()) {
      reader.dropFetched();
      this.#ready.add(reader);
    }
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#shared.cluster.off('change', this.#review);
    for (const partition of this.#readers.keys()) this.#drop(partition);
    this.#keyMoves.close();
    this.#bookmarker.close();
    this.#onClose();
  }

  readonly #review = (changed?: string): void => {
    const { name, id } = this.#route;
    if (this.#isClosed || (changed !== undefined && changed !== name)) return;
    const route = this.#shared.cluster.routes.topic(name);
    if (route?.id !== id) {
      this.#listener?.onFailure(
        new MetaqError('UNKNOWN_TOPIC', `The topic ${quote(name)} has been deleted.`),
      );
      return;
    }
    const readable = new Set(route.readable);
    for (const partition of this.#readers.keys()) if (!readable.has(partition)) this.#drop(partition);
    for (const partition of readable) if (!this.#readers.has(partition)) this.#open(partition);
    this.#listener?.onReadable();
  };

  #open(partition: Partition): void {
    const offset = this.#start.offsetOf(partition);
    if (offset === undefined) return;
    const reader = new PartitionReader(claimWithoutGroup({ topic: this.#route.name, partition }, offset), {
      fetcher: this.#shared.fetcher,
      // The broker is given no tags, since each set of them would need fetches of its own.
      source: { topicId: this.#route.id },
      tags: this.#tags,
      keyMoves: this.#keyMoves,
      onGap: (gap) => !this.#isClosed && this.#listener?.onGap({ partition, ...gap }),
      onError: (error) => {
        // A partition that has gone is dropped when the topic's route shows it.
        if (!error.retriable && error.code !== 'UNKNOWN_PARTITION') this.#listener?.onFailure(error);
      },
    });
    reader.attach({
      wake: () => {
        if (reader.isStopped) return;
        this.#ready.add(reader);
        this.#listener?.onReadable();
      },
    });
    this.#readers.set(partition, reader);
    this.#bookmarker.noteStart(partition, offset);
    this.#ready.add(reader);
  }

  #drop(partition: Partition): void {
    const reader = this.#readers.get(partition) as PartitionReader;
    reader.stop();
    this.#ready.delete(reader);
    this.#readers.delete(partition);
    this.#bookmarker.forget(partition);
  }
}
