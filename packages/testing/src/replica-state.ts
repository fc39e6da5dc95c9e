/** Asks running replicas where they stand. */

import { once } from 'node:events';
import { get as getPlain } from 'node:http';
import { get as getSecure } from 'node:https';
import { json } from 'node:stream/consumers';
import { performance, sleep, timeoutSignal } from '@metaq/common/async';
import { probe } from '@metaq/common/client';
import { type Credentials, MetaqError, messageOf } from '@metaq/common/protocol';
import { codecs, paths, Registry, readNode } from '@metaq/common/zookeeper';
import type { LocalBroker } from './local-broker.ts';
import { HOST } from './ports.ts';

const WAIT_MS = 60_000;
const ASK_AGAIN_MS = 25;
/** A test may have frozen the replica. */
const ANSWER_MS = 1000;
/** The peer is our own child on loopback, and a test may have given it any certificate. */
const ANY_CERTIFICATE = { rejectUnauthorized: false };

export async function untilInSync(replica: LocalBroker): Promise<void> {
  const name = `Replica ${replica.replicaId} of broker ${replica.brokerId}`;
  await keepAsking(`${name} is not in sync.`, async () => {
    if (replica.pid === undefined) throw new MetaqError('START_REFUSED', `${name} is not running.`);
    const signal = timeoutSignal(ANSWER_MS);
    const target = { host: HOST, port: replica.httpPort, path: '/readyz', signal, agent: false };
    const request = replica.hasTls ? getSecure({ ...target, ...ANY_CERTIFICATE }) : getPlain(target);
    const [reply] = await once(
      request.on('error', () => {}),
      'response',
    );
    const { ready, reason } = (await json(reply)) as { ready: boolean; reason?: string };
    if (!ready) throw new Error(reason);
  });
}

/** The registry alone would name a leader that has just died, and a replica alone may not know that it is deposed. */
export async function findLeader(
  zookeeper: string,
  brokerId: number,
  replicas: readonly LocalBroker[],
  auth?: Credentials,
): Promise<LocalBroker> {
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
