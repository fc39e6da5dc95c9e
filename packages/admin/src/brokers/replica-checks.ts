/** Asks replicas whether they are running. ZooKeeper cannot tell, since it still lists those that have died. */

import { waitAtMost } from '@metaq/common/async';
import type { BrokerConnection, ClusterClient } from '@metaq/common/client';
import { MetaqError, type ReplicaStatus } from '@metaq/common/protocol';
import { formatServer } from '@metaq/common/zookeeper';
import { connectionTo, orFailure } from '../queries/requests.ts';

/** The result of contacting one replica. */
export interface ReplicaCheck {
  up: boolean;
  /** The status is absent if the replica is down, refused this client, or is a follower that was not asked. */
  status?: ReplicaStatus | undefined;
  /** Why the replica did not answer, or why it refused the connection. */
  failure?: string;
}

interface ReplicaAddress {
  replicaId: number;
  host: string;
  port: number;
}

const ANSWER_MS = 2000;
/** These errors prove that a replica is running, although it refuses this client. */
const REFUSALS = new Set([
  'UNAUTHENTICATED',
  'TOO_MANY_LOGINS',
  'TOO_MANY_CONNECTIONS',
  'TLS_FAILED',
  'UNSUPPORTED_VERSION',
]);

/**
 * Checks each replica of a broker. The leader is asked over the existing connection, and reports the followers that it
 * hears from. So a healthy broker costs one request, and its followers need not be reachable from this client.
 */
export async function checkReplicas(
  cluster: ClusterClient,
  brokerId: number,
  replicas: readonly ReplicaAddress[],
  leader: ReplicaAddress | null,
): Promise<Map<number, ReplicaCheck>> {
  const checks = new Map<number, ReplicaCheck>();
  const link = leader && (await orFailure(connectionTo(cluster, brokerId)));
  if (leader && link && !(link instanceof MetaqError)) {
    const check = await checkOf(statusOfLeader(link), leader);
    checks.set(leader.replicaId, check);
    for (const replicaId of check.status?.peersUp ?? []) checks.set(replicaId, { up: true });
  }
  const others = replicas.filter(({ replicaId }) => !checks.has(replicaId));
  await Promise.all(
    others.map(async (replica) => {
      const connection = cluster.connectTo(brokerId, replica.replicaId, replica);
      const status = connection.greeting.then((greeting) => greeting.status);
      checks.set(replica.replicaId, await checkOf(status, replica));
      connection.close();
    }),
  );
  return checks;
}

/** Asks a leader for its status. A 0.1.0 leader reports it only in the `vitals` request, and only to an admin. */
async function statusOfLeader(connection: BrokerConnection): Promise<ReplicaStatus | undefined> {
  const { status } = await connection.greet();
  if (status) return status;
  const answer = await orFailure(connection.request('vitals', {}));
  if (answer instanceof MetaqError) return undefined;
  const { role, problem } = answer.reply;
  return {
    role,
    problem: problem === null ? null : { code: 'BROKER_UNAVAILABLE', message: problem },
    peersUp: [],
  };
}

async function checkOf(
  asking: Promise<ReplicaStatus | undefined>,
  address: ReplicaAddress,
): Promise<ReplicaCheck> {
  const check = asking.then(
    (status) => ({ up: true, status }),
    ({ code, message }: MetaqError) => ({ up: REFUSALS.has(code), failure: message }),
  );
  const failure = `The replica at ${formatServer(address)} did not answer within ${ANSWER_MS} ms.`;
  return (await waitAtMost(ANSWER_MS, check)) ?? { up: false, failure };
}
