/** Requests to brokers, none of which waits long for one that is away. */
import { once } from 'node:events';
import type { Answer, Cluster, Connection } from '@metaq/common/client';
import { MetaqError, type RequestOf, type RequestType } from '@metaq/common/protocol';

const PATIENCE_MS = 3000;

/** Asks the replica that leads a broker. */
export function askLeader<Type extends RequestType>(
  cluster: Cluster,
  brokerId: number,
  type: Type,
  request: RequestOf<Type>,
): Promise<Answer<Type>> {
  return inTime(`Broker ${brokerId}`, async (signal) => {
    while (cluster.link(brokerId).status === 'connecting') await once(cluster, 'change', { signal });
    const link = cluster.link(brokerId);
    if (link.status === 'down') throw link.reason;
    return (link as { connection: Connection }).connection.request(type, request);
  });
}

/** Gives a failure as a value, for a report that goes on without the answer. A bug still rejects. */
export function orFailure<T>(work: Promise<T>): Promise<T | MetaqError> {
  return work.catch((error) => (error instanceof MetaqError ? error : Promise.reject(error)));
}

function inTime<T>(who: string, ask: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const giveUp = new AbortController();
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new MetaqError('TIMEOUT', `${who} did not answer within ${PATIENCE_MS} ms.`));
      giveUp.abort();
    }, PATIENCE_MS);
    void ask(giveUp.signal)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}
