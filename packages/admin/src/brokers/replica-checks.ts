/** Asks replicas whether they run. The registry cannot tell, since it goes on listing those that have died. */

import { clearTimeout, setTimeout } from '@metaq/common/async';
import type { Cluster, Connection } from '@metaq/common/client';
import { MetaqError, type ReplicaStatus } from '@metaq/common/protocol';
import { formatServer } from '@metaq/common/zookeeper';
import { connectionTo, orFailure } from '../queries/requests.ts';

/** What asking one replica has shown. */
export interface ReplicaCheck {
  up: boolean;
  /** Absent if it is down, has refused this client, or is a follower that was not asked. */
  status?: ReplicaStatus | undefined;
  /** Why it has not answered, or has refused. */
  failure?: string;
}

interface Address {
  replicaId: number;
  host: string;
  port: number;
}

const ANSWER_MS = 2000;
/** Only a replica that runs can give these refusals. */
const REFUSALS = new Set([
  'UNAUTHENTICATED',
  'TOO_MANY_LOGINS',
  'TOO_MANY_CONNECTIONS',
  'TLS_FAILED',
  'UNSUPPORTED_VERSION',
]);

/**
 * Checks each replica of a set, by id. The leader is asked over the standing connection and vouches for the
 * followers that it hears from. So a healthy set costs one request, and its followers need not be reachable from here.
 */
export async function checkReplicas(
  cluster: Cluster,
  brokerId: number,
  replicas: readonly Address[],
  leader: Address | null,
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
      checks.set(
        replica.replicaId,
        await checkOf(
          connection.greeting.then(({ status }) => status),
          replica,
        ),
      );
      connection.close();
    }),
  );
  return checks;
}

/** A leader of version 0.1.0 gives its problem only among its vitals, and only to an admin. */
async function statusOfLeader(connection: Connection): Promise<ReplicaStatus | undefined> {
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

function checkOf(asking: Promise<ReplicaStatus | undefined>, address: Address): Promise<ReplicaCheck> {
  return new Promise((resolve) => {
    const failure = `The replica at ${formatServer(address)} did not answer within ${ANSWER_MS} ms.`;
    const timer = setTimeout(() => resolve({ up: false, failure }), ANSWER_MS);
    void asking
      .then(
        (status) => resolve({ up: true, status }),
        ({ code, message }: MetaqError) => resolve({ up: REFUSALS.has(code), failure: message }),
      )
      .finally(() => clearTimeout(timer));
  });
}
