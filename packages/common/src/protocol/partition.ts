import { isText, refined, type Shape } from './shapes.ts';

/** A partition's name has the form `<brokerId>-<index>`. */
export type Partition = string;

export const isPartition: Shape<Partition> = refined(isText, (text) => /^\d+-\d+$/.test(text));

export interface PartitionAddress {
  brokerId: number;
  index: number;
}

export function partitionName(brokerId: number, index: number): Partition {
  return `${brokerId}-${index}`;
}

export function parsePartition(partition: Partition): PartitionAddress {
  const dash = partition.indexOf('-');
  return { brokerId: Number(partition.slice(0, dash)), index: Number(partition.slice(dash + 1)) };
}

/** Orders partitions by broker id and then by index, as numbers: 2-0 comes before 10-0. */
export function comparePartitions(a: Partition, b: Partition): number {
  const left = parsePartition(a);
  const right = parsePartition(b);
  return left.brokerId - right.brokerId || left.index - right.index;
}
