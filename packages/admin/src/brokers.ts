import type { Cluster } from '@metaq/common/client';
import { codecs, type DrainNode, paths, type ReplicaSetNode } from '@metaq/common/registry';
import { type DrainStatus, stateOf } from './drain.ts';
import { readChildren } from './nodes.ts';

export interface ReplicaInfo {
  replicaId: number;
  host: string;
  port: number;
  httpPort: number;
  leads: boolean;
  /** Whether it holds every acknowledged message, and so may take over. */
  inSync: boolean;
}

export interface BrokerInfo {
  brokerId: number;
  /** Whether a replica leads it. */
  up: boolean;
  /** The replica that leads, and where clients reach it. */
  leader: { replicaId: number; host: string; port: number; httpPort: number } | null;
  /** How many replicas hold every acknowledged message. */
  copiesInSync: number;
  epoch: number;
  state: DrainStatus['state'];
  replicas: ReplicaInfo[];
}

export async function listBrokers(cluster: Cluster): Promise<BrokerInfo[]> {
  const sets = await readChildren(cluster.registry, paths.replicaSets, codecs.replicaSet);
  const drains = await readChildren(cluster.registry, paths.drains, codecs.drain);
  return Array.from(sets, ([brokerId, set]) =>
    describeBroker(cluster, Number(brokerId), set, drains.get(brokerId)),
  ).sort((a, b) => a.brokerId - b.brokerId);
}

function describeBroker(
  cluster: Cluster,
  brokerId: number,
  set: ReplicaSetNode,
  drain: DrainNode | undefined,
): BrokerInfo {
  const known = cluster.routes.brokers.get(brokerId);
  const node = known?.registered ? known : null;
  const replicas = Object.entries(set.members).map(([replicaId, { storageId, host, port, httpPort }]) => ({
    replicaId: Number(replicaId),
    host,
    port,
    httpPort,
    leads: node?.storageId === storageId,
    inSync: set.inSync.includes(storageId),
  }));
  return {
    brokerId,
    up: node !== null,
    leader: node && { replicaId: node.replicaId, host: node.host, port: node.port, httpPort: node.httpPort },
    copiesInSync: replicas.filter(({ inSync }) => inSync).length,
    epoch: set.epoch,
    state: stateOf(drain),
    replicas,
  };
}
