import type { Cluster } from '@metaq/common/client';
import { codecs, type DrainNode, paths, type ReplicaSetNode } from '@metaq/common/zookeeper';
import { readChildren } from '../queries/nodes.ts';
import { type DrainStatus, stateOf } from './drain.ts';
import { checkReplicas, type ReplicaCheck } from './replica-checks.ts';

export interface ReplicaInfo {
  replicaId: number;
  host: string;
  port: number;
  httpPort: number;
  /** Whether it answers, either to this client or to its leader. */
  up: boolean;
  leads: boolean;
  /** Whether its disk holds every acknowledged message, so that it may take over. One that is down can be in sync. */
  inSync: boolean;
  /** Why it is down, or what it waits for. */
  problem: string | null;
}

export interface BrokerInfo {
  brokerId: number;
  /** Whether a replica leads it and answers. Then its messages can be read. */
  up: boolean;
  /** Whether it takes messages. `null` if its leader runs and does not say. */
  writable: boolean | null;
  /** Why it is not writable, and which replicas to start. */
  problem: string | null;
  /** The replica that leads, and where clients reach it. */
  leader: { replicaId: number; host: string; port: number; httpPort: number } | null;
  /** How many replicas hold every acknowledged message, whether they are up or not. */
  copiesInSync: number;
  epoch: number;
  /** That of its drain, if it has one. Otherwise it is `serving` only while reads and writes both work. */
  state: DrainStatus['state'] | 'read-only' | 'down' | 'unknown';
  replicas: ReplicaInfo[];
}

/** What the registry says of a broker. Any of its replicas may have died since. */
export interface RegisteredBroker extends Pick<BrokerInfo, 'brokerId' | 'leader' | 'epoch'> {
  drain: DrainStatus['state'];
  replicas: Omit<ReplicaInfo, 'up' | 'problem'>[];
}

export async function listBrokers(cluster: Cluster): Promise<BrokerInfo[]> {
  return Promise.all((await registeredBrokers(cluster)).map((broker) => checkBroker(cluster, broker)));
}

export async function registeredBrokers(cluster: Cluster): Promise<RegisteredBroker[]> {
  const sets = await readChildren(cluster.registry, paths.replicaSets, codecs.replicaSet);
  const drains = await readChildren(cluster.registry, paths.drains, codecs.drain);
  return Array.from(sets, ([brokerId, set]) =>
    registeredBroker(cluster, Number(brokerId), set, drains.get(brokerId)),
  ).sort((a, b) => a.brokerId - b.brokerId);
}

export async function checkBroker(cluster: Cluster, broker: RegisteredBroker): Promise<BrokerInfo> {
  return describeBroker(
    broker,
    await checkReplicas(cluster, broker.brokerId, broker.replicas, broker.leader),
  );
}

/** Puts together what the registry says and what the replicas do. */
function describeBroker(
  { brokerId, leader, epoch, drain, replicas: members }: RegisteredBroker,
  checks: ReadonlyMap<number, ReplicaCheck>,
): BrokerInfo {
  const check = leader ? checks.get(leader.replicaId) : undefined;
  const up = check?.up === true && (check.status?.role ?? 'leader') === 'leader';
  const writable = up ? (check.status ? check.status.problem === null : null) : false;
  const replicas = members.map((replica): ReplicaInfo => {
    const { up: isUp, status, failure } = checks.get(replica.replicaId) as ReplicaCheck;
    return {
      ...replica,
      up: isUp,
      leads: up && replica.leads,
      problem: failure ?? status?.problem?.message ?? null,
    };
  });
  const cause = check?.failure ?? check?.status?.problem?.message;
  const reason = up ? cause : whyDown(brokerId, checks);
  const advice = writable === false && drain !== 'drained' ? whatToStart(replicas) : undefined;
  return {
    brokerId,
    up,
    writable,
    problem: [reason, advice].filter(Boolean).join(' ') || null,
    leader: up ? leader : null,
    copiesInSync: replicas.filter(({ inSync }) => inSync).length,
    epoch,
    state: drain === 'serving' ? serviceOf(up, writable) : drain,
    replicas,
  };
}

function serviceOf(up: boolean, writable: boolean | null): BrokerInfo['state'] {
  if (!up) return 'down';
  if (writable === null) return 'unknown';
  return writable ? 'serving' : 'read-only';
}

function whyDown(brokerId: number, checks: ReadonlyMap<number, ReplicaCheck>): string {
  return [...checks.values()].some(({ status }) => status?.role === 'leader')
    ? `The leader of broker ${brokerId} is not registered in ZooKeeper, so new clients cannot find it.`
    : `Broker ${brokerId} has no leader, so it can be neither read nor written.`;
}

function whatToStart(replicas: readonly ReplicaInfo[]): string | undefined {
  const named = (some: readonly ReplicaInfo[], conjunction: string): string =>
    some.map(({ replicaId, host }) => `replica ${replicaId} on ${host}`).join(` ${conjunction} `);
  const down = replicas.filter(({ up }) => !up);
  if (down.length === 0) return undefined;
  const inSync = down.filter(({ inSync }) => inSync);
  const hasCandidate = replicas.some(({ up, inSync }) => up && inSync);
  if (hasCandidate || inSync.length === down.length || inSync.length === 0)
    return `Start ${named(down, 'and')}.`;
  return `Start ${named(inSync, 'or')} first, since no other has every acknowledged message. Then start the rest.`;
}

function registeredBroker(
  cluster: Cluster,
  brokerId: number,
  set: ReplicaSetNode,
  drain: DrainNode | undefined,
): RegisteredBroker {
  const known = cluster.routes.brokers.get(brokerId);
  const node = known?.registered ? known : null;
  const replicas = Object.entries(set.members).map(([replicaId, member]) => ({
    replicaId: Number(replicaId),
    ...cluster.addressOf(member),
    httpPort: member.httpPort,
    leads: node?.storageId === member.storageId,
    inSync: set.inSync.includes(member.storageId),
  }));
  return {
    brokerId,
    leader: node && { replicaId: node.replicaId, host: node.host, port: node.port, httpPort: node.httpPort },
    epoch: set.epoch,
    drain: stateOf(drain),
    replicas,
  };
}
