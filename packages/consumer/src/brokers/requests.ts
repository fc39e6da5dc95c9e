/** What a new subscription asks of the brokers. None of it waits long for one that is away. */

import { once } from 'node:events';
import { timeoutSignal } from '@metaq/common/async';
import { type Cluster, type Connection, isAccessFailure, type TopicRoute } from '@metaq/common/client';
import { fromWireError, hasCode, MetaqError, parsePartition, quote } from '@metaq/common/protocol';

const PATIENCE_MS = 2000;
/** Passwords are slow to check, and take turns. A broker gives a login this long. */
const LOGIN_PATIENCE_MS = 10_000;
/** The wildcards of other brokers: `*` anywhere, a whole part that is `#`, `>` or `+`, or a leading `^`. */
const WILDCARD = /\*|(^|[./])[#>+]($|[./])|^\^/;

export const LIST_THE_TOPICS = 'Subscribe to a list of names, which the admin client can give with topics().';

/** Resolves to the answer, or to nothing if the broker is down, slow or unable. Only its refusal rejects. */
export async function askBroker<T>(
  cluster: Cluster,
  brokerId: number,
  ask: (connection: Connection) => Promise<T>,
): Promise<T | undefined> {
  await cluster.lookUp(brokerId);
  const isLoggingIn = cluster.hasLogin && cluster.link(brokerId).status === 'connecting';
  const patienceMs = isLoggingIn ? LOGIN_PATIENCE_MS : PATIENCE_MS;
  const signal = timeoutSignal(patienceMs);
  const answer = async (): Promise<T | undefined> => {
    while (cluster.link(brokerId).status === 'connecting' && !signal.aborted)
      await cluster.nextChange(patienceMs);
    if (signal.aborted) return undefined;
    const link = cluster.link(brokerId);
    if (link.status === 'down' && isAccessFailure(link.reason)) throw link.reason;
    return link.status === 'up' ? ask(link.connection) : undefined;
  };
  try {
    return await Promise.race([answer(), once(signal, 'abort').then(() => undefined)]);
  } catch (error) {
    const isRefusal = hasCode(error, 'SUBSCRIBE_REFUSED', 'FORBIDDEN') || isAccessFailure(error);
    if (isRefusal || !(error instanceof MetaqError)) throw error;
    return undefined;
  }
}

/**
 * Has every broker whose server.ini allows it create the topic. Resolves to its route, if it now has one.
 * It refuses a name that looks like a pattern, whose subscriber would wait for ever on a new, empty topic.
 */
export async function openTopic(cluster: Cluster, topic: string): Promise<TopicRoute | undefined> {
  if (WILDCARD.test(topic)) {
    throw new MetaqError(
      'INVALID_NAME',
      `No topic is named ${quote(topic)}, and a subscription takes no patterns. ${LIST_THE_TOPICS}`,
    );
  }
  const brokers = [...cluster.routes.brokers.values()].filter(({ registered }) => registered);
  await Promise.all(
    brokers.map(({ id }) =>
      askBroker(cluster, id, (connection) => connection.request('openTopic', { topic })),
    ),
  );
  return cluster.routes.refresh(topic);
}

/** Rejects if a broker will not serve the topic to this group. */
export async function checkAdmission(
  cluster: Cluster,
  route: TopicRoute,
  group: string | undefined,
): Promise<void> {
  const probe = async (connection: Connection): Promise<void> => {
    // Past every log's end, so that the answer carries no messages.
    const { reply } = await connection.request('fetch', {
      group,
      partitions: [[route.id, 0, Number.MAX_SAFE_INTEGER]],
      maxBytes: 1,
      partitionMaxBytes: 1,
      waitMs: 0,
    });
    const [fetched] = reply.partitions;
    if (fetched?.length === 2) throw fromWireError(fetched[1]);
  };
  await Promise.all(Array.from(partitionCounts(route).keys(), (id) => askBroker(cluster, id, probe)));
}

/** How many readable partitions the topic has on each broker. */
export function partitionCounts({ readable }: TopicRoute): Map<number, number> {
  return new Map(readable.map(parsePartition).map(({ brokerId, index }) => [brokerId, index + 1]));
}
