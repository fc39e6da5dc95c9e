/** Waits for a local replica to be in sync, or for a local broker to have a leader. */

import { once } from 'node:events';
import { get as getPlain } from 'node:http';
import { get as getSecure } from 'node:https';
import { json } from 'node:stream/consumers';
import { performance, sleep, timeoutSignal } from '@metaq/common/async';
import { probe } from '@metaq/common/client';
import { type Credentials, MetaqError, messageOf } from '@metaq/common/protocol';
import { codecs, paths, Registry, readNode } from '@metaq/common/zookeeper';
import { HOST, type Ports } from './ports.ts';

/** What this file needs to know of a replica's process. */
interface ReplicaProcess extends Ports {
  brokerId: number;
  replicaId: number;
  hasTls: boolean;
  pid: number | undefined;
}

const WAIT_MS = 60_000;
const ASK_AGAIN_MS = 25;
/** Each request has this timeout, because a test may have paused the replica with SIGSTOP. */
const ANSWER_MS = 1000;
/** The peer is our own child on loopback, and a test may have given it any certificate. */
const ANY_CERTIFICATE = { rejectUnauthorized: false };

export async function untilInSync(replica: ReplicaProcess): Promise<void> {
  const name = `Replica ${replica.replicaId} of broker ${replica.brokerId}`;
  await keepAsking(`${name} is not in sync.`, async () => {
    if (replica.pid === undefined) throw new MetaqError('START_REFUSED', `${name} is not running.`);
    const signal = timeoutSignal(ANSWER_MS);
    const target = { host: HOST, port: replica.httpPort, path: '/readyz', signal, agent: false };
    const request = replica.hasTls ? getSecure({ ...target, ...ANY_CERTIFICATE }) : getPlain(target);
    request.on('error', () => {});
    const [reply] = await once(request, 'response');
    const { ready, reason } = (await json(reply)) as { ready: boolean; reason?: string };
    if (!ready) throw new Error(reason);
  });
}

/** Asks both ZooKeeper, which may name a leader that has just died, and that replica, which may have been replaced. */
export async function findLeader<Replica extends ReplicaProcess>(
  zookeeper: string,
  brokerId: number,
  replicas: readonly Replica[],
  auth?: Credentials,
): Promise<Replica> {
  const registry = await Registry.connect({ zookeeper });
  try {
    return await keepAsking(`Broker ${brokerId} has no leader.`, async () => {
      await registry.sync();
      const node = (await readNode(registry, paths.broker(brokerId), codecs.broker))?.value;
      const leader = replicas.find(({ replicaId }) => replicaId === node?.replicaId);
      if (!leader) throw new Error('None of its replicas is registered.');
      const tls = leader.hasTls && ANY_CERTIFICATE;
      await probe({ host: HOST, port: leader.port, brokerId, tls, auth }, ANSWER_MS);
      return leader;
    });
  } finally {
    await registry.close();
  }
}

async function keepAsking<T>(failure: string, ask: () => Promise<T>): Promise<T> {
  const deadlineMs = performance.now() + WAIT_MS;
  for (;;) {
    try {
      return await ask();
    } catch (cause) {
      if (cause instanceof MetaqError && !cause.retriable) throw cause;
      if (performance.now() > deadlineMs)
        throw new MetaqError('TIMEOUT', `${failure} ${messageOf(cause)}`, { cause });
      await sleep(ASK_AGAIN_MS);
    }
  }
}
