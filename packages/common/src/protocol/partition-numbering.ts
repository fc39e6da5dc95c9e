import { MAX_PARTITIONS_PER_BROKER } from './limits.ts';
import { isPartition, type Partition, parsePartition, partitionName } from './partition.ts';
import { having, isCount, isFlag, listOf, optional, refined, type Shape, tupleOf } from './shapes.ts';

/** Stands for `count` partitions of one broker, whose indexes run on from that of `first`. */
export type PartitionSpan = [first: Partition, count: number];

/** These partitions had the numbers from `number` on, and were lost. All their offsets were below `endOffset`. */
export type LostSpan = [number: number, span: PartitionSpan, endOffset: number];

/**
 * Gives a topic's partitions the numbers from 0 that Kafka's clients use. Partitions are only ever appended, so a number
 * stays with its partition for as long as that partition is in the cluster.
 */
export interface PartitionNumbering {
  /** The revision rises with each change, so it tells which of two copies is the later. */
  revision: number;
  spans: PartitionSpan[];
  /** A fixed topic has exactly these partitions, and a key's hash modulo their count is the number of its partition. */
  isFixed?: boolean | undefined;
  /** Is set once a Kafka producer has sent a key to an elastic topic. A new broker then adds no partitions to it. */
  hasKafkaKeys?: boolean | undefined;
  /** Kafka's consumers take their offsets along to the partitions that replace these, which therefore start above them. */
  lost?: LostSpan[] | undefined;
}

const isSpan = refined(
  tupleOf(isPartition, isCount),
  ([first, count]) => parsePartition(first).index + count <= MAX_PARTITIONS_PER_BROKER,
);

export const isPartitionNumbering: Shape<PartitionNumbering> = having({
  revision: isCount,
  spans: listOf(isSpan),
  isFixed: optional(isFlag),
  hasKafkaKeys: optional(isFlag),
  lost: optional(listOf(tupleOf(isCount, isSpan, isCount))),
});

/** Lists the partitions in the order of their numbers. */
export function numberedPartitions(numbering: PartitionNumbering | undefined): Partition[] {
  return (numbering?.spans ?? []).flatMap(([first, count]) => {
    const { brokerId, index } = parsePartition(first);
    return Array.from({ length: count }, (_, step) => partitionName(brokerId, index + step));
  });
}

/** Lists the lost partitions that have had this number, the latest first. */
export function lostUnder(
  numbering: PartitionNumbering | undefined,
  number: number,
): { partition: Partition; endOffset: number }[] {
  return (numbering?.lost ?? [])
    .filter(([first, [, count]]) => first <= number && number < first + count)
    .map(([first, [name], endOffset]) => {
      const { brokerId, index } = parsePartition(name);
      return { partition: partitionName(brokerId, index + number - first), endOffset };
    })
    .reverse();
}

/** Returns how many partitions a broker must have for all its numbered ones to exist. */
export function numberedCountOn(numbering: PartitionNumbering | undefined, brokerId: number): number {
  let end = 0;
  for (const [first, count] of numbering?.spans ?? []) {
    const address = parsePartition(first);
    if (address.brokerId === brokerId) end = Math.max(end, address.index + count);
  }
  return end;
}

/** Returns whether keys are routed by these numbers, so that another count of partitions would reorder them. */
export function routesKeysByNumber(numbering: PartitionNumbering | undefined): boolean {
  return numbering?.isFixed === true || numbering?.hasKafkaKeys === true;
}
