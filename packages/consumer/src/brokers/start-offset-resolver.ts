import { setTimeout, wallClockMs } from '@metaq/common/async';
import type { BrokerConnection, ClusterClient, TopicRoute } from '@metaq/common/client';
import { type Partition, type PartitionRef, parsePartition } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import { askBroker, partitionCounts } from './requests.ts';

export type From = 'earliest' | 'latest' | Date;

type KnownOffsets = (number | null)[];

/**
 * A compact way to store many offsets: for each of a broker's first `count` partitions, the first offset at or after a
 * time.
 */
export interface TimeAnchor {
  timeMs: number;
  count: number;
  /** The sum of those offsets when the anchor was made. */
  sum: number;
}

const RETRY_MS = 1000;

/** Turns `from` into an offset for each partition that the topic has now, as far as its brokers answer. */
export async function proposeStart(
  cluster: ClusterClient,
  route: TopicRoute | undefined,
  from: From,
): Promise<StartNode> {
  // The clock is read before any broker is asked, so that nothing which a silent broker appends from now on is skipped.
  const at = from === 'earliest' ? from : Math.max(0, from === 'latest' ? wallClockMs() : from.getTime());
  if (!route) return { at, offsets: {} };
  const entries = Array.from(partitionCounts(route), async ([brokerId, count]) => {
    const offsets = await askBroker(cluster, brokerId, (connection) =>
      findOffsets(connection, route.id, count, from === 'latest' ? from : at),
    );
    return [brokerId, offsets ?? Array(count).fill(null)] as const;
  });
  return { at, offsets: Object.fromEntries(await Promise.all(entries)) };
}

/**
 * Tells where each partition of a topic begins for a reader that has no offset in it. It owns the known start offsets,
 * and asks a broker that was down at the time of the subscription for the missing ones.
 */
export class StartOffsetResolver {
  readonly #cluster: ClusterClient;
  readonly #topic: string;
  readonly #topicId: number | undefined;
  readonly #at: StartNode['at'];
  readonly #offsets: StartNode['offsets'];
  readonly #onChange: () => void;
  readonly #anchors: ReadonlyMap<number, TimeAnchor> | undefined;
  /** Brokers that are being asked, or have just failed to answer. */
  readonly #asked = new Set<number>();

  /**
   * `onChange` is called when an offset that was unknown is worth asking for again. A broker's anchor takes precedence
   * over `at`.
   */
  constructor(
    cluster: ClusterClient,
    topic: string,
    { at, offsets }: StartNode,
    onChange: () => void,
    anchors?: ReadonlyMap<number, TimeAnchor>,
  ) {
    this.#cluster = cluster;
    this.#topic = topic;
    this.#topicId = cluster.routes.topic(topic)?.id;
    this.#at = at;
    this.#offsets = { ...offsets };
    this.#onChange = onChange;
    this.#anchors = anchors;
  }

  /** Returns the partition's start offset. If its broker has not answered yet, this asks it and returns nothing. */
  offsetOf(partition: Partition): number | undefined {
    // A topic that was deleted and created again has new logs, and all their messages came after the start.
    if (this.#cluster.routes.topic(this.#topic)?.id !== this.#topicId) return 0;
    const { brokerId, index } = parsePartition(partition);
    const offset = this.#offsets[brokerId]?.[index];
    if (offset === null) void this.#ask(brokerId);
    // A partition that was added later is read from 0, so that whatever retention has deleted from it shows as a gap.
    return offset === null ? undefined : (offset ?? 0);
  }

  async #ask(brokerId: number): Promise<void> {
    const connection = this.#cluster.connection(brokerId);
    const route = this.#cluster.routes.topic(this.#topic);
    if (!connection || !route || this.#asked.has(brokerId)) return;
    this.#asked.add(brokerId);
    const known = this.#offsets[brokerId] as KnownOffsets;
    const anchor = this.#anchors?.get(brokerId);
    const finding = anchor
      ? findAnchor(connection, route.id, known.length, anchor)
      : findOffsets(connection, route.id, known.length, this.#at);
    const found = await finding.catch((): KnownOffsets => []);
    const offsets = known.map((offset, index) => offset ?? found[index] ?? null);
    this.#offsets[brokerId] = offsets;
    const done = (): void => {
      this.#asked.delete(brokerId);
      this.#onChange();
    };
    setTimeout(done, offsets.includes(null) ? RETRY_MS : 0).unref();
  }
}

export function anchorOf(timeMs: number, offsets: readonly number[]): TimeAnchor {
  return { timeMs, count: offsets.length, sum: offsets.reduce((sum, offset) => sum + offset, 0) };
}

/**
 * Returns offsets for `length` partitions, none of them beyond what the anchor stood for. The offset at a time can only
 * rise: when a message with an earlier time is committed late, or when retention deletes the one that was found. No
 * offset has risen by more than their sum has, so each is set back by that much.
 */
async function findAnchor(
  connection: BrokerConnection,
  topicId: number,
  length: number,
  anchor: TimeAnchor,
): Promise<KnownOffsets> {
  const found = await findOffsets(connection, topicId, Math.min(length, anchor.count), anchor.timeMs);
  if (found.includes(null)) return [];
  const rise = Math.abs(anchorOf(anchor.timeMs, found as number[]).sum - anchor.sum);
  // A partition that was added later is read from 0.
  return Array.from({ length }, (_, index) => Math.max(0, (found[index] ?? 0) - rise));
}

export async function findOffsets(
  connection: BrokerConnection,
  topicId: number,
  count: number,
  at: 'earliest' | 'latest' | number,
): Promise<KnownOffsets> {
  const partitions = Array.from({ length: count }, (_, index): PartitionRef => [topicId, index]);
  const { reply } = await connection.request('offsets', { partitions, at });
  return reply.offsets.map((offset) => (typeof offset === 'number' ? offset : null));
}
