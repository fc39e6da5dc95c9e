import { comparePartitions, type Partition } from '@metaq/common/protocol';

/**
 * Each subscriber's share of a topic: a run of the sorted partitions, by its place among the sorted subscribers.
 * Runs differ by at most one, and the longer ones come first. Every member works this out alone.
 */
export function assignRanges(
  subscribers: readonly string[],
  partitions: readonly Partition[],
): Map<string, Partition[]> {
  const sorted = partitions.toSorted(comparePartitions);
  const startOf = (place: number): number =>
    place * Math.floor(partitions.length / subscribers.length) +
    Math.min(place, partitions.length % subscribers.length);
  // By code unit, which unlike a locale's order is the same on every machine.
  return new Map(
    subscribers.toSorted().map((member, place) => [member, sorted.slice(startOf(place), startOf(place + 1))]),
  );
}
