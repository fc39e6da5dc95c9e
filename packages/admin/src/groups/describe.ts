import type { ClusterClient } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { codecs, paths, type ZNodeCodec } from '@metaq/common/zookeeper';
import { describeLogs, type LogState, type MessagesBefore, totalOf } from '../queries/log-states.ts';
import { checkGroup, readChildren } from '../queries/nodes.ts';
import { type GroupOffset, GroupOffsetReader } from './group-offsets.ts';

interface Lag {
  /** How many stored messages the group has not committed yet. */
  lag: number | null;
  /** The age of the oldest uncommitted message, or 0 if there is none. */
  lagMs: number | null;
}

export interface GroupTopic extends Lag {
  topic: string;
  /** The reasons why the lag is `null`, such as a broker that is down. */
  problems: string[];
}

export interface GroupInfo extends Lag {
  group: string;
  memberCount: number;
  topics: GroupTopic[];
}

export interface GroupMember {
  consumerId: string;
  topics: string[];
}

export interface GroupPartition extends Lag {
  topic: string;
  partition: Partition;
  /** The id of the consumer that owns the partition. */
  owner: string | null;
  /** The committed offset, which is the next one that the group will read. */
  offset: number | null;
  endOffset: number | null;
  /** How many messages retention deleted before the group read them. */
  expired: number | null;
  /** Why the lag and the other counts are `null`. */
  problem: string | null;
}

export interface GroupDescription extends GroupInfo {
  members: GroupMember[];
  partitions: GroupPartition[];
}

/** A group's description, with the cumulative message counts from which monitoring computes rates. */
export interface CountedGroup extends GroupDescription {
  partitions: CountedPartition[];
}

export interface CountedPartition extends GroupPartition {
  messagesBefore: MessagesBefore | null;
}

type LogStates = ReadonlyMap<GroupOffset, LogState | string>;

const UNKNOWN_FIGURES = { endOffset: null, lag: null, lagMs: null, expired: null, messagesBefore: null };
const TEXT: ZNodeCodec<string> = { encode: String, decode: String };

export async function listGroups(cluster: ClusterClient): Promise<GroupInfo[]> {
  const { registry } = cluster;
  const reader = new GroupOffsetReader(registry);
  // The groups are read independently, so brokers work on one group while ZooKeeper answers for the next.
  const groups = (await registry.children(paths.groups)).map(async (group) => {
    const [members, topics] = await Promise.all([
      registry.children(paths.members(group)),
      reader.ofGroup(group),
    ]);
    return summarize(group, members.length, topics, await describeLogs(cluster, [...topics.values()].flat()));
  });
  return Promise.all(groups);
}

export async function describeGroup(cluster: ClusterClient, group: string): Promise<GroupDescription> {
  await checkGroup(cluster.registry, group);
  const { partitions, ...info } = (await describeGroups(cluster, [group]))[0] as CountedGroup;
  return { ...info, partitions: partitions.map(({ messagesBefore: _, ...partition }) => partition) };
}

export async function describeGroups(
  cluster: ClusterClient,
  names: readonly string[],
): Promise<CountedGroup[]> {
  const { registry } = cluster;
  const reader = new GroupOffsetReader(registry);
  const groups = await Promise.all(
    names.map(async (group) => {
      const [members, topics] = await Promise.all([
        readChildren(registry, paths.members(group), codecs.member),
        reader.ofGroup(group),
      ]);
      const owners = await Promise.all(
        Array.from(topics.keys(), (topic) => readChildren(registry, paths.owners(group, topic), TEXT)),
      );
      return { group, members, topics, owners };
    }),
  );
  const offsets = groups.flatMap(({ topics }) => [...topics.values()].flat());
  const states = await describeLogs(cluster, offsets);
  return groups.map(({ group, members, topics, owners }) => ({
    ...summarize(group, members.size, topics, states),
    members: Array.from(members, ([consumerId, { topics }]) => ({ consumerId, topics })),
    partitions: [...topics.values()].flatMap((some, at) =>
      some.map((each) => ({ ...lagOf(each, states), owner: owners[at]?.get(each.partition) ?? null })),
    ),
  }));
}

function summarize(
  group: string,
  memberCount: number,
  offsets: Map<string, GroupOffset[]>,
  states: LogStates,
): GroupInfo {
  const topics = Array.from(offsets, ([topic, some]) => {
    const partitions = some.map((each) => lagOf(each, states));
    const problems = [...new Set(partitions.flatMap(({ problem }) => problem ?? []))];
    return { topic, ...combined(partitions), problems };
  });
  return { group, memberCount, ...combined(topics), topics };
}

function lagOf(groupOffset: GroupOffset, states: LogStates): Omit<CountedPartition, 'owner'> {
  const { topic, partition, offset = null } = groupOffset;
  const state = states.get(groupOffset) as LogState | string;
  if (typeof state === 'string' || offset === null) {
    const problem = typeof state === 'string' ? state : 'No member has resolved the starting offset yet.';
    return { topic, partition, offset, ...UNKNOWN_FIGURES, problem };
  }
  const { endOffset, lag, ageMs, expired, messagesBefore } = state;
  return { topic, partition, offset, endOffset, lag, lagMs: ageMs, expired, messagesBefore, problem: null };
}

function combined(parts: readonly Lag[]): Lag {
  const lag = totalOf(parts.map(({ lag }) => lag));
  const oldestMs = parts.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0);
  return { lag, lagMs: lag === null ? null : oldestMs };
}
