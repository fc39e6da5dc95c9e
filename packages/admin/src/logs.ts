import type { Cluster } from '@metaq/common/client';
import { MAX_PARTITIONS_PER_BROKER, MetaqError } from '@metaq/common/protocol';
import { askLeader, orFailure } from './ask.ts';
import type { PartitionPlace } from './nodes.ts';

export interface LogQuery extends PartitionPlace {
  /** Asks for the age of the first message from here on. */
  offset?: number;
}

export interface LogState {
  startOffset: number;
  endOffset: number;
  bytes: number;
  /** On the broker's clock. 0 if there is no such message. */
  ageMs: number;
}

/** What each query finds, or else a sentence that says why it finds nothing. */
export async function describeLogs<Query extends LogQuery>(
  cluster: Cluster,
  queries: readonly Query[],
): Promise<Map<Query, LogState | string>> {
  const states = new Map<Query, LogState | string>();
  const requests = byBroker(queries).map(async ([brokerId, some]) => {
    const partitions = some.map(({ topicId, index, offset }): [number, number, number] => [
      topicId,
      index,
      offset ?? Number.MAX_SAFE_INTEGER,
    ]);
    const answer = await orFailure(askLeader(cluster, brokerId, 'describeLogs', { partitions }));
    for (const [entry, query] of some.entries()) {
      const found = answer instanceof MetaqError ? answer : answer.reply.logs[entry];
      if (Array.isArray(found)) {
        const [startOffset, endOffset, bytes, ageMs] = found;
        states.set(query, { startOffset, endOffset, bytes, ageMs });
      } else {
        states.set(query, found?.message ?? `Broker ${brokerId} left it out of its answer.`);
      }
    }
  });
  await Promise.all(requests);
  return states;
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
