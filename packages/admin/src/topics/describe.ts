import type { Cluster } from '@metaq/common/client';
import { MetaqError, type Partition, type Retention } from '@metaq/common/protocol';
import { codecs, paths, type TopicNode, type ZNodeTree } from '@metaq/common/zookeeper';
import { describeLogs, type LogState, totalOf } from '../queries/log-states.ts';
import { type PartitionPlace, placesOf, readChildren, readTopic } from '../queries/nodes.ts';
import { askLeader, orFailure } from '../queries/requests.ts';

export interface PartitionInfo {
  partition: Partition;
  /** Whether producers choose it. */
  writable: boolean;
  /** Why its broker takes no messages just now, although it answers. */
  writeProblem: string | null;
  startOffset: number | null;
  endOffset: number | null;
  /** Fewer than its offsets, if it has seals or gaps. */
  messages: number | null;
  /** Of one copy. */
  bytes: number | null;
  /** Why the figures are `null`. */
  problem: string | null;
}

export interface TopicInfo {
  topic: string;
  brokers: number[];
  partitionCount: number;
  writableCount: number;
  /** How many partitions' brokers did not answer. The totals are then `null`. */
  unavailableCount: number;
  messages: number | null;
  bytes: number | null;
}

export interface BrokerRetention extends Retention {
  brokerId: number;
}

export interface TopicDescription extends TopicInfo {
  /** What `createTopic` and `alterTopic` have set. The rest comes from each broker's server.ini. */
  settings: Record<string, string>;
  /** What is in effect on each broker that answered, whether it comes from `settings` or from server.ini. */
  retention: BrokerRetention[];
  partitions: PartitionInfo[];
  /** Those that have offsets in it. */
  groups: string[];
}

export async function listTopics(cluster: Cluster): Promise<TopicInfo[]> {
  const nodes = await readChildren(cluster.registry, paths.topics, codecs.topic);
  const topics = Array.from(nodes, ([topic, node]) => ({ topic, node, places: placesOf(node) }));
  const states = await describeLogs(
    cluster,
    topics.flatMap(({ places }) => places),
  );
  return topics.map(({ topic, node, places }) =>
    summarize(topic, node, partitionsOf(cluster, node, places, states)),
  );
}

export async function describeTopic(cluster: Cluster, topic: string): Promise<TopicDescription> {
  const node = await readTopic(cluster.registry, topic);
  const places = placesOf(node);
  const [states, groups, retention] = await Promise.all([
    describeLogs(cluster, places),
    groupsOf(cluster.registry, topic),
    retentionOf(cluster, node),
  ]);
  const partitions = partitionsOf(cluster, node, places, states);
  return {
    ...summarize(topic, node, partitions),
    settings: node.overrides?.values ?? {},
    retention,
    partitions,
    groups,
  };
}

/** The brokers on which a topic has readable partitions. */
export function brokersOf(node: TopicNode): number[] {
  return [...new Set(placesOf(node).map(({ brokerId }) => brokerId))];
}

async function retentionOf(cluster: Cluster, node: TopicNode): Promise<BrokerRetention[]> {
  const answers = brokersOf(node).map(async (brokerId) => {
    const answer = await orFailure(askLeader(cluster, brokerId, 'describeRetention', { topicId: node.id }));
    return answer instanceof MetaqError ? [] : [{ brokerId, ...answer.reply }];
  });
  return (await Promise.all(answers)).flat();
}

async function groupsOf(tree: ZNodeTree, topic: string): Promise<string[]> {
  const groups = await tree.children(paths.groups);
  const nodes = await Promise.all(groups.map((group) => tree.read(paths.offsets(group, topic))));
  return groups.filter((_, at) => nodes[at]);
}

function partitionsOf(
  cluster: Cluster,
  { brokers }: TopicNode,
  places: readonly PartitionPlace[],
  states: ReadonlyMap<PartitionPlace, LogState | string>,
): PartitionInfo[] {
  return places.map((place) => {
    const state = states.get(place) as LogState | string;
    const log = typeof state === 'string' ? undefined : state;
    const link = cluster.link(place.brokerId);
    return {
      partition: place.partition,
      writable: place.index < (brokers[place.brokerId]?.writable ?? 0),
      writeProblem: (link.status === 'up' && link.connection.problem?.message) || null,
      startOffset: log?.startOffset ?? null,
      endOffset: log?.endOffset ?? null,
      messages: log?.messages ?? null,
      bytes: log?.bytes ?? null,
      problem: typeof state === 'string' ? state : null,
    };
  });
}

function summarize(topic: string, { brokers }: TopicNode, partitions: readonly PartitionInfo[]): TopicInfo {
  return {
    topic,
    brokers: Object.keys(brokers).map(Number),
    partitionCount: partitions.length,
    writableCount: partitions.filter(({ writable }) => writable).length,
    unavailableCount: partitions.filter(({ problem }) => problem !== null).length,
    messages: totalOf(partitions.map(({ messages }) => messages)),
    bytes: totalOf(partitions.map(({ bytes }) => bytes)),
  };
}
