/** The changes to the numbers that Kafka's clients know a topic's partitions by. None of them does any I/O. */
import {
  type LostSpan,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  numberedCountOn,
  numberedPartitions,
  type Partition,
  type PartitionNumbering,
  type PartitionSpan,
  parsePartition,
  partitionName,
} from '@metaq/common/protocol';
import type { TopicNode } from '@metaq/common/zookeeper';

/** Gives the number of partitions, of all topics, on each broker that may be given more. */
export type BrokerLoads = ReadonlyMap<number, number>;

export function laterNumbering(
  own: PartitionNumbering | undefined,
  other: PartitionNumbering | undefined,
): PartitionNumbering | undefined {
  return (other?.revision ?? 0) > (own?.revision ?? 0) ? other : own;
}

/**
 * Numbers the partitions that brokers have added to an elastic topic. Brokers of release 0.1.0 add partitions without
 * numbering them, so this looks at every broker's. It returns `node` itself if there are none.
 */
export function withAllNumbered(node: TopicNode): TopicNode {
  const { numbering, brokers } = node;
  if (numbering?.isFixed) return node;
  const added = Object.entries(brokers).flatMap(([id, { readable, writable, retired }]) => {
    const first = numberedCountOn(numbering, Number(id));
    // A broker that came too late for a topic with Kafka's keys takes none of its messages.
    if (retired || (numbering?.hasKafkaKeys && first === 0 && writable === 0)) return [];
    return Array.from({ length: readable - first }, (_, step) => partitionName(Number(id), first + step));
  });
  return added.length === 0 ? node : withPartitions(node, [...numberedPartitions(numbering), ...added]);
}

export function withKafkaKeys(node: TopicNode): TopicNode {
  return withPartitions(node, numberedPartitions(node.numbering), { hasKafkaKeys: true });
}

/** Makes a new topic fixed, or grows a fixed one, with one more partition on each of these brokers. */
export function withFixedPartitions(
  node: TopicNode,
  brokerIds: readonly number[],
  loads: BrokerLoads,
): TopicNode {
  for (const [brokerId, load] of loads) {
    const added = brokerIds.filter((id) => id === brokerId).length;
    if (added > 0) checkRoom(added, [load]);
  }
  const partitions = [...numberedPartitions(node.numbering), ...newPartitions(node, brokerIds)];
  return withPartitions(node, partitions, { isFixed: true });
}

/** Records that a broker's partitions are lost, and that all their offsets were below `endOffset`. */
export function withLostBroker(node: TopicNode, brokerId: number, endOffset: number): TopicNode {
  const { numbering } = node;
  if (!numbering) return node;
  const lost: LostSpan[] = [...(numbering.lost ?? [])];
  let number = 0;
  for (const span of numbering.spans) {
    if (parsePartition(span[0]).brokerId === brokerId) lost.push([number, span, endOffset]);
    number += span[1];
  }
  return { ...node, numbering: { ...numbering, revision: numbering.revision + 1, lost } };
}

/**
 * Gives the numbers of partitions that have left the cluster to new, empty partitions. Kafka's clients allow no hole in
 * the numbers, and the keys of a number that stayed without a partition could never be sent again.
 */
export function withReplacements(
  node: TopicNode,
  goneBrokers: ReadonlySet<number>,
  loads: BrokerLoads,
): TopicNode {
  const partitions = numberedPartitions(node.numbering);
  const isGone = (partition: Partition): boolean => goneBrokers.has(parsePartition(partition).brokerId);
  const count = partitions.filter(isGone).length;
  if (count === 0) return node;
  // Only a fixed topic may be put on a broker whose server.ini does not list it.
  const takers = new Map([...loads].filter(([id]) => node.numbering?.isFixed || node.brokers[id]?.writable));
  const fresh = newPartitions(node, dealPartitions(node, count, takers));
  return withPartitions(
    node,
    partitions.map((partition) => (isGone(partition) ? (fresh.shift() as Partition) : partition)),
  );
}

/**
 * Chooses a broker for each of `count` new partitions. Each goes to the broker with the fewest of this topic, and among
 * those to the least loaded. The result is sorted, which keeps the topic's node small.
 */
export function dealPartitions(node: TopicNode, count: number, loads: BrokerLoads): number[] {
  const brokers = Array.from(loads, ([brokerId, load]) => ({ brokerId, load, own: countOn(node, brokerId) }));
  if (brokers.length === 0)
    throw new MetaqError('BROKER_UNAVAILABLE', 'No broker that could take a new partition is running.');
  checkRoom(count, [...loads.values()]);
  return Array.from({ length: count }, () => {
    const chosen = brokers
      .filter(({ load }) => load < MAX_PARTITIONS_PER_BROKER)
      .reduce((best, other) => ((other.own - best.own || other.load - best.load) < 0 ? other : best));
    chosen.own++;
    chosen.load++;
    return chosen.brokerId;
  }).sort((a, b) => a - b);
}

/** Counts the partitions of a topic that a broker has, or has been given and is about to create. */
export function countOn({ brokers, numbering }: TopicNode, brokerId: number): number {
  return Math.max(brokers[brokerId]?.readable ?? 0, numberedCountOn(numbering, brokerId));
}

function checkRoom(count: number, loads: readonly number[]): void {
  const room = loads.reduce((sum, load) => sum + Math.max(0, MAX_PARTITIONS_PER_BROKER - load), 0);
  if (count <= room) return;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `There is room for ${room} more partitions, not ${count}. The limit is ${MAX_PARTITIONS_PER_BROKER} on each broker.`,
  );
}

function newPartitions(node: TopicNode, brokerIds: readonly number[]): Partition[] {
  const nextIndexes = new Map<number, number>();
  return brokerIds.map((brokerId) => {
    const index = nextIndexes.get(brokerId) ?? countOn(node, brokerId);
    nextIndexes.set(brokerId, index + 1);
    return partitionName(brokerId, index);
  });
}

function withPartitions(
  node: TopicNode,
  partitions: readonly Partition[],
  flags?: Pick<PartitionNumbering, 'isFixed' | 'hasKafkaKeys'>,
): TopicNode {
  const spans: PartitionSpan[] = [];
  let following: Partition | undefined;
  for (const partition of partitions) {
    if (partition === following) (spans.at(-1) as PartitionSpan)[1]++;
    else spans.push([partition, 1]);
    const { brokerId, index } = parsePartition(partition);
    following = partitionName(brokerId, index + 1);
  }
  const revision = (node.numbering?.revision ?? 0) + 1;
  return { ...node, numbering: { ...node.numbering, ...flags, revision, spans } };
}
