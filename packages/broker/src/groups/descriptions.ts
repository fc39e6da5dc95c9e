/** Describes a group that has no Kafka members from its nodes, so that Kafka's tools also show native groups. */
import { isPartition, type Partition } from '@metaq/common/protocol';
import { codecs, type KafkaMember, paths, readNode, type ZNodeClient } from '@metaq/common/zookeeper';
import type { GroupState } from './classic-group.ts';

export interface GroupSummary {
  state: GroupState;
  protocolType: string;
}

export interface NativeMember {
  consumerId: string;
  topics: string[];
  partitions: [topic: string, partitions: Partition[]][];
}

/** At most one of the two lists has members. */
export interface GroupDescription extends GroupSummary {
  protocol: string | null;
  members: KafkaMember[];
  nativeMembers: NativeMember[];
}

/** Kafka's tools show offsets only for groups of this type, and for those that have none. */
export const CONSUMER_PROTOCOL_TYPE = 'consumer';

export async function readSummary(tree: ZNodeClient, group: string): Promise<GroupSummary> {
  const [memberIds, generation] = await Promise.all([
    tree.children(paths.members(group)),
    readNode(tree, paths.generation(group), codecs.generation),
  ]);
  if (memberIds.length > 0) return { state: 'Stable', protocolType: CONSUMER_PROTOCOL_TYPE };
  return { state: 'Empty', protocolType: generation?.value.protocolType ?? CONSUMER_PROTOCOL_TYPE };
}

/** Resolves to nothing if the group does not exist. */
export async function readDescription(
  tree: ZNodeClient,
  group: string,
): Promise<GroupDescription | undefined> {
  const [exists, summary, memberIds] = await Promise.all([
    tree.read(paths.group(group)),
    readSummary(tree, group),
    tree.children(paths.members(group)),
  ]);
  if (!exists) return undefined;
  const nodes = await Promise.all(
    memberIds.map((id) => readNode(tree, paths.member(group, id), codecs.member)),
  );
  const topics = new Set(nodes.flatMap((node) => node?.value.topics ?? []));
  const owners = new Map(
    await Promise.all(
      Array.from(topics, async (topic) => [topic, await readOwners(tree, group, topic)] as const),
    ),
  );
  const nativeMembers = memberIds.map((consumerId, at): NativeMember => {
    const topics = nodes[at]?.value.topics ?? [];
    const partitions = topics.map((topic): [string, Partition[]] => [
      topic,
      owners.get(topic)?.get(consumerId) ?? [],
    ]);
    return { consumerId, topics, partitions };
  });
  const protocol = nodes[0] ? (nodes[0].value.strategy ?? 'range') : null;
  return { ...summary, protocol, members: [], nativeMembers };
}

/** Resolves to each owner's partitions of a topic. */
async function readOwners(
  tree: ZNodeClient,
  group: string,
  topic: string,
): Promise<Map<string, Partition[]>> {
  const partitions = (await tree.children(paths.owners(group, topic))).filter(isPartition);
  const nodes = await Promise.all(partitions.map((each) => tree.read(paths.owner(group, topic, each))));
  const owners = new Map<string, Partition[]>();
  for (const [at, partition] of partitions.entries()) {
    const owner = nodes[at]?.data;
    if (owner !== undefined && !owners.get(owner)?.push(partition)) owners.set(owner, [partition]);
  }
  return owners;
}
