import type { Partition } from '@metaq/common/protocol';
import { codecs, paths, readKafkaGroup, type ZNodeClient, type ZNodeCodec } from '@metaq/common/zookeeper';
import { readChildren } from '../queries/nodes.ts';

export type GroupProtocol = 'native' | 'kafka';

export interface GroupMember {
  consumerId: string;
  topics: string[];
}

export interface Membership {
  protocol: GroupProtocol;
  members: GroupMember[];
  /** Lists the topics in which Kafka members have partitions. They may have committed nothing there yet. */
  assignedTopics: string[];
  /** Resolves to the owner of each of a topic's partitions that has one. */
  ownersIn(topic: string): Promise<ReadonlyMap<Partition, string>>;
}

const TEXT: ZNodeCodec<string> = { encode: String, decode: String };

/** Reads a group's members of either kind. A Kafka group's are those of its last finished rebalance. */
export async function readMembership(tree: ZNodeClient, group: string): Promise<Membership> {
  const [natives, kafka] = await Promise.all([
    readChildren(tree, paths.members(group), codecs.member),
    readKafkaGroup(tree, group),
  ]);
  if (!kafka || natives.size > 0) {
    return {
      protocol: 'native',
      members: Array.from(natives, ([consumerId, { topics }]) => ({ consumerId, topics })),
      assignedTopics: [],
      ownersIn: (topic) => readChildren(tree, paths.owners(group, topic), TEXT),
    };
  }
  const owners = new Map<string, Map<Partition, string>>();
  const members = kafka.members.map(({ memberId, protocols, assignment }) => {
    const topics = new Set(protocols.find(({ name }) => name === kafka.protocol)?.topics);
    for (const [topic, partitions] of assignment.partitions) {
      for (const partition of partitions)
        owners.set(topic, (owners.get(topic) ?? new Map()).set(partition, memberId));
      topics.add(topic);
    }
    return { consumerId: memberId, topics: [...topics].sort() };
  });
  return {
    protocol: 'kafka',
    members,
    assignedTopics: [...owners.keys()],
    ownersIn: async (topic) => owners.get(topic) ?? new Map(),
  };
}
