import type { Cluster } from '@metaq/common/client';
import {
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  OFFSETS_PER_LOSS,
  type RequestOf,
} from '@metaq/common/protocol';
import type { PartitionPlace } from './nodes.ts';
import { askLeader, orFailure } from './requests.ts';

export interface LogQuery extends PartitionPlace {
  /** Asks how many messages lie from here on, and for the age of the first. */
  offset?: number;
}

/** How many messages have ever lain before the start of a log, its end, and the offset that was asked about. */
export interface MessagesBefore {
  start: number;
  end: number;
  offset: number;
}

/** Seals and gaps take up offsets too, so the difference of two offsets is no count of messages. */
export interface LogState {
  startOffset: number;
  endOffset: number;
  bytes: number;
  /** On the broker's clock. 0 if there is no such message. */
  ageMs: number;
  /** How many messages are stored, and how many of them lie from the query's offset on. */
  messages: number;
  lag: number;
  /** How many messages from the query's offset on have been taken by retention. */
  expired: number;
  messagesBefore: MessagesBefore;
}

/** What each query finds, or else a sentence that says why it finds nothing. */
export async function describeLogs<Query extends LogQuery>(
  cluster: Cluster,
  queries: readonly Query[],
  options: Pick<RequestOf<'describeLogs'>, 'acceptsLowEnd'> = {},
): Promise<Map<Query, LogState | string>> {
  const states = new Map<Query, LogState | string>();
  const requests = byBroker(queries).map(async ([brokerId, some]) => {
    const partitions = some.map(({ topicId, index, offset }): [number, number, number] => [
      topicId,
      index,
      offset ?? Number.MAX_SAFE_INTEGER,
    ]);
    const answer = await orFailure(askLeader(cluster, brokerId, 'describeLogs', { partitions, ...options }));
    for (const [entry, query] of some.entries()) {
      const found = answer instanceof MetaqError ? answer : answer.reply.logs[entry];
      const counts = answer instanceof MetaqError ? undefined : answer.reply.messagesBefore?.[entry];
      if (Array.isArray(found)) {
        const [startOffset, endOffset, bytes, ageMs] = found;
        const [start, end, offset] = counts ?? estimateCounts(startOffset, endOffset, query.offset);
        states.set(query, {
          ...{ startOffset, endOffset, bytes, ageMs },
          messages: end - start,
          lag: end - Math.max(offset, start),
          expired: Math.max(0, start - offset),
          messagesBefore: { start, end, offset },
        });
      } else {
        states.set(query, found?.message ?? `Broker ${brokerId} left it out of its answer.`);
      }
    }
  });
  await Promise.all(requests);
  return states;
}

/** A broker of version 0.1.0 gives only offsets. Those since its last accepted loss are taken for messages. */
function estimateCounts(
  startOffset: number,
  endOffset: number,
  offset = endOffset,
): [number, number, number] {
  const lastJump = endOffset - (endOffset % OFFSETS_PER_LOSS);
  const before = (end: number): number => Math.max(0, Math.min(end, endOffset) - lastJump);
  return [before(startOffset), before(endOffset), before(offset)];
}

/** Splits them into what one request to one broker can hold. */
export function byBroker<Place extends PartitionPlace>(places: readonly Place[]): [number, Place[]][] {
  const requests: [number, Place[]][] = [];
  const open = new Map<number, Place[]>();
  for (const place of places) {
    let some = open.get(place.brokerId);
    if (!some || some.length === MAX_PARTITIONS_PER_BROKER) {
      some = [];
      open.set(place.brokerId, some);
      requests.push([place.brokerId, some]);
    }
    some.push(place);
  }
  return requests;
}

/** The sum, unless a part of it is unknown. */
export function totalOf(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (sum === null || part === null ? null : sum + part), 0);
}
