/** Reads the ZooKeeper nodes that several of the admin client's calls need. */
import {
  checkName,
  likelySpelling,
  MetaqError,
  type Partition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import { codecs, paths, readNode, type TopicNode, type ZNodeClient } from '@metaq/common/zookeeper';

export { readChildren } from '@metaq/common/zookeeper';

/** Identifies a partition both by its public name and by the ids that its broker uses on the wire. */
export interface PartitionLocation {
  partition: Partition;
  brokerId: number;
  topicId: number;
  index: number;
}

/** Reads a topic's node, and throws UNKNOWN_TOPIC if there is none. */
export async function readTopic(tree: ZNodeClient, topic: string): Promise<TopicNode> {
  checkName('topic', topic);
  const node = await readNode(tree, paths.topic(topic), codecs.topic);
  if (node) return node.value;
  throw new MetaqError('UNKNOWN_TOPIC', noSuch('topic', topic, await tree.children(paths.topics)));
}

/** Throws UNKNOWN_GROUP if the group does not exist. */
export async function checkGroup(tree: ZNodeClient, group: string): Promise<void> {
  checkName('group', group);
  if (await tree.read(paths.group(group))) return;
  throw new MetaqError('UNKNOWN_GROUP', noSuch('group', group, await tree.children(paths.groups)));
}

/** Lists the ids of all the brokers that have joined, running or not, in ascending order. */
export async function readBrokerIds(tree: ZNodeClient): Promise<number[]> {
  return (await tree.children(paths.replicaSets)).map(Number).sort((a, b) => a - b);
}

/** Lists a topic's readable partitions by broker id and index, without those that a drain has retired. */
export function locationsOf({ id: topicId, brokers }: TopicNode): PartitionLocation[] {
  // Object.entries lists integer keys in ascending order.
  return Object.entries(brokers).flatMap(([id, { readable, retired }]) => {
    const brokerId = Number(id);
    const at = (index: number): PartitionLocation => ({
      partition: partitionName(brokerId, index),
      brokerId,
      topicId,
      index,
    });
    return Array.from({ length: retired ? 0 : readable }, (_, index) => at(index));
  });
}

function noSuch(what: string, name: string, known: readonly string[]): string {
  const likely = likelySpelling(name, known);
  const hint = likely ? ` The nearest is ${quote(likely)}.` : '';
  return `There is no ${what} ${quote(name)}.${hint}`;
}
