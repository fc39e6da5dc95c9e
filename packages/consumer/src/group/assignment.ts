import { comparePartitions, type Partition } from '@metaq/common/protocol';

/**
 * One member's share of a topic: a run of the sorted partitions, by its place among the sorted subscribers.
 * Runs differ by at most one, and the longer ones come first. Every member works this out alone.
 */
export function assignRange(
  member: string,
  subscribers: readonly string[],
  partitions: readonly Partition[],
): Partition[] {
  // By code unit, which unlike a locale's order is the same on every machine.
  const place = subscribers.toSorted().indexOf(member);
  if (place < 0) return [];
  const startOf = (index: number): number =>
    index * Math.floor(partitions.length / subscribers.length) +
    Math.min(index, partitions.length % subscribers.length);
  return partitions.toSorted(comparePartitions).slice(startOf(place), startOf(place + 1));
}
