import type { Cluster } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { type Codec, codecs, paths } from '@metaq/common/zookeeper';
import { describeLogs, type LogState, type MessagesBefore, totalOf } from '../queries/log-states.ts';
import { checkGroup, readChildren } from '../queries/nodes.ts';
import { type Position, Positions } from './group-offsets.ts';

interface Lag {
  /** How many stored messages lie past the committed offsets. */
  lag: number | null;
  /** The age of the oldest of them, or 0. */
  lagMs: number | null;
}

export interface GroupTopic extends Lag {
  topic: string;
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
  /** A consumer id. */
  owner: string | null;
  /** The next that the group will read. */
  offset: number | null;
  endOffset: number | null;
  /** How many messages retention took before the group read them. */
  expired: number | null;
  /** Why the figures are `null`. */
  problem: string | null;
}

export interface GroupDescription extends GroupInfo {
  members: GroupMember[];
  partitions: GroupPartition[];
}

/** A group with the running counts of messages from which a survey works out its rates. */
export interface CountedGroup extends GroupDescription {
  partitions: CountedPartition[];
}

export interface CountedPartition extends GroupPartition {
  messagesBefore: MessagesBefore | null;
}

type Standing = Omit<GroupPartition, 'owner'>;
type States = ReadonlyMap<Position, LogState | string>;

const TEXT: Codec<string> = { encode: String, decode: String };

export async function listGroups(cluster: Cluster): Promise<GroupInfo[]> {
  const { registry } = cluster;
  const positions = new Positions(registry);
  // Each goes on by itself, so that the brokers work on one while ZooKeeper answers for the next.
  return Promise.all(
    (await registry.children(paths.groups)).map(async (group) => {
      const [members, topics] = await Promise.all([
        registry.children(paths.members(group)),
        positions.ofGroup(group),
      ]);
      return summarize(group, members.length, topics, await statesOf(cluster, [{ topics }]));
    }),
  );
}

export async function describeGroup(cluster: Cluster, group: string): Promise<GroupDescription> {
  await checkGroup(cluster.registry, group);
  const { partitions, ...info } = (await describeGroups(cluster, [group]))[0] as CountedGroup;
  return { ...info, partitions: partitions.map(({ messagesBefore: _, ...partition }) => partition) };
}

export async function describeGroups(cluster: Cluster, names: readonly string[]): Promise<CountedGroup[]> {
  const { registry } = cluster;
  const positions = new Positions(registry);
  const groups = await Promise.all(
    names.map(async (group) => {
      const [members, topics] = await Promise.all([
        readChildren(registry, paths.members(group), codecs.member),
        positions.ofGroup(group),
      ]);
      const owners = await Promise.all(
        Array.from(topics.keys(), (topic) => readChildren(registry, paths.owners(group, topic), TEXT)),
      );
      return { group, members, topics, owners };
    }),
  );
  const states = await statesOf(cluster, groups);
  return groups.map(({ group, members, topics, owners }) => ({
    ...summarize(group, members.size, topics, states),
    members: Array.from(members, ([consumerId, { topics }]) => ({ consumerId, topics })),
    partitions: [...topics.values()].flatMap((some, at) =>
      some.map((position) => ({
        ...standingOf(position, states),
        owner: owners[at]?.get(position.partition) ?? null,
        messagesBefore: messagesBeforeOf(position, states),
      })),
    ),
  }));
}

function statesOf(cluster: Cluster, groups: readonly { topics: Map<string, Position[]> }[]): Promise<States> {
  return describeLogs(
    cluster,
    groups.flatMap(({ topics }) => [...topics.values()].flat()),
  );
}

function summarize(
  group: string,
  memberCount: number,
  positions: ReadonlyMap<string, Position[]>,
  states: States,
): GroupInfo {
  const topics = Array.from(positions, ([topic, some]) => ({
    topic,
    ...combined(some.map((position) => standingOf(position, states))),
  }));
  return { group, memberCount, ...combined(topics), topics };
}

function standingOf(position: Position, states: States): Standing {
  const { topic, partition, offset } = position;
  const state = states.get(position) as LogState | string;
  if (typeof state === 'string' || offset === undefined) {
    const problem = typeof state === 'string' ? state : 'No member has found where the group starts here.';
    return {
      topic,
      partition,
      offset: offset ?? null,
      endOffset: null,
      lag: null,
      lagMs: null,
      expired: null,
      problem,
    };
  }
  const { endOffset, lag, ageMs, expired } = state;
  return { topic, partition, offset, endOffset, lag, lagMs: ageMs, expired, problem: null };
}

function messagesBeforeOf(position: Position, states: States): MessagesBefore | null {
  const state = states.get(position);
  return typeof state === 'object' && position.offset !== undefined ? state.messagesBefore : null;
}

function combined(parts: readonly Lag[]): Lag {
  const lag = totalOf(parts.map(({ lag }) => lag));
  return {
    lag,
    lagMs: lag === null ? null : parts.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0),
  };
}
