/** The requests that a new subscription makes of the brokers. None of them waits long for a broker that is down. */

import { waitAtMost } from '@metaq/common/async';
import {
  type BrokerConnection,
  type ClusterClient,
  isAccessFailure,
  type TopicRoute,
} from '@metaq/common/client';
import { fromWireError, hasCode, MetaqError, parsePartition, quote } from '@metaq/common/protocol';

const ANSWER_TIMEOUT_MS = 2000;
/** A broker checks passwords slowly and one after another, and allows a login this long. */
const LOGIN_TIMEOUT_MS = 10_000;
/**
 * Matches the wildcards of other message brokers: `*` anywhere, a whole part that is `#`, `>` or `+`, or a leading `^`.
 */
const WILDCARD = /\*|(^|[./])[#>+]($|[./])|^\^/;

export const LIST_THE_TOPICS = 'Subscribe to a list of names, which the admin client can give with topics().';

/**
 * Resolves to the broker's answer, or to nothing if it is down, slow or failing. It rejects only if access is refused.
 */
export async function askBroker<T>(
  cluster: ClusterClient,
  brokerId: number,
  ask: (connection: BrokerConnection) => Promise<T>,
  answerTimeoutMs = ANSWER_TIMEOUT_MS,
): Promise<T | undefined> {
  await cluster.lookUp(brokerId);
  const isLoggingIn = cluster.hasLogin && cluster.link(brokerId).status === 'connecting';
  const timeoutMs = Math.max(answerTimeoutMs, isLoggingIn ? LOGIN_TIMEOUT_MS : 0);
  try {
    return await waitAtMost(timeoutMs, cluster.waitForConnection(brokerId, timeoutMs).then(ask), {
      ref: false,
    });
  } catch (error) {
    const isRefusal = hasCode(error, 'SUBSCRIBE_REFUSED', 'FORBIDDEN') || isAccessFailure(error);
    if (isRefusal || !(error instanceof MetaqError)) throw error;
    return undefined;
  }
}

interface OpenedTopic {
  route: TopicRoute | undefined;
  /** Whether every broker has answered that it will not create the topic. A broker that is slow or down still might. */
  isDeclined: boolean;
}

/**
 * Asks every broker to create the topic, if its server.ini allows that. It refuses a name that looks like a pattern,
 * since the subscriber would wait for ever on a new, empty topic.
 */
export async function openTopic(
  cluster: ClusterClient,
  topic: string,
  timeoutMs?: number,
): Promise<OpenedTopic> {
  if (WILDCARD.test(topic)) {
    throw new MetaqError(
      'INVALID_NAME',
      `No topic is named ${quote(topic)}, and a subscription takes no patterns. ${LIST_THE_TOPICS}`,
    );
  }
  const open = (connection: BrokerConnection): Promise<boolean> =>
    connection.request('openTopic', { topic }).then(
      () => true,
      (error) => {
        if (hasCode(error, 'UNKNOWN_TOPIC', 'LIMIT_EXCEEDED')) return false;
        throw error;
      },
    );
  const brokers = [...cluster.routes.brokers.values()].filter(({ registered }) => registered);
  const answers = await Promise.all(brokers.map(({ id }) => askBroker(cluster, id, open, timeoutMs)));
  return {
    route: await cluster.routes.refresh(topic),
    isDeclined: answers.length > 0 && answers.every((isOpen) => isOpen === false),
  };
}

/** Rejects if a broker will not serve the topic to this group. */
export async function checkAccess(
  cluster: ClusterClient,
  route: TopicRoute,
  group: string | undefined,
): Promise<void> {
  const probe = async (connection: BrokerConnection): Promise<void> => {
    // The offset is past the end of every log, so that the answer carries no messages.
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

/** Returns how many readable partitions the topic has on each broker. */
export function partitionCounts({ readable }: TopicRoute): Map<number, number> {
  return new Map(readable.map(parsePartition).map(({ brokerId, index }) => [brokerId, index + 1]));
}
