import { once } from 'node:events';
import { get as getPlain } from 'node:http';
import { get as getSecure } from 'node:https';
import { json } from 'node:stream/consumers';
import { performance, sleep, timeoutSignal } from '@metaq/common/async';
import { probe } from '@metaq/common/client';
import { type Credentials, MetaqError, messageOf } from '@metaq/common/protocol';
import { codecs, paths, Registry, readNode } from '@metaq/common/zookeeper';
import { HOST } from './ports.ts';
import type { Settings } from './settings.ts';

/** Controls a broker, or one replica of a broker, that runs in a process of its own. */
export interface LocalBroker {
  readonly brokerId: number;
  readonly replicaId: number;
  readonly port: number;
  /** Kafka's clients connect to this port. It is 0 if the settings have `kafkaPort: null`. */
  readonly kafkaPort: number;
  readonly httpPort: number;
  /** Whether the ports use TLS. */
  readonly hasTls: boolean;
  /** The process id, or `undefined` while the broker is not running. */
  readonly pid: number | undefined;
  /** The path of the broker's server.ini. */
  readonly configFile: string;
  /** The path is `<dataPath>/broker-<brokerId>`, with `-<replicaId>` added for replica ids above 0. */
  readonly dataFolder: string;
  /** The last few megabytes of the broker's log across all restarts, with one JSON object on each line. */
  readonly log: string;
  /** Resolves when the current run ends: to its exit status, or to null if a signal ended it. */
  readonly exited: Promise<number | null>;
  /** Kills the process, as a crash would. */
  kill(): Promise<void>;
  /** Stops the broker cleanly. */
  stop(): Promise<void>;
  /** Stops the broker if it is running, and starts it on the same ports and data. `flags` go to `metaq broker`. */
  restart(changes?: Settings, flags?: string[]): Promise<void>;
  /** Resolves once the replica leads, or follows with every acknowledged message. `restart` does not wait for that. */
  inSync(): Promise<void>;
}

const WAIT_MS = 60_000;
const ASK_AGAIN_MS = 25;
/** Each request has this timeout, because a test may have paused the replica with SIGSTOP. */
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
    request.on('error', () => {});
    const [reply] = await once(request, 'response');
    const { ready, reason } = (await json(reply)) as { ready: boolean; reason?: string };
    if (!ready) throw new Error(reason);
  });
}

/** Asks both ZooKeeper, which may name a leader that has just died, and that replica, which may have been replaced. */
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
