import { allEnded } from '../async/index.ts';
import { MetaqError, quote } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import { ignoreRefusal, isRefused } from './failures.ts';
import { requireNoKafkaMembers } from './kafka-groups.ts';
import type { LeavingMessages, ReplicaSetNode } from './nodes.ts';
import type { Operation } from './operations.ts';
import { paths } from './paths.ts';
import { archiveRedrivenRanges } from './redriven-letters.ts';
import { repeatIfLost } from './retries.ts';
import { readNode, updateNode } from './update.ts';
import type { ZNodeClient } from './znode-client.ts';

/** These nodes under a group have a child for each topic. */
const TOPIC_BRANCHES = [
  'starts',
  'offsets',
  'finished',
  'owners',
  'attempts',
  'redrives',
  'redriven',
  'offset-stores',
];

/** Removes a node and all its descendants, if it exists. */
export async function removeTree(tree: ZNodeClient, path: string): Promise<void> {
  const names = await repeatIfLost(() => tree.children(path));
  await Promise.all(names.map((name) => removeTree(tree, paths.child(path, name))));
  await repeatIfLost(() => tree.remove(path)).catch(ignoreRefusal('no-node'));
}

/** Removes a group with its offsets. Resolves to `false`, and removes nothing, if it has a member of either kind. */
export async function removeGroup(
  tree: ZNodeClient,
  group: string,
  conditions: readonly Operation[] = [],
): Promise<boolean> {
  const members = paths.members(group);
  try {
    await repeatIfLost(async () => {
      await tree.ensure(members);
      await tree.transact([
        ...conditions,
        ...requireNoKafkaMembers(group),
        { type: 'remove', path: members },
      ]);
    });
  } catch (error) {
    if (isRefused(error, 'node-exists', 'not-empty')) return false;
    throw error;
  }
  for (const topic of await tree.children(paths.child(paths.group(group), 'redrives')))
    await archiveRedrivenRanges(tree, group, topic);
  // The starting offsets go first. Otherwise an interrupted deletion would rewind the group to where it started.
  await removeTree(tree, paths.starts(group));
  await removeTree(tree, paths.group(group));
  return true;
}

/** Throws if a drained broker still holds messages that no group has read. `leaving` is what its drain counted. */
export function checkNothingUnread(brokerId: number, leaving: LeavingMessages | undefined): void {
  if (leaving?.unread === 0) return;
  const topics = leaving?.topics.map(({ topic, unread }) => `${unread} in ${quote(topic)}`) ?? [];
  const text = leaving
    ? `Broker ${brokerId} holds messages that no group has read, and they would leave the cluster with it: ` +
      `${leaving.unread} in all, with ${topics.join(', ')}. Read them with a group, or wait until they expire, ` +
      'and drain it again.'
    : `The drain of broker ${brokerId} did not count the messages that no group has read. Start the broker, and ` +
      'drain it again.';
  throw new MetaqError('WOULD_LOSE_DATA', `${text} To give them up instead, add --accept-data-loss.`);
}

/** Throws `GROUP_ACTIVE` if the group has a native member. With `topics`, only members that read one of them count. */
export async function checkNoNativeMembers(
  tree: ZNodeClient,
  group: string,
  topics?: readonly string[],
): Promise<void> {
  const consumerIds = await tree.children(paths.members(group));
  const members = await Promise.all(
    consumerIds.map((id) => readNode(tree, paths.member(group, id), codecs.member)),
  );
  const at = members.findIndex(
    (member) => member && (topics?.some((topic) => member.value.topics.includes(topic)) ?? true),
  );
  if (at >= 0) throw groupIsActive(group, consumerIds[at]);
}

export function groupIsActive(group: string, consumerId?: string): MetaqError {
  const who = consumerId === undefined ? 'a member' : `the member ${quote(consumerId)}`;
  return new MetaqError('GROUP_ACTIVE', `Group ${quote(group)} has ${who}. Stop its consumers first.`);
}

/** Removes everything that any group stores about a topic. */
export async function forgetTopicInGroups(tree: ZNodeClient, topic: string): Promise<void> {
  const groups = await repeatIfLost(() => tree.children(paths.groups));
  await allEnded(groups.map((group) => forgetTopic(tree, group, topic)));
}

async function forgetTopic(tree: ZNodeClient, group: string, topic: string): Promise<void> {
  await updateNode(tree, paths.groupConfig(group), codecs.member, (config) => {
    if (!config?.topics.includes(topic)) return undefined;
    const topics = config.topics.filter((name) => name !== topic);
    return { ...config, topics, tags: config.tags?.filter(([name]) => name !== topic) };
  });
  await archiveRedrivenRanges(tree, group, topic);
  for (const branch of TOPIC_BRANCHES)
    await removeTree(tree, paths.child(paths.child(paths.group(group), branch), topic));
}

/**
 * Returns the set without a replica, and throws if the set needs that replica. `isUp` says whether the broker has a
 * leader.
 */
export function withoutReplica(
  set: ReplicaSetNode,
  { brokerId, replicaId, isUp }: { brokerId: number; replicaId: number; isUp: boolean },
): ReplicaSetNode {
  const { [replicaId]: leaver, ...members } = set.members;
  const subject = `replica ${replicaId} of broker ${brokerId}`;
  if (!leaver) throw new MetaqError('UNKNOWN_BROKER', `There is no ${subject}. "metaq brokers" lists them.`);
  if (!Object.values(members).some(({ storageId }) => set.inSync.includes(storageId))) {
    throw new MetaqError(
      'WOULD_LOSE_DATA',
      `No replica but ${subject} is in sync. Let another catch up first, or give up the whole broker with ` +
        '"metaq brokers remove".',
    );
  }
  if (isUp && set.leader === leaver.storageId)
    throw new MetaqError('BROKER_RUNNING', `The ${subject} leads. Stop it first, and another takes over.`);
  return { ...set, members, inSync: set.inSync.filter((storageId) => storageId !== leaver.storageId) };
}
