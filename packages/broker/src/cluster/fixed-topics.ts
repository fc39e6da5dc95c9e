/** The rules for fixed topics, which have a set number of partitions in all, wherever brokers come and go. */
import {
  MetaqError,
  numberedCountOn,
  numberedPartitions,
  quote,
  routesKeysByNumber,
} from '@metaq/common/protocol';
import type { TopicNode } from '@metaq/common/zookeeper';
import { dealPartitions, withFixedPartitions } from '../topics/numbering-changes.ts';
import type { ClusterView } from './cluster-view.ts';

/** Says where new partitions may go. Without it, they are dealt over all the brokers that are in service. */
export interface Placement {
  minReplicas?: number | undefined;
  /** Names the broker of each new partition, in order. */
  brokerIds?: readonly number[] | undefined;
}

export interface TotalChange extends Placement {
  topic: string;
  isNew: boolean;
  totalPartitions: number | undefined;
}

/** Makes a new topic fixed, or grows a fixed one. Throws if the change would mix the two ways to count partitions. */
export function withTotalPartitions(node: TopicNode, change: TotalChange, cluster: ClusterView): TopicNode {
  const { topic, isNew, totalPartitions, minReplicas = 1, brokerIds } = change;
  const isFixed = isNew ? totalPartitions !== undefined : node.numbering?.isFixed;
  const refusal = (text: string): MetaqError =>
    new MetaqError('INVALID_OPTION', `Topic ${quote(topic)} ${text}`);
  if (isFixed && node.overrides?.values.numPartitions !== undefined)
    throw refusal(
      'is fixed, so it takes totalPartitions, and not numPartitions, which counts those on each broker.',
    );
  if (totalPartitions === undefined) return node;
  if (!isFixed)
    throw refusal('is elastic, and cannot become fixed. Give it numPartitions, or create another topic.');
  const present = numberedPartitions(node.numbering).length;
  if (totalPartitions < present) throw refusal(`has ${present} partitions, and a fixed topic cannot shrink.`);
  if (totalPartitions === present) return node;
  if (brokerIds && brokerIds.length !== totalPartitions - present)
    throw refusal(`has just grown to ${present} partitions, so the assignments no longer fit.`);

  checkAllUpgraded(cluster);
  const loads = new Map(
    [...(brokerIds ? cluster.loads : cluster.loadsFor(topic, node))].filter(
      ([id]) => Object.keys(cluster.broker(id)?.set.members ?? {}).length >= minReplicas,
    ),
  );
  return withFixedPartitions(
    node,
    brokerIds ?? dealPartitions(node, totalPartitions - present, loads),
    loads,
  );
}

/** Throws if a drain of the broker would take partitions away from under keys that are routed by their numbers. */
export function checkDrainable(cluster: ClusterView, brokerId: number): void {
  const held = cluster.topics.find(
    ({ node: { numbering } }) => routesKeysByNumber(numbering) && numberedCountOn(numbering, brokerId) > 0,
  );
  if (!held) return;
  const why = held.node.numbering?.isFixed ? 'is fixed' : 'has keys from Kafka producers';
  throw new MetaqError(
    'INVALID_OPTION',
    `Broker ${brokerId} cannot be drained: it has partitions of the topic ${quote(held.name)}, which ${why}, and ` +
      'so its keys cannot leave those partitions. Delete that topic, or keep the broker.',
  );
}

/** A broker of release 0.1.0 would add partitions of its own to a fixed topic. */
function checkAllUpgraded(cluster: ClusterView): void {
  for (const { brokerId, set } of cluster.brokers) {
    const [replicaId] = Object.entries(set.members).find(([, member]) => !member.followsNumbering) ?? [];
    if (replicaId === undefined) continue;
    throw new MetaqError(
      'UNSUPPORTED_VERSION',
      `Replica ${replicaId} of broker ${brokerId} last ran metaq 0.1.0, which has no fixed topics. Upgrade it, or remove it.`,
    );
  }
}
