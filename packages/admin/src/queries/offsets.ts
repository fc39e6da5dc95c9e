import { types } from 'node:util';
import type { Cluster, OptionRule } from '@metaq/common/client';
import { toNumber } from '@metaq/common/client';
import { fromWireError, MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import { refuseTimeAsOffset } from '@metaq/consumer/time-as-offset';
import type { Position } from '../groups/group-offsets.ts';
import { byBroker, type LogState } from './log-states.ts';
import type { PartitionPlace } from './nodes.ts';
import { askLeader } from './requests.ts';

/** A place in a partition. A number is an offset, and a time finds the first message appended then or later. */
export type Point = number | Date | 'earliest' | 'latest';

export const A_POINT: OptionRule = {
  expected: "an offset, a valid Date, 'earliest' or 'latest'",
  accepts: (point) =>
    point === 'earliest' ||
    point === 'latest' ||
    (Number.isSafeInteger(point) && (point as number) >= 0) ||
    (types.isDate(point) && !Number.isNaN(+point)),
  convert: toNumber,
};

/** The offset of `point` in each of these logs. It refuses a number that can only be a time. */
export async function offsetsAt<Place extends PartitionPlace>(
  cluster: Cluster,
  logs: ReadonlyMap<Place, LogState>,
  point: Point,
): Promise<Map<Place, number>> {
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
    return new Map(Array.from(logs, ([place, log]) => [place, offsetWithin(log, wanted)]));
  }
  const offsets = new Map<Place, number>();
  const requests = byBroker([...logs.keys()]).map(async ([brokerId, places]) => {
    const partitions = places.map(({ topicId, index }): PartitionRef => [topicId, index]);
    const { reply } = await askLeader(cluster, brokerId, 'offsets', {
      partitions,
      at: Math.max(0, point.getTime()),
    });
    for (const [entry, offset] of reply.offsets.entries()) {
      if (typeof offset !== 'number') throw fromWireError(offset);
      offsets.set(places[entry] as Place, offset);
    }
  });
  await Promise.all(requests);
  return offsets;
}

/** An offset outside a log becomes its nearer end. */
export function offsetWithin({ startOffset, endOffset }: LogState, offset: number): number {
  return Math.min(Math.max(offset, startOffset), endOffset);
}

/** Refuses an offset past the end of a partition in which the group would then skip what it has yet to read. */
export function checkNotPastEnd(logs: ReadonlyMap<Position, LogState>, offset: number): void {
  for (const [position, log] of logs) {
    if (offset <= log.endOffset || offsetWithin(log, position.offset ?? 0) === log.endOffset) continue;
    throw new MetaqError(
      'OFFSET_OUT_OF_RANGE',
      `Nothing was reset. Offset ${offset} is past the end of partition ${position.partition} of ` +
        `${quote(position.topic)}, which is ${log.endOffset}. To skip all that the group has not read, reset it to ` +
        'latest. To move one partition only, name it.',
    );
  }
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
