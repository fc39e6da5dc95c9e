import type { ClusterClient } from '@metaq/common/client';
import { codecs, paths, type ReplicaSetNode } from '@metaq/common/zookeeper';
import { readChildren } from '../queries/nodes.ts';
import { type DrainStatus, stateOf } from './drain.ts';
import { checkReplicas, type ReplicaCheck } from './replica-checks.ts';

export interface ReplicaInfo {
  replicaId: number;
  host: string;
  port: number;
  httpPort: number;
  /** The address that Kafka's clients are told to connect to. It is `null` if the replica has no Kafka port. */
  kafka: { host: string; port: number } | null;
  /** Whether the replica answers, either to this client or to its leader. */
  up: boolean;
  leads: boolean;
  /** Whether the replica holds every acknowledged message and so may lead. A stopped replica can still be in sync. */
  inSync: boolean;
  /** Why the replica is down, or what it is waiting for. */
  problem: string | null;
}

export interface BrokerInfo {
  brokerId: number;
  /** Whether the broker has a leader that answers, so that its messages can be read. */
  up: boolean;
  /** Whether the broker accepts messages. It is `null` if the leader runs but does not report this. */
  writable: boolean | null;
  /** Why the broker is not writable, and which replicas to start. */
  problem: string | null;
  /** The replica that leads, and where clients reach it. */
  leader: { replicaId: number; host: string; port: number; httpPort: number } | null;
  /** How many replicas hold every acknowledged message, whether they are up or not. */
  copiesInSync: number;
  epoch: number;
  /** A broker with a drain shows the drain's state. Any other is `serving` only while reads and writes both work. */
  state: DrainStatus['state'] | 'read-only' | 'down' | 'unknown';
  replicas: ReplicaInfo[];
}

export async function listBrokers(cluster: ClusterClient): Promise<BrokerInfo[]> {
  const sets = await readChildren(cluster.registry, paths.replicaSets, codecs.replicaSet);
  const drains = await readChildren(cluster.registry, paths.drains, codecs.drain);
  const brokers = Array.from(sets, ([id, set]) =>
    describeBroker(cluster, Number(id), set, stateOf(drains.get(id))),
  );
  return (await Promise.all(brokers)).sort((a, b) => a.brokerId - b.brokerId);
}

/** Combines what ZooKeeper says of a broker with what its replicas answer, since any of them may have died. */
async function describeBroker(
  cluster: ClusterClient,
  brokerId: number,
  set: ReplicaSetNode,
  drain: DrainStatus['state'],
): Promise<BrokerInfo> {
  const known = cluster.routes.brokers.get(brokerId);
  const node = known?.registered ? known : null;
  const leader = node && {
    replicaId: node.replicaId,
    host: node.host,
    port: node.port,
    httpPort: node.httpPort,
  };
  const members = Object.entries(set.members).map(([replicaId, member]) => ({
    replicaId: Number(replicaId),
    ...cluster.addressOf(member),
    httpPort: member.httpPort,
    kafka: member.kafka ?? null,
    leads: node?.storageId === member.storageId,
    inSync: set.inSync.includes(member.storageId),
  }));
  const checks = await checkReplicas(cluster, brokerId, members, leader);
  const check = leader ? checks.get(leader.replicaId) : undefined;
  const up = check?.up === true && (check.status?.role ?? 'leader') === 'leader';
  const writable = up ? (check.status ? check.status.problem === null : null) : false;
  const replicas = members.map((replica): ReplicaInfo => {
    const { up: isUp, status, failure } = checks.get(replica.replicaId) as ReplicaCheck;
    const problem = failure ?? status?.problem?.message ?? null;
    return { ...replica, up: isUp, leads: up && replica.leads, problem };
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
    epoch: set.epoch,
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
