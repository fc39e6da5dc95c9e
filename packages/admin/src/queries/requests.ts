/** Sends requests to brokers. A request fails quickly if its broker is down, so that reports can go on. */

import type { BrokerConnection, BrokerReply, ClusterClient } from '@metaq/common/client';
import { MetaqError, type RequestOf, type RequestType } from '@metaq/common/protocol';

const CONNECT_TIMEOUT_MS = 3000;
const RECONNECT_MS = 500;

/** Sends a request to the leader of a broker's replica set. */
export function askLeader<Type extends RequestType>(
  cluster: ClusterClient,
  brokerId: number,
  type: Type,
  request: RequestOf<Type>,
): Promise<BrokerReply<Type>> {
  return connectionTo(cluster, brokerId).then((connection) => connection.request(type, request));
}

/** Sends a request that any broker can serve. It tries the next broker only if the last one certainly did nothing. */
export async function askAnyLeader<Type extends RequestType>(
  cluster: ClusterClient,
  type: Type,
  request: RequestOf<Type>,
): Promise<BrokerReply<Type>> {
  let failure = new MetaqError('BROKER_UNAVAILABLE', 'No broker is running, and this call needs one.');
  for (const { id, registered } of cluster.routes.brokers.values()) {
    if (!registered) continue;
    const answer = await orFailure(askLeader(cluster, id, type, request));
    if (!(answer instanceof MetaqError)) return answer;
    failure = answer;
    if (!failure.retriable || failure.outcome !== 'not-written') break;
  }
  throw failure;
}

/** Asks a broker whether the user is an admin. If none answers, only ZooKeeper's ACLs limit a client with no login. */
export async function checkAdmin(cluster: ClusterClient): Promise<void> {
  const answer = await orFailure(askAnyLeader(cluster, 'administer', {}));
  if (answer instanceof MetaqError && (cluster.hasLogin || !answer.retriable)) throw answer;
}

/** Turns a `MetaqError` into a result, so that a report can go on without that answer. Other errors still reject. */
export function orFailure<T>(work: Promise<T>): Promise<T | MetaqError> {
  return work.catch((error) => (error instanceof MetaqError ? error : Promise.reject(error)));
}

export function connectionTo(cluster: ClusterClient, brokerId: number): Promise<BrokerConnection> {
  return cluster.waitForConnection(brokerId, CONNECT_TIMEOUT_MS, RECONNECT_MS);
}
