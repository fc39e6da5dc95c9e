import type { ClusterClient } from '@metaq/common/client';
import {
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  OFFSETS_PER_LOSS,
  type RequestOf,
} from '@metaq/common/protocol';
import type { PartitionLocation } from './nodes.ts';
import { askLeader, orFailure } from './requests.ts';

export interface LogQuery extends PartitionLocation {
  /** The offset from which `lag`, `expired` and `ageMs` are measured. The default is the end of the log. */
  offset?: number;
}

/** Counts the messages ever written before three points of a log: its start, its end, and the queried offset. */
export interface MessagesBefore {
  start: number;
  end: number;
  offset: number;
}

/**
 * What a broker reports about one partition. Markers and lost ranges use offsets too, so messages are counted apart.
 */
export interface LogState {
  startOffset: number;
  endOffset: number;
  bytes: number;
  /** The age of the message at the queried offset, by the broker's clock. It is 0 if there is no such message. */
  ageMs: number;
  /** `messages` counts all stored messages, and `lag` counts those at or after the queried offset. */
  messages: number;
  lag: number;
  /** How many messages at or after the queried offset have been deleted by retention. */
  expired: number;
  messagesBefore: MessagesBefore;
}

const END = Number.MAX_SAFE_INTEGER;

type WireQuery = [topicId: number, index: number, offset: number];
type WireLog = [startOffset: number, endOffset: number, bytes: number, ageMs: number];
type WireCounts = [start: number, end: number, offset: number];

/** Asks the brokers about these partitions. Each maps to its state, or to a sentence that says why it is unknown. */
export async function describeLogs<Query extends LogQuery>(
  cluster: ClusterClient,
  queries: readonly Query[],
  options: Pick<RequestOf<'describeLogs'>, 'acceptsLowEnd'> = {},
): Promise<Map<Query, LogState | string>> {
  const states = new Map<Query, LogState | string>();
  const requests = byBroker(queries).map(async ([brokerId, some]) => {
    const partitions = some.map(({ topicId, index, offset = END }): WireQuery => [topicId, index, offset]);
    const answer = await orFailure(askLeader(cluster, brokerId, 'describeLogs', { partitions, ...options }));
    for (const [entry, query] of some.entries()) {
      const found = answer instanceof MetaqError ? answer : answer.reply.logs[entry];
      const counts = answer instanceof MetaqError ? undefined : answer.reply.messagesBefore?.[entry];
      if (!Array.isArray(found))
        states.set(query, found?.message ?? `Broker ${brokerId} did not report this partition.`);
      else states.set(query, stateOf(found, counts ?? estimateCounts(found, query.offset)));
    }
  });
  await Promise.all(requests);
  return states;
}

function stateOf(
  [startOffset, endOffset, bytes, ageMs]: WireLog,
  [start, end, offset]: WireCounts,
): LogState {
  const counts = {
    messages: end - start,
    lag: end - Math.max(offset, start),
    expired: Math.max(0, start - offset),
  };
  return { startOffset, endOffset, bytes, ageMs, ...counts, messagesBefore: { start, end, offset } };
}

/** A 0.1.0 broker reports only offsets. This counts each offset since the last accepted data loss as one message. */
function estimateCounts([startOffset, endOffset]: WireLog, offset = endOffset): WireCounts {
  const lastJump = endOffset - (endOffset % OFFSETS_PER_LOSS);
  const before = (end: number): number => Math.max(0, Math.min(end, endOffset) - lastJump);
  return [before(startOffset), before(endOffset), before(offset)];
}

/** Groups partitions by broker, in lists that are short enough for one request. */
export function byBroker<Location extends PartitionLocation>(
  locations: readonly Location[],
): [number, Location[]][] {
  const requests: [number, Location[]][] = [];
  const open = new Map<number, Location[]>();
  for (const location of locations) {
    let some = open.get(location.brokerId);
    if (!some || some.length === MAX_PARTITIONS_PER_BROKER) {
      some = [];
      open.set(location.brokerId, some);
      requests.push([location.brokerId, some]);
    }
    some.push(location);
  }
  return requests;
}

/** Adds up one figure of several logs. The result is `null` if any of them cannot be described. */
export async function sumOfLogs(
  cluster: ClusterClient,
  queries: readonly LogQuery[],
  figureOf: (state: LogState) => number,
): Promise<number | null> {
  const states = [...(await describeLogs(cluster, queries)).values()];
  return totalOf(states.map((state) => (typeof state === 'string' ? null : figureOf(state))));
}

/** Adds the numbers up. The result is `null` if any of them is unknown. */
export function totalOf(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (sum === null || part === null ? null : sum + part), 0);
}
