import { type Cluster, type FetchBuffer, Fetcher, type TopicRoute } from '@metaq/common/client';
import {
  checkName,
  type Gap,
  type Logger,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  type Partition,
  parsePartition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import { checkAdmission, openTopic, partitionCounts } from '../brokers/requests.ts';
import { proposeStart, StartingPoint } from '../brokers/starting-point.ts';
import { KeyOrder } from '../keys/key-move-tracker.ts';
import { KeyHold } from '../keys/key-ordered-buffer.ts';
import { Cursor } from '../messages/cursor.ts';
import type { Message } from '../messages/message.ts';
import type { From } from '../options.ts';
import { type Bookmark, Bookmarker } from './bookmark.ts';

export type { Bookmark };

export interface TailListener {
  /** `next`, which had nothing, may have something. */
  onReadable(): void;
  onGap(gap: Gap & { partition: Partition }): void;
  /** It cannot go on. */
  onFailure(error: MetaqError): void;
}

export interface TailOptions {
  from: From | Bookmark;
  tags?: readonly string[];
}

interface Place {
  partition: Partition;
  feed: FetchBuffer;
  hold: KeyHold;
  cursor: Cursor;
}

interface TailStart {
  start: StartNode;
  /** The same place, as far as a bookmark can tell it. */
  bookmark: Bookmark;
  tags: TailOptions['tags'];
}

interface TailHost {
  cluster: Cluster;
  fetcher: Fetcher;
  logger: Logger;
}

/** Many readers with no group, which share one ZooKeeper session, their connections and one budget of bytes. */
export class Tails {
  readonly #host: TailHost;
  /** By topic, those that are open or opening. */
  readonly #counts = new Map<string, number>();

  constructor(cluster: Cluster, maxBufferBytes: number, logger: Logger) {
    this.#host = { cluster, logger, fetcher: new Fetcher(cluster, { group: undefined, maxBufferBytes }) };
  }

  /** The caller closes the tail. */
  async open(topic: string, { from, tags }: TailOptions): Promise<Tail> {
    checkName('topic', topic);
    for (const tag of tags ?? []) checkName('tag', tag);
    const { cluster } = this.#host;
    this.#count(topic, 1);
    try {
      const existing = await cluster.routes.refresh(topic);
      const route = existing ?? (await openTopic(cluster, topic));
      if (!route) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)}.`);
      this.#checkRoom(route);
      await checkAdmission(cluster, route, undefined);
      const isBookmark = typeof from === 'object' && 'topicId' in from;
      const start = isBookmark ? startAt(from, route) : await proposeStart(cluster, existing, from);
      const bookmark = isBookmark
        ? from
        : { topicId: route.id, at: start.at, offsets: new Map(), anchors: new Map() };
      const tail = new Tail(this.#host, route, { start, bookmark, tags }, () => this.#count(topic, -1));
      if (from === 'latest') await tail.anchorStart(start.at as number);
      return tail;
    } catch (error) {
      this.#count(topic, -1);
      throw error;
    }
  }

  close(): Promise<void> {
    return this.#host.cluster.close();
  }

  /** The tails share their fetches, and one fetch may name no more partitions than a broker can have. */
  #checkRoom(route: TopicRoute): void {
    const totals = new Map<number, number>();
    for (const [topic, tails] of this.#counts) {
      const followed = this.#host.cluster.routes.topic(topic);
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
    this.#host.cluster.routes.unwatch(topic);
  }
}

function startAt({ topicId, at, offsets }: Bookmark, route: TopicRoute): StartNode {
  if (topicId !== route.id) {
    const text = `That place is in another topic, or in one that was deleted before ${quote(route.name)} was created.`;
    throw new MetaqError('OFFSET_OUT_OF_RANGE', text);
  }
  const entries = Array.from(partitionCounts(route), ([brokerId, length]) => [
    brokerId,
    Array.from({ length }, (_, index) => offsets.get(partitionName(brokerId, index)) ?? null),
  ]);
  return { at, offsets: Object.fromEntries(entries) };
}

/** Reads every partition of a topic, each in order and each key in order, no faster than it is asked. */
export class Tail {
  readonly #host: TailHost;
  readonly #route: TopicRoute;
  readonly #bookmarker: Bookmarker;
  readonly #start: StartingPoint;
  readonly #tags: TailOptions['tags'];
  readonly #keyOrder: KeyOrder;
  readonly #onClose: () => void;
  readonly #places = new Map<Partition, Place>();
  /** Those that may have a message, longest unserved first. */
  readonly #line = new Set<Place>();
  #listener: TailListener | undefined;
  #isClosed = false;

  constructor(host: TailHost, route: TopicRoute, { start, bookmark, tags }: TailStart, onClose: () => void) {
    const { cluster, logger } = host;
    this.#host = host;
    this.#route = route;
    this.#start = new StartingPoint(cluster, route.name, start, this.#review, bookmark.anchors);
    this.#bookmarker = new Bookmarker(
      cluster,
      route.name,
      bookmark,
      (partition) => this.#places.get(partition)?.cursor.offset ?? this.#start.offsetOf(partition),
    );
    this.#tags = tags;
    this.#onClose = onClose;
    this.#keyOrder = new KeyOrder(
      cluster,
      { finishedOffset: ({ partition }) => this.#places.get(partition)?.cursor.offset },
      logger,
    );
  }

  /** Never past what `next` has given. It changes as the tail goes on. */
  get bookmark(): Bookmark {
    return this.#bookmarker.bookmark;
  }

  /** Call it before `begin`, if the tail starts at the ends of the logs. */
  anchorStart(atMs: number): Promise<void> {
    return this.#bookmarker.anchorStart(atMs);
  }

  begin(listener: TailListener): void {
    this.#listener = listener;
    this.#host.cluster.on('change', this.#review);
    this.#review();
  }

  next(): Message | undefined {
    for (const place of this.#line) {
      this.#line.delete(place);
      const { partition, cursor } = place;
      const before = cursor.offset;
      const message = cursor.next();
      if (cursor.offset !== before)
        this.#bookmarker.noteProgress(partition, cursor.offset, message?.timestamp);
      if (!message) continue;
      this.#line.add(place);
      return message;
    }
    return undefined;
  }

  /** Leaves what it has fetched ahead to other tails. It fetches that anew when it is next asked. */
  giveBack(): void {
    for (const place of this.#places.values()) {
      place.feed.giveBack();
      this.#line.add(place);
    }
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#host.cluster.off('change', this.#review);
    for (const partition of this.#places.keys()) this.#drop(partition);
    this.#keyOrder.close();
    this.#bookmarker.close();
    this.#onClose();
  }

  readonly #review = (changed?: string): void => {
    const { name, id } = this.#route;
    if (this.#isClosed || (changed !== undefined && changed !== name)) return;
    const route = this.#host.cluster.routes.topic(name);
    if (route?.id !== id) {
      this.#listener?.onFailure(
        new MetaqError('UNKNOWN_TOPIC', `The topic ${quote(name)} has been deleted.`),
      );
      return;
    }
    const readable = new Set(route.readable);
    for (const partition of this.#places.keys()) if (!readable.has(partition)) this.#drop(partition);
    for (const partition of readable) if (!this.#places.has(partition)) this.#open(partition);
    this.#listener?.onReadable();
  };

  #open(partition: Partition): void {
    const offset = this.#start.offsetOf(partition);
    if (offset === undefined) return;
    const source = { topic: this.#route.name, partition };
    const wake = (): void => {
      this.#line.add(place);
      this.#listener?.onReadable();
    };
    // With no tags: each set of them would have fetches of its own.
    const feed = this.#host.fetcher.open({ topicId: this.#route.id, ...parsePartition(partition) }, offset, {
      onData: wake,
      onDrop: () => place.cursor.forgetBatch(),
      onError: (error) => {
        // Of a partition that has gone, the route will tell.
        if (!error.retriable && error.code !== 'UNKNOWN_PARTITION') this.#listener?.onFailure(error);
      },
    });
    const hold = new KeyHold(source, feed, this.#keyOrder, wake);
    const onGap = (gap: Gap): void => {
      this.#bookmarker.noteProgress(partition, place.cursor.offset);
      this.#listener?.onGap({ partition, ...gap });
    };
    const place: Place = {
      partition,
      feed,
      hold,
      cursor: new Cursor(source, hold, offset, onGap, this.#tags),
    };
    this.#places.set(partition, place);
    this.#bookmarker.noteStart(partition, offset);
    this.#line.add(place);
  }

  #drop(partition: Partition): void {
    const place = this.#places.get(partition) as Place;
    place.feed.close();
    place.hold.forget();
    this.#line.delete(place);
    this.#places.delete(partition);
    this.#bookmarker.forget(partition);
  }
}
