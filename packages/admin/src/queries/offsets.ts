import type { ClusterClient } from '@metaq/common/client';
import { fromWireError, MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import { refuseTimeAsOffset } from '@metaq/consumer/time-as-offset';
import { byBroker, type LogState } from './log-states.ts';
import type { PartitionLocation } from './nodes.ts';
import { askLeader } from './requests.ts';

/** A point in a partition. A number is an offset, and a Date means the first message appended then or later. */
export type Point = number | Date | 'earliest' | 'latest';

export { A_POINT } from '@metaq/common/client';

/** Resolves `point` to an offset in each log. It rejects a number that is evidently a timestamp, not an offset. */
export async function offsetsAt<Location extends PartitionLocation>(
  cluster: ClusterClient,
  logs: ReadonlyMap<Location, LogState>,
  point: Point,
): Promise<Map<Location, number>> {
  if (typeof point === 'number' && logs.size > 0) {
    await refuseTimeAsOffset(
      point,
      Array.from(logs, ([{ brokerId, topicId, index }, { endOffset }]) => ({
        ref: [topicId, index],
        endOffset,
        fetch: (request) => askLeader(cluster, brokerId, 'fetch', request),
      })),
    );
  }
  if (typeof point !== 'object') {
    const wanted = point === 'earliest' ? 0 : point === 'latest' ? Number.POSITIVE_INFINITY : point;
    return new Map(Array.from(logs, ([location, log]) => [location, offsetWithin(log, wanted)]));
  }
  const at = Math.max(0, point.getTime());
  const offsets = new Map<Location, number>();
  const requests = byBroker([...logs.keys()]).map(async ([brokerId, locations]) => {
    const partitions = locations.map(({ topicId, index }): PartitionRef => [topicId, index]);
    const { reply } = await askLeader(cluster, brokerId, 'offsets', { partitions, at });
    for (const [entry, offset] of reply.offsets.entries()) {
      if (typeof offset !== 'number') throw fromWireError(offset);
      offsets.set(locations[entry] as Location, offset);
    }
  });
  await Promise.all(requests);
  return offsets;
}

/** Clamps an offset to the range that a log holds. */
export function offsetWithin({ startOffset, endOffset }: LogState, offset: number): number {
  return Math.min(Math.max(offset, startOffset), endOffset);
}

/** Keeps only the named partition, or all of them if none is named. */
export function selectPartitions<Location extends PartitionLocation>(
  locations: Location[],
  topic: string,
  partition?: string,
): Location[] {
  if (partition === undefined) return locations;
  const found = locations.filter((location) => location.partition === partition);
  if (found.length > 0) return found;
  const hint = `A partition has a name such as "0-1". "metaq topics describe" lists them, with their numbers in Kafka.`;
  throw new MetaqError(
    'UNKNOWN_PARTITION',
    `Topic ${quote(topic)} has no partition ${quote(partition)}. ${hint}`,
  );
}
