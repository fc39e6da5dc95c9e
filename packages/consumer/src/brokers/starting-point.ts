import { setTimeout, wallClockMs } from '@metaq/common/async';
import type { Cluster, Connection, TopicRoute } from '@metaq/common/client';
import { type Partition, type PartitionRef, parsePartition } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import type { From } from '../options.ts';
import { askBroker, partitionCounts } from './requests.ts';

type Offsets = (number | null)[];

/** Stands for many offsets: for each of a broker's first `count` partitions, the first at or after a time. */
export interface Anchor {
  timeMs: number;
  count: number;
  /** Of those offsets, when the anchor was made. */
  sum: number;
}

const RETRY_MS = 1000;

/** Turns `from` into an offset for each partition that the topic has now, as far as its brokers answer. */
export async function proposeStart(
  cluster: Cluster,
  route: TopicRoute | undefined,
  from: From,
): Promise<StartNode> {
  // Read before any broker is asked, so that what a silent one appends from here on is not passed over.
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

/** Where each partition of a topic begins for a reader that has no offset in it. */
export class StartingPoint {
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #topicId: number | undefined;
  readonly #at: StartNode['at'];
  readonly #offsets: StartNode['offsets'];
  readonly #onChange: () => void;
  readonly #anchors: ReadonlyMap<number, Anchor> | undefined;
  /** Brokers that are being asked, or have just failed to answer. */
  readonly #asked = new Set<number>();

  /** `onChange` is called when an offset that was unknown is worth asking for again. A broker's anchor goes before `at`. */
  constructor(
    cluster: Cluster,
    topic: string,
    { at, offsets }: StartNode,
    onChange: () => void,
    anchors?: ReadonlyMap<number, Anchor>,
  ) {
    this.#cluster = cluster;
    this.#topic = topic;
    this.#topicId = cluster.routes.topic(topic)?.id;
    this.#at = at;
    this.#offsets = { ...offsets };
    this.#onChange = onChange;
    this.#anchors = anchors;
  }

  /** Unknown while the partition's broker has not answered, in which case this asks it. */
  offsetOf(partition: Partition): number | undefined {
    // A topic that has been made again has new logs, and all that they hold came after the start.
    if (this.#cluster.routes.topic(this.#topic)?.id !== this.#topicId) return 0;
    const { brokerId, index } = parsePartition(partition);
    const offset = this.#offsets[brokerId]?.[index];
    if (offset === null) void this.#ask(brokerId);
    // A partition that came later is read from 0, so whatever retention has taken of it shows as a gap.
    return offset === null ? undefined : (offset ?? 0);
  }

  async #ask(brokerId: number): Promise<void> {
    const link = this.#cluster.link(brokerId);
    const route = this.#cluster.routes.topic(this.#topic);
    if (link.status !== 'up' || !route || this.#asked.has(brokerId)) return;
    this.#asked.add(brokerId);
    const known = this.#offsets[brokerId] as Offsets;
    const anchor = this.#anchors?.get(brokerId);
    const finding = anchor
      ? findAnchor(link.connection, route.id, known.length, anchor)
      : findOffsets(link.connection, route.id, known.length, this.#at);
    const found = await finding.catch((): Offsets => []);
    const offsets = known.map((offset, index) => offset ?? found[index] ?? null);
    this.#offsets[brokerId] = offsets;
    const done = (): void => {
      this.#asked.delete(brokerId);
      this.#onChange();
    };
    setTimeout(done, offsets.includes(null) ? RETRY_MS : 0).unref();
  }
}

export function anchorOf(timeMs: number, offsets: readonly number[]): Anchor {
  return { timeMs, count: offsets.length, sum: offsets.reduce((sum, offset) => sum + offset, 0) };
}

/**
 * Offsets for `length` partitions, none of them beyond what the anchor stood for. The offset at a time can only rise:
 * when a message with an earlier time is committed late, or when retention removes the one that was found. No offset
 * has risen by more than their sum has, so each is set back by that much.
 */
async function findAnchor(
  connection: Connection,
  topicId: number,
  length: number,
  anchor: Anchor,
): Promise<Offsets> {
  const found = await findOffsets(connection, topicId, Math.min(length, anchor.count), anchor.timeMs);
  if (found.includes(null)) return [];
  const rise = Math.abs(anchorOf(anchor.timeMs, found as number[]).sum - anchor.sum);
  // A partition that came later is read from 0.
  return Array.from({ length }, (_, index) => Math.max(0, (found[index] ?? 0) - rise));
}

export async function findOffsets(
  connection: Connection,
  topicId: number,
  count: number,
  at: 'earliest' | 'latest' | number,
): Promise<Offsets> {
  const partitions = Array.from({ length: count }, (_, index): PartitionRef => [topicId, index]);
  const { reply } = await connection.request('offsets', { partitions, at });
  return reply.offsets.map((offset) => (typeof offset === 'number' ? offset : null));
}
