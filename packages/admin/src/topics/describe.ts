import type { ClusterClient } from '@metaq/common/client';
import { MetaqError, numberedPartitions, type Partition, type Retention } from '@metaq/common/protocol';
import { codecs, paths, type TopicNode, type ZNodeClient } from '@metaq/common/zookeeper';
import { describeLogs, type LogState, totalOf } from '../queries/log-states.ts';
import { locationsOf, type PartitionLocation, readChildren, readTopic } from '../queries/nodes.ts';
import { askLeader, orFailure } from '../queries/requests.ts';

export interface PartitionInfo {
  partition: Partition;
  /** Kafka's clients know the partition by this number. It has none while only brokers of 0.1.0 host the topic. */
  kafkaPartition: number | null;
  /** Whether the partition is among those that producers choose from. */
  writable: boolean;
  /** Why the partition's broker accepts no messages now, although it answers. */
  writeProblem: string | null;
  startOffset: number | null;
  endOffset: number | null;
  /** The count is less than the range of offsets if the partition has markers or lost messages. */
  messages: number | null;
  /** The size of the partition on one replica. */
  bytes: number | null;
  /** Why the offsets and counts are `null`. */
  problem: string | null;
}

export interface TopicInfo {
  topic: string;
  brokers: number[];
  partitionCount: number;
  /** How many partitions take messages now. Those of a broker that is down or read-only do not count. */
  writableCount: number;
  /** How many partitions are on brokers that did not answer. If there are any, the totals are `null`. */
  unavailableCount: number;
  messages: number | null;
  bytes: number | null;
  /** A sentence for each reason why some partitions cannot be read or written now. */
  problems: string[];
}

export interface BrokerRetention extends Retention {
  brokerId: number;
}

export interface TopicDescription extends TopicInfo {
  /** The settings that `createTopic` and `alterTopic` have stored. The rest come from each broker's server.ini. */
  settings: Record<string, string>;
  /** The retention in effect on each broker that answered, whether it comes from `settings` or from server.ini. */
  retention: BrokerRetention[];
  partitions: PartitionInfo[];
  /** The groups that have offsets in this topic. */
  groups: string[];
}

export async function listTopics(cluster: ClusterClient): Promise<TopicInfo[]> {
  const nodes = await readChildren(cluster.registry, paths.topics, codecs.topic);
  const topics = Array.from(nodes, ([topic, node]) => ({ topic, node, locations: locationsOf(node) }));
  const all = topics.flatMap(({ locations }) => locations);
  const states = await describeLogs(cluster, all);
  return topics.map(({ topic, node, locations }) =>
    summarize(topic, node, describePartitions(cluster, node, locations, states)),
  );
}

export async function describeTopic(cluster: ClusterClient, topic: string): Promise<TopicDescription> {
  const node = await readTopic(cluster.registry, topic);
  const locations = locationsOf(node);
  const [states, groups, retention] = await Promise.all([
    describeLogs(cluster, locations),
    groupsOf(cluster.registry, topic),
    retentionOf(cluster, node),
  ]);
  const partitions = describePartitions(cluster, node, locations, states);
  const { overrides, numbering } = node;
  const total = numbering?.isFixed && { totalPartitions: String(numberedPartitions(numbering).length) };
  const settings = { ...total, ...overrides?.values };
  return { ...summarize(topic, node, partitions), settings, retention, partitions, groups };
}

/** Lists the brokers on which a topic has readable partitions. */
export function brokersOf(node: TopicNode): number[] {
  return [...new Set(locationsOf(node).map(({ brokerId }) => brokerId))];
}

async function retentionOf(cluster: ClusterClient, node: TopicNode): Promise<BrokerRetention[]> {
  const answers = brokersOf(node).map(async (brokerId) => {
    const answer = await orFailure(askLeader(cluster, brokerId, 'describeRetention', { topicId: node.id }));
    return answer instanceof MetaqError ? [] : [{ brokerId, ...answer.reply }];
  });
  return (await Promise.all(answers)).flat();
}

async function groupsOf(tree: ZNodeClient, topic: string): Promise<string[]> {
  const groups = await tree.children(paths.groups);
  const nodes = await Promise.all(groups.map((group) => tree.read(paths.offsets(group, topic))));
  return groups.filter((_, at) => nodes[at]);
}

function describePartitions(
  cluster: ClusterClient,
  { brokers, numbering }: TopicNode,
  locations: readonly PartitionLocation[],
  states: ReadonlyMap<PartitionLocation, LogState | string>,
): PartitionInfo[] {
  const numbers = new Map(numberedPartitions(numbering).map((partition, number) => [partition, number]));
  return locations.map((location) => {
    const state = states.get(location) as LogState | string;
    const log = typeof state === 'string' ? undefined : state;
    return {
      partition: location.partition,
      kafkaPartition: numbers.get(location.partition) ?? null,
      writable: location.index < (brokers[location.brokerId]?.writable ?? 0),
      writeProblem: cluster.connection(location.brokerId)?.problem?.message ?? null,
      startOffset: log?.startOffset ?? null,
      endOffset: log?.endOffset ?? null,
      messages: log?.messages ?? null,
      bytes: log?.bytes ?? null,
      problem: typeof state === 'string' ? state : null,
    };
  });
}

function summarize(topic: string, { brokers }: TopicNode, partitions: readonly PartitionInfo[]): TopicInfo {
  const problemOf = ({ problem, writeProblem }: PartitionInfo): string | null => problem ?? writeProblem;
  return {
    topic,
    brokers: Object.keys(brokers).map(Number),
    partitionCount: partitions.length,
    writableCount: partitions.filter((each) => each.writable && !problemOf(each)).length,
    unavailableCount: partitions.filter(({ problem }) => problem !== null).length,
    messages: totalOf(partitions.map(({ messages }) => messages)),
    bytes: totalOf(partitions.map(({ bytes }) => bytes)),
    problems: [...new Set(partitions.flatMap((each) => problemOf(each) ?? []))],
  };
}
