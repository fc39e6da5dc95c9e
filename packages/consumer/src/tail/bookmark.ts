import { performance, sleep, wallClockMs } from '@metaq/common/async';
import type { ClusterClient, TopicRoute } from '@metaq/common/client';
import { type Partition, parsePartition, partitionName } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import { partitionCounts } from '../brokers/requests.ts';
import { anchorOf, findOffsets, type TimeAnchor } from '../brokers/start-offset-resolver.ts';

/**
 * The position of a tail, from which another tail can continue in any process. A partition continues from its entry in
 * `offsets`. Without one, it continues from the time that `anchors` holds for its broker, or else from `at`.
 */
export interface Bookmark {
  topicId: number;
  at: StartNode['at'];
  offsets: ReadonlyMap<Partition, number>;
  /** An anchor is a time from which a broker's partitions continue. The anchors are keyed by broker id. */
  anchors: ReadonlyMap<number, TimeAnchor>;
}

/** The bookmark of a topic with up to this many partitions lists them all, and is exact. */
const MAX_EXACT_PARTITIONS = 512;
/** Past `MAX_EXACT_PARTITIONS`, a bookmark holds at most this many offsets. The other partitions resume from a time. */
const MAX_LISTED = 128;
/** An anchor lies this far back, so that the messages before it have usually been committed. */
const SETTLING_MS = 1000;
const ROUND_MS = 1000;
/** A broker searches every partition for an anchor's time, so the next search waits this many times as long as it took. */
const PAUSE_FACTOR = 5;

/**
 * The offsets of one broker's partitions at one time. They can become the broker's anchor once the tail has read that
 * far.
 */
interface AnchorCandidate {
  timeMs: number;
  offsets: number[];
}

/**
 * Owns a tail's bookmark, and keeps it small however many partitions there are.
 *
 * The bookmark is never ahead of the tail in any partition, so continuing from it loses nothing. For a large topic, it
 * has a time anchor for each broker, and lists the partitions that have been read beyond it. While those are too many
 * to list, continuing repeats some messages, and the anchors are moved forward in the background.
 */
export class TailPositionTracker {
  readonly bookmark: Bookmark;
  readonly #cluster: ClusterClient;
  readonly #topic: string;
  readonly #positionOf: (partition: Partition) => number | undefined;
  readonly #offsets: Map<Partition, number>;
  readonly #anchors: Map<number, TimeAnchor>;
  /** The timestamp of the message that was read last from each broker. */
  readonly #latestTimes = new Map<number, number>();
  readonly #candidates = new Map<number, AnchorCandidate>();
  /** The brokers with partitions that have been read beyond the anchor, and found no room in the list. */
  readonly #withUnlisted = new Set<number>();
  readonly #closed = new AbortController();
  #nextSearchMs = 0;
  #hasMoved = false;
  #isAdvancing = false;

  /** `positionOf` gives the next offset that the tail will read, if it knows that yet. */
  constructor(
    cluster: ClusterClient,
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

  /** Sets the first anchors of a tail that begins at the ends of the logs. A broker's clock may be behind `atMs`. */
  async anchorStart(atMs: number): Promise<void> {
    if (this.#isExact) return;
    await this.#forEachBroker(async (brokerId, count) => {
      for (let backMs = SETTLING_MS; backMs < atMs; backMs *= 8) {
        const candidate = await this.#search(brokerId, count, atMs - backMs);
        if (!candidate || this.#adopt(brokerId, candidate)) return;
      }
    });
  }

  noteStart(partition: Partition, offset: number): void {
    if (this.#isExact) this.#offsets.set(partition, offset);
  }

  /** The tail has read up to `offset`. `timeMs` is that of the message before it, if there was one. */
  noteProgress(partition: Partition, offset: number, timeMs?: number): void {
    if (this.#isExact) {
      this.#offsets.set(partition, offset);
      return;
    }
    this.#list(partition, offset);
    if (timeMs !== undefined) this.#latestTimes.set(parsePartition(partition).brokerId, timeMs);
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
    return this.#offsets.size >= MAX_LISTED / 2 || this.#withUnlisted.size > 0;
  }

  #list(partition: Partition, offset: number): void {
    if (this.#offsets.size < MAX_LISTED || this.#offsets.has(partition)) this.#offsets.set(partition, offset);
    else this.#withUnlisted.add(parsePartition(partition).brokerId);
  }

  /** Moves the anchors forward for as long as the tail reads, and once more when it has become idle. */
  async #advance(): Promise<void> {
    const { signal } = this.#closed;
    this.#isAdvancing = true;
    for (let isFinal = false; this.#isCrowded && (this.#hasMoved || !isFinal); ) {
      this.#hasMoved = false;
      await sleep(ROUND_MS, { signal, ref: false }).catch(() => {});
      if (signal.aborted) return;
      isFinal = false;
      if (performance.now() >= this.#nextSearchMs) {
        isFinal = !this.#hasMoved && this.#candidates.size === 0;
        await this.#searchAll();
      }
      for (const [brokerId, candidate] of this.#candidates)
        if (this.#adopt(brokerId, candidate)) this.#candidates.delete(brokerId);
    }
    this.#isAdvancing = false;
  }

  /**
   * Finds a candidate for each broker that has none: at the time that the tail is reading, or at the present if it is
   * idle.
   */
  async #searchAll(): Promise<void> {
    const startMs = performance.now();
    const isResting = !this.#hasMoved;
    await this.#forEachBroker(async (brokerId, count) => {
      if (this.#candidates.has(brokerId)) return;
      const reachedMs = (isResting ? undefined : this.#latestTimes.get(brokerId)) ?? wallClockMs();
      const timeMs = Math.max(reachedMs - SETTLING_MS, this.#anchors.get(brokerId)?.timeMs ?? 0);
      const candidate = await this.#search(brokerId, count, timeMs);
      if (candidate) this.#candidates.set(brokerId, candidate);
    });
    const endMs = performance.now();
    this.#nextSearchMs = endMs + PAUSE_FACTOR * (endMs - startMs);
  }

  async #search(brokerId: number, count: number, timeMs: number): Promise<AnchorCandidate | undefined> {
    const connection = this.#cluster.connection(brokerId);
    if (!connection) return undefined;
    const found = await findOffsets(connection, this.bookmark.topicId, count, timeMs).catch(() => [null]);
    return found.includes(null) ? undefined : { timeMs, offsets: found as number[] };
  }

  /** Makes the candidate the broker's anchor, if the tail has reached it in every partition. */
  #adopt(brokerId: number, { timeMs, offsets }: AnchorCandidate): boolean {
    const partitions = offsets.map((base, index) => {
      const partition = partitionName(brokerId, index);
      return { partition, base, position: this.#positionOf(partition) ?? -1 };
    });
    if (partitions.some(({ base, position }) => position < base)) return false;

    this.#anchors.set(brokerId, anchorOf(timeMs, offsets));
    this.#withUnlisted.delete(brokerId);
    for (const { partition } of partitions) this.#offsets.delete(partition);
    for (const { partition, base, position } of partitions)
      if (position > base) this.#list(partition, position);
    return true;
  }

  async #forEachBroker(work: (brokerId: number, count: number) => Promise<void>): Promise<void> {
    const route = this.#route;
    if (route)
      await Promise.all(Array.from(partitionCounts(route), ([brokerId, count]) => work(brokerId, count)));
  }
}
