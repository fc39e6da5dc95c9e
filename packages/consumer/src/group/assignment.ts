import { comparePartitions, type Partition } from '@metaq/common/protocol';

/**
 * Gives each subscriber a consecutive range of a topic's sorted partitions, in the order of the sorted subscribers. The
 * ranges differ in length by at most one, and the longer ones come first. Every member computes this alone.
 */
export function assignRanges(
  subscribers: readonly string[],
  partitions: readonly Partition[],
): Map<string, Partition[]> {
  const sorted = partitions.toSorted(comparePartitions);
  const startOf = (index: number): number =>
    index * Math.floor(partitions.length / subscribers.length) +
    Math.min(index, partitions.length % subscribers.length);
  // The sort is by code unit, which unlike a locale's order is the same on every machine.
  return new Map(
    subscribers.toSorted().map((member, index) => [member, sorted.slice(startOf(index), startOf(index + 1))]),
  );
}
