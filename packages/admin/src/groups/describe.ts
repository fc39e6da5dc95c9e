import type { ClusterClient } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { paths } from '@metaq/common/zookeeper';
import { describeLogs, type LogState, type MessagesBefore, totalOf } from '../queries/log-states.ts';
import { checkGroup } from '../queries/nodes.ts';
import { type GroupOffset, GroupOffsetReader } from './group-offsets.ts';
import { type GroupMember, type GroupProtocol, type Membership, readMembership } from './members.ts';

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
  /** The kind of client that the group's members are, or that last used it. */
  protocol: GroupProtocol;
  memberCount: number;
  topics: GroupTopic[];
}

export interface GroupPartition extends Lag {
  topic: string;
  partition: Partition;
  /** Kafka's clients know the partition by this number. It is given for a Kafka group only. */
  kafkaPartition?: number | null;
  /** The id of the consumer that owns the partition. */
  owner: string | null;
  /** The committed offset, which is the next one that the group will read. A Kafka group may have none yet. */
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

interface StoredGroup extends Membership {
  group: string;
  offsets: Map<string, GroupOffset[]>;
}

type LogStates = ReadonlyMap<GroupOffset, LogState | string>;

const UNKNOWN_FIGURES = { endOffset: null, lag: null, lagMs: null, expired: null, messagesBefore: null };

export async function listGroups(cluster: ClusterClient): Promise<GroupInfo[]> {
  const { registry } = cluster;
  const reader = new GroupOffsetReader(registry);
  // The groups are read independently, so brokers work on one group while ZooKeeper answers for the next.
  const groups = (await registry.children(paths.groups)).map(async (name) => {
    const group = await readGroup(cluster, reader, name);
    return summarize(group, await describeLogs(cluster, [...group.offsets.values()].flat()));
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
  const reader = new GroupOffsetReader(cluster.registry);
  const groups = await Promise.all(
    names.map(async (name) => {
      const group = await readGroup(cluster, reader, name);
      return { ...group, owners: await Promise.all(Array.from(group.offsets.keys(), group.ownersIn)) };
    }),
  );
  const offsets = groups.flatMap(({ offsets }) => [...offsets.values()].flat());
  const states = await describeLogs(cluster, offsets);
  return groups.map((group) => ({
    ...summarize(group, states),
    members: group.members,
    partitions: [...group.offsets.values()].flatMap((some, at) =>
      some.map((each) => ({
        ...lagOf(each, group, states),
        ...(group.protocol === 'kafka' && { kafkaPartition: each.kafkaPartition }),
        owner: group.owners[at]?.get(each.partition) ?? null,
      })),
    ),
  }));
}

async function readGroup(
  { registry }: ClusterClient,
  reader: GroupOffsetReader,
  group: string,
): Promise<StoredGroup> {
  const membership = await readMembership(registry, group);
  return { ...membership, group, offsets: await reader.ofGroup(group, membership.assignedTopics) };
}

function summarize(stored: StoredGroup, states: LogStates): GroupInfo {
  const topics = Array.from(stored.offsets, ([topic, some]) => {
    const partitions = some.map((each) => lagOf(each, stored, states));
    const problems = [...new Set(partitions.flatMap(({ problem }) => problem ?? []))];
    return { topic, ...combined(partitions), problems };
  });
  const { group, protocol, members } = stored;
  return { group, protocol, memberCount: members.length, ...combined(topics), topics };
}

function lagOf(
  groupOffset: GroupOffset,
  { protocol }: StoredGroup,
  states: LogStates,
): Omit<CountedPartition, 'owner'> {
  const { topic, partition, offset = null } = groupOffset;
  const state = states.get(groupOffset) as LogState | string;
  if (typeof state === 'string' || offset === null) {
    const problem = typeof state === 'string' ? state : 'No member has resolved the starting offset yet.';
    return { topic, partition, offset, ...UNKNOWN_FIGURES, problem };
  }
  const { endOffset, lag, ageMs, expired, messagesBefore } = state;
  const figures = {
    topic,
    partition,
    offset,
    endOffset,
    lag,
    lagMs: ageMs,
    expired,
    messagesBefore,
    problem: null,
  };
  // Only a Kafka consumer knows where it began, so until it commits, all that is stored may still be unread.
  return protocol === 'kafka' && groupOffset.isUncommitted
    ? { ...figures, offset: null, expired: 0 }
    : figures;
}

function combined(parts: readonly Lag[]): Lag {
  const lag = totalOf(parts.map(({ lag }) => lag));
  const oldestMs = parts.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0);
  return { lag, lagMs: lag === null ? null : oldestMs };
}
