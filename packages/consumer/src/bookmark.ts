import { performance, sleep, wallClockMs } from '@metaq/common/async';
import type { Cluster, TopicRoute } from '@metaq/common/client';
import { type Partition, parsePartition, partitionName } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import { askBroker, partitionCounts } from './first-contact.ts';
import { type Anchor, anchorOf, findOffsets } from './starting-point.ts';

/**
 * How far a tail has come. Another can go on from there, in any process. A partition goes on from its entry in
 * `offsets`, or else from its broker's anchor, or else from `at`.
 */
export interface Bookmark {
  topicId: number;
  at: StartNode['at'];
  offsets: ReadonlyMap<Partition, number>;
  /** By broker id. */
  anchors: ReadonlyMap<number, Anchor>;
}

/** The bookmark of a topic with up to this many partitions lists them all, and is exact. */
const MAX_EXACT_PARTITIONS = 512;
/** How many partitions of a larger topic it lists. */
const MAX_LISTED = 128;
/** An anchor lies this far back, so that the messages before it have usually been committed. */
const SETTLING_MS = 1000;
const MIN_PAUSE_MS = 1000;
/** A broker searches every partition for an anchor's time, and spends about a tenth of its time on that at most. */
const PAUSE_FACTOR = 10;

/** What is known of the times of the messages that have been read from one broker. */
interface Times {
  firstMs: number;
  latestMs: number;
  /** The last time that was tried as an anchor, if some partition had not been read that far. */
  tooLateMs?: number | undefined;
}

/**
 * Keeps a tail's bookmark small, however many partitions there are.
 *
 * The bookmark is never ahead of the tail in any partition, so going on from it loses nothing. For a large topic, it
 * has an anchor for each broker, and lists the partitions that have been read beyond. While there are too many of
 * those to list, going on repeats some messages, and the anchors are moved forward in the background.
 */
export class Bookmarker {
  readonly bookmark: Bookmark;
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #positionOf: (partition: Partition) => number | undefined;
  readonly #offsets: Map<Partition, number>;
  readonly #anchors: Map<number, Anchor>;
  readonly #times = new Map<number, Times>();
  readonly #closed = new AbortController();
  #hasMoved = false;
  #isAdvancing = false;

  /** `positionOf` gives the next offset that the tail will read, if it knows that yet. */
  constructor(
    cluster: Cluster,
    topic: string,
    from: Bookmark,
    positionOf: (partition: Partition) => number | undefined,
  ) {
    this.#cluster = cluster;
    this.#topic = topic;
    this.#positionOf = positionOf;
    this.#offsets = new Map(from.offsets);
    this.#anchors = new Map(from.anchors);
    this.bookmark = { ...from, offsets: this.#offsets, anchors: this.#anchors };
  }

  /** For a tail that begins at the ends of the logs. `at` is by this machine's clock, and a broker's may be behind it. */
  async anchorStart(atMs: number): Promise<void> {
    if (this.#isExact) return;
    await this.#forEachBroker(async (brokerId, count) => {
      for (let backMs = SETTLING_MS; backMs < atMs; backMs *= 8)
        if ((await this.#tryAnchor(brokerId, count, atMs - backMs)) !== 'too late') return;
    });
  }

  noteStart(partition: Partition, offset: number): void {
    if (this.#isExact) this.#offsets.set(partition, offset);
  }

  /** The tail has read up to `offset`. `timeMs` is that of the message before it, if there was one. */
  noteProgress(partition: Partition, offset: number, timeMs?: number): void {
    const { size } = this.#offsets;
    const isExact = this.#isExact;
    if (isExact || size < MAX_LISTED || this.#offsets.has(partition)) this.#offsets.set(partition, offset);
    if (isExact) return;
    if (timeMs !== undefined) this.#noteTime(parsePartition(partition).brokerId, timeMs);
    this.#hasMoved = true;
    if (this.#isCrowded && !this.#isAdvancing) void this.#advance();
  }

  forget(partition: Partition): void {
    this.#offsets.delete(partition);
  }

  close(): void {
    this.#closed.abort();
  }

  get #route(): TopicRoute | undefined {
    return this.#cluster.routes.topic(this.#topic);
  }

  get #isExact(): boolean {
    return (this.#route?.readable.length ?? 0) <= MAX_EXACT_PARTITIONS;
  }

  get #isCrowded(): boolean {
    return this.#offsets.size >= MAX_LISTED / 2;
  }

  #noteTime(brokerId: number, timeMs: number): void {
    const times = this.#times.get(brokerId);
    if (times) times.latestMs = timeMs;
    else this.#times.set(brokerId, { firstMs: timeMs, latestMs: timeMs });
  }

  /** Moves the anchors for as long as the tail moves, and once more when it has come to rest. */
  async #advance(): Promise<void> {
    const { signal } = this.#closed;
    this.#isAdvancing = true;
    for (let isResting = false; this.#isCrowded && !signal.aborted && (this.#hasMoved || !isResting); ) {
      isResting = !this.#hasMoved;
      this.#hasMoved = false;
      const startMs = performance.now();
      await this.#forEachBroker((brokerId, count) => this.#advanceAnchor(brokerId, count, isResting));
      const pauseMs = Math.max(MIN_PAUSE_MS, PAUSE_FACTOR * (performance.now() - startMs));
      await sleep(pauseMs, { signal, ref: false }).catch(() => {});
    }
    this.#isAdvancing = false;
  }

  async #advanceAnchor(brokerId: number, count: number, isResting: boolean): Promise<void> {
    const times = this.#times.get(brokerId);
    const formerMs = this.#anchors.get(brokerId)?.timeMs;
    let timeMs = wallClockMs() - SETTLING_MS;
    // In a backlog, some partitions are read ahead of others, so it takes a search to find a time that all have passed.
    if (times && !isResting) {
      const { firstMs, latestMs, tooLateMs } = times;
      timeMs =
        tooLateMs === undefined
          ? latestMs - SETTLING_MS
          : Math.floor(((formerMs ?? firstMs) + tooLateMs) / 2);
    }
    const result = await this.#tryAnchor(brokerId, count, Math.max(timeMs, formerMs ?? 0));
    if (times) times.tooLateMs = result === 'too late' ? timeMs : undefined;
  }

  /** Makes `timeMs` the broker's anchor, if the tail has read all that came before it there. */
  async #tryAnchor(
    brokerId: number,
    count: number,
    timeMs: number,
  ): Promise<'moved' | 'too late' | 'no answer'> {
    const found = await askBroker(this.#cluster, brokerId, (connection) =>
      findOffsets(connection, this.bookmark.topicId, count, timeMs),
    ).catch(() => undefined);
    if (!found || found.includes(null) || this.#closed.signal.aborted) return 'no answer';
    const partitions = (found as number[]).map((base, index) => {
      const partition = partitionName(brokerId, index);
      return { partition, base, position: this.#positionOf(partition) };
    });
    if (partitions.some(({ position }) => position === undefined)) return 'no answer';
    if (partitions.some(({ base, position = 0 }) => position < base)) return 'too late';

    this.#anchors.set(brokerId, anchorOf(timeMs, found as number[]));
    for (const { partition } of partitions) this.#offsets.delete(partition);
    for (const { partition, base, position = 0 } of partitions)
      if (position > base && this.#offsets.size < MAX_LISTED) this.#offsets.set(partition, position);
    return 'moved';
  }

  async #forEachBroker(work: (brokerId: number, count: number) => Promise<void>): Promise<void> {
    const route = this.#route;
    if (route)
      await Promise.all(Array.from(partitionCounts(route), ([brokerId, count]) => work(brokerId, count)));
  }
}
