/** Reads of the registry that several areas share. */
import {
  checkName,
  likelySpelling,
  MetaqError,
  type Partition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import { type Codec, codecs, paths, readNode, type TopicNode, type ZNodeTree } from '@metaq/common/zookeeper';

/** A partition, by name and as its broker knows it. */
export interface PartitionPlace {
  partition: Partition;
  brokerId: number;
  topicId: number;
  index: number;
}

/** The values of a node's children, by name. One that goes meanwhile is left out. */
export async function readChildren<T>(
  tree: ZNodeTree,
  path: string,
  codec: Codec<T>,
): Promise<Map<string, T>> {
  return readEach(tree, path, await tree.children(path), codec);
}

export async function readEach<T>(
  tree: ZNodeTree,
  parent: string,
  names: readonly string[],
  codec: Codec<T>,
): Promise<Map<string, T>> {
  const nodes = await Promise.all(names.map((name) => readNode(tree, paths.child(parent, name), codec)));
  return new Map(names.flatMap((name, at) => (nodes[at] ? [[name, nodes[at].value] as const] : [])));
}

/** Refuses a topic that does not exist. */
export async function readTopic(tree: ZNodeTree, topic: string): Promise<TopicNode> {
  checkName('topic', topic);
  const node = await readNode(tree, paths.topic(topic), codecs.topic);
  if (node) return node.value;
  throw new MetaqError('UNKNOWN_TOPIC', noSuch('topic', topic, await tree.children(paths.topics)));
}

/** Refuses a group that does not exist. */
export async function checkGroup(tree: ZNodeTree, group: string): Promise<void> {
  checkName('group', group);
  if (await tree.read(paths.group(group))) return;
  throw new MetaqError('UNKNOWN_GROUP', noSuch('group', group, await tree.children(paths.groups)));
}

/** A topic's readable partitions, by broker id and then by index. Retired ones no longer count. */
export function placesOf({ id: topicId, brokers }: TopicNode): PartitionPlace[] {
  return Object.entries(brokers)
    .filter(([, { retired }]) => !retired)
    .map(([brokerId, { readable }]) => ({ brokerId: Number(brokerId), readable }))
    .sort((a, b) => a.brokerId - b.brokerId)
    .flatMap(({ brokerId, readable }) =>
      Array.from({ length: readable }, (_, index) => ({
        partition: partitionName(brokerId, index),
        brokerId,
        topicId,
        index,
      })),
    );
}

function noSuch(what: string, name: string, known: readonly string[]): string {
  const likely = likelySpelling(name, known);
  const hint = likely ? ` The nearest is ${quote(likely)}.` : '';
  return `There is no ${what} ${quote(name)}.${hint}`;
}
