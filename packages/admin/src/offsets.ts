import { types } from 'node:util';
import type { Cluster, OptionRule } from '@metaq/common/client';
import { fromWireError, MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import { askLeader } from './ask.ts';
import { byBroker, type LogState } from './logs.ts';
import type { PartitionPlace } from './nodes.ts';

/** A place in a partition. A number is an offset, and a time finds the first message appended then or later. */
export type Point = number | Date | 'earliest' | 'latest';

export const A_POINT: OptionRule = {
  expected: "an offset, a valid Date, 'earliest' or 'latest'",
  accepts: (point) =>
    point === 'earliest' ||
    point === 'latest' ||
    (Number.isSafeInteger(point) && (point as number) >= 0) ||
    (types.isDate(point) && !Number.isNaN(+point)),
};

/** The offset of `point` in each of these logs. An offset outside a log becomes its nearer end. */
export async function offsetsAt<Place extends PartitionPlace>(
  cluster: Cluster,
  logs: ReadonlyMap<Place, LogState>,
  point: Point,
): Promise<Map<Place, number>> {
  if (typeof point !== 'object') {
    const wanted = point === 'earliest' ? 0 : point === 'latest' ? Number.POSITIVE_INFINITY : point;
    return new Map(
      Array.from(logs, ([place, log]) => [place, Math.min(Math.max(wanted, log.startOffset), log.endOffset)]),
    );
  }
  const offsets = new Map<Place, number>();
  const requests = byBroker([...logs.keys()]).map(async ([brokerId, places]) => {
    const partitions = places.map(({ topicId, index }): PartitionRef => [topicId, index]);
    const { reply } = await askLeader(cluster, brokerId, 'offsets', { partitions, at: point.getTime() });
    for (const [entry, offset] of reply.offsets.entries()) {
      if (typeof offset !== 'number') throw fromWireError(offset);
      offsets.set(places[entry] as Place, offset);
    }
  });
  await Promise.all(requests);
  return offsets;
}

/** The one named, or all if none is. */
export function chosen<Place extends PartitionPlace>(
  places: Place[],
  topic: string,
  partition?: string,
): Place[] {
  if (partition === undefined) return places;
  const found = places.filter((place) => place.partition === partition);
  if (found.length > 0) return found;
  throw new MetaqError('UNKNOWN_PARTITION', `Topic ${quote(topic)} has no partition ${quote(partition)}.`);
}
