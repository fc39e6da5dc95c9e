/** Requests to brokers, none of which waits long for one that is away. A connection notices a silent one. */

import { performance } from '@metaq/common/async';
import type { BrokerReply, Cluster, Connection } from '@metaq/common/client';
import { MetaqError, type RequestOf, type RequestType } from '@metaq/common/protocol';

const PATIENCE_MS = 3000;
const RECONNECT_MS = 500;

/** Asks the replica that leads a broker. */
export function askLeader<Type extends RequestType>(
  cluster: Cluster,
  brokerId: number,
  type: Type,
  request: RequestOf<Type>,
): Promise<BrokerReply<Type>> {
  return connectionTo(cluster, brokerId).then((connection) => connection.request(type, request));
}

/** For what any broker can do. It goes on to the next only if the last has surely done nothing. */
export async function askAnyLeader<Type extends RequestType>(
  cluster: Cluster,
  type: Type,
  request: RequestOf<Type>,
): Promise<BrokerReply<Type>> {
  let failure = new MetaqError('BROKER_UNAVAILABLE', 'No broker is running, and this takes one.');
  for (const { id, registered } of cluster.routes.brokers.values()) {
    if (!registered) continue;
    const answer = await orFailure(askLeader(cluster, id, type, request));
    if (!(answer instanceof MetaqError)) return answer;
    failure = answer;
    if (!failure.retriable || failure.outcome !== 'not-written') break;
  }
  throw failure;
}

/** Only brokers know the users. If none answers, a client that names no user is left to ZooKeeper's ACLs. */
export async function checkAdmin(cluster: Cluster): Promise<void> {
  const answer = await orFailure(askAnyLeader(cluster, 'administer', {}));
  if (answer instanceof MetaqError && (cluster.hasLogin || !answer.retriable)) throw answer;
}

/** Asks one replica, whether it leads or not. */
export function askReplica<Type extends RequestType>(
  cluster: Cluster,
  brokerId: number,
  replica: { replicaId: number; host: string; port: number },
  type: Type,
  request: RequestOf<Type>,
): Promise<BrokerReply<Type>> {
  const connection = cluster.connectTo(brokerId, replica.replicaId, replica);
  return connection.greeting.then(() => connection.request(type, request)).finally(() => connection.close());
}

/** Gives a failure as a value, for a report that goes on without the answer. A bug still rejects. */
export function orFailure<T>(work: Promise<T>): Promise<T | MetaqError> {
  return work.catch((error) => (error instanceof MetaqError ? error : Promise.reject(error)));
}

export async function connectionTo(cluster: Cluster, brokerId: number): Promise<Connection> {
  await cluster.lookUp(brokerId);
  const deadline = performance.now() + PATIENCE_MS;
  for (let link = cluster.link(brokerId); ; link = cluster.link(brokerId)) {
    if (link.status === 'up') return link.connection;
    const leftMs = Math.ceil(deadline - performance.now());
    // A link that is down may be about to follow a broker that has just registered.
    if (
      link.status === 'down' &&
      (leftMs <= PATIENCE_MS - RECONNECT_MS || !cluster.routes.brokers.get(brokerId)?.registered)
    )
      throw link.reason;
    if (leftMs <= 0) {
      throw new MetaqError('TIMEOUT', `Broker ${brokerId} did not answer within ${PATIENCE_MS} ms.`, {
        outcome: 'not-written',
      });
    }
    await cluster.nextChange(Math.min(leftMs, RECONNECT_MS));
  }
}
