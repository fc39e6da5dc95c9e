import { A_FLAG, A_STRING, type ClusterClient, readOptions, wrongOption } from '@metaq/common/client';
import { checkName, MetaqError, type Partition, quote } from '@metaq/common/protocol';
import {
  codecs,
  groupIsActive,
  isRefused,
  type Operation,
  paths,
  removeGroup,
  repeatIfLost,
  requireNoKafkaMembers,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import { type Execution, readExecute } from '../execution.ts';
import { describeLogs, type LogState } from '../queries/log-states.ts';
import { checkGroup, readTopic } from '../queries/nodes.ts';
import { A_POINT, offsetsAt, offsetWithin, type Point, selectPartitions } from '../queries/offsets.ts';
import { describeGroup, type GroupInfo } from './describe.ts';
import { type GroupOffset, GroupOffsetReader } from './group-offsets.ts';
import { readMembership } from './members.ts';

export interface ResetOptions extends Execution {
  to: Point;
  /** The default is every topic that the group has read. If a topic is named, the group need not exist yet. */
  topic?: string | undefined;
  partition?: Partition | undefined;
}

export interface OffsetMove {
  topic: string;
  partition: Partition;
  /** The offset before the reset. It is `null` if the group has none in this partition yet. */
  from: number | null;
  to: number;
}

export interface GroupReset {
  group: string;
  executed: boolean;
  moves: OffsetMove[];
  /** How many stored messages the group will read again, and how many it will never read. */
  replayed: number;
  skipped: number;
  /** The group keeps its offsets for these topics in its own store, so a reset moves only the copy that shows lag. */
  offsetStoreTopics: string[];
}

export interface GroupDeletion extends GroupInfo {
  executed: boolean;
  /** The group keeps its offsets for these topics in its own store, where they are not deleted. */
  offsetStoreTopics: string[];
}

/** This many offset writes fit easily in one ZooKeeper request, even with the longest names. */
const MOVES_PER_TRANSACTION = 200;

export async function resetGroup(
  cluster: ClusterClient,
  group: string,
  given: ResetOptions,
): Promise<GroupReset> {
  const rules = { to: A_POINT, topic: A_STRING, partition: A_STRING, execute: A_FLAG };
  const options = readOptions('resetGroup', given, rules);
  if (options.to === undefined) throw new MetaqError('INVALID_OPTION', 'resetGroup needs the option to.');
  // A null from a failed lookup in the caller's code must not widen the reset to every topic or partition.
  for (const name of ['topic', 'partition'] as const)
    if (given[name] === null) throw wrongOption('resetGroup', name, 'a name, or left out', null);
  const { registry } = cluster;
  const groupOffsets = await offsetsToReset(registry, group, options);
  const topics = [...new Set(groupOffsets.map(({ topic }) => topic))];
  await checkIdle(registry, group, topics);
  // A Kafka member may commit in any topic, whether it reads that topic or not.
  if (await registry.read(paths.kafkaMembers(group))) throw groupIsActive(group);
  const stored = await registry.children(paths.offsetStores(group));
  const offsetStoreTopics = topics.filter((topic) => stored.includes(topic));

  const logs = await logsToReset(cluster, groupOffsets);
  const offsets = await offsetsAt(cluster, logs, options.to);
  if (typeof options.to === 'number') checkNotPastEnd(logs, options.to);
  const targets = groupOffsets.map((from) => ({ ...from, offset: offsets.get(from) as number, from }));
  const targetLogs = await logsToReset(cluster, targets);
  const executed = options.execute === true;
  const reset: GroupReset = { group, executed, moves: [], replayed: 0, skipped: 0, offsetStoreTopics };
  for (const target of targets) {
    const { topic, partition, offset: to, from } = target;
    reset.moves.push({ topic, partition, from: from.offset ?? null, to });
    if (from.offset === undefined || stored.includes(topic)) continue;
    const before = (logs.get(from) as LogState).messagesBefore;
    const after = (targetLogs.get(target) as LogState).messagesBefore;
    const distance = after.offset - Math.max(before.offset, before.start);
    reset[distance < 0 ? 'replayed' : 'skipped'] += Math.abs(distance);
  }
  if (executed) await move(registry, group, reset.moves);
  return reset;
}

export async function deleteGroup(
  cluster: ClusterClient,
  group: string,
  given?: Execution,
): Promise<GroupDeletion> {
  const execute = readExecute('deleteGroup', given);
  const { registry } = cluster;
  const { members: _, partitions: __, ...totals } = await describeGroup(cluster, group);
  const info = { ...totals, offsetStoreTopics: await registry.children(paths.offsetStores(group)) };
  await checkIdle(registry, group);
  if (!execute) return { ...info, executed: false };
  if (!(await removeGroup(registry, group))) throw groupIsActive(group);
  return { ...info, executed: true };
}

/** Throws GROUP_ACTIVE if the group has a member. With `topics`, only members that read one of them count. */
export async function checkIdle(tree: ZNodeClient, group: string, topics?: readonly string[]): Promise<void> {
  for (const member of (await readMembership(tree, group)).members) {
    if (!topics || member.topics.some((topic) => topics.includes(topic)))
      throw groupIsActive(group, member.consumerId);
  }
}

/** Refuses an offset past a partition's end, if moving the group to that end would skip unread messages. */
function checkNotPastEnd(logs: ReadonlyMap<GroupOffset, LogState>, offset: number): void {
  for (const [groupOffset, log] of logs) {
    if (offset <= log.endOffset || offsetWithin(log, groupOffset.offset ?? 0) === log.endOffset) continue;
    throw new MetaqError(
      'OFFSET_OUT_OF_RANGE',
      `Nothing was reset. Offset ${offset} is past the end of partition ${groupOffset.partition} of ` +
        `${quote(groupOffset.topic)}, which is ${log.endOffset}. To skip all that the group has not read, reset it to ` +
        'latest. To move one partition only, name it.',
    );
  }
}

async function logsToReset(
  cluster: ClusterClient,
  offsets: GroupOffset[],
): Promise<Map<GroupOffset, LogState>> {
  const logs = new Map<GroupOffset, LogState>();
  for (const [groupOffset, state] of await describeLogs(cluster, offsets)) {
    if (typeof state === 'string') throw new MetaqError('BROKER_UNAVAILABLE', `Nothing was reset. ${state}`);
    logs.set(groupOffset, state);
  }
  return logs;
}

async function offsetsToReset(
  tree: ZNodeClient,
  group: string,
  { topic, partition, to }: ResetOptions,
): Promise<GroupOffset[]> {
  const reader = new GroupOffsetReader(tree);
  if (topic !== undefined) {
    checkName('group', group);
    await readTopic(tree, topic);
    return selectPartitions(await reader.inTopic(group, topic), topic, partition);
  }
  await checkGroup(tree, group);
  const topics = await reader.ofGroup(group);
  const [only] = topics.keys();
  if (only === undefined || (topics.size > 1 && (partition !== undefined || typeof to === 'number')))
    throw new MetaqError(
      'INVALID_OPTION',
      `Group ${quote(group)} reads ${topics.size} topics. Name the one to reset.`,
    );
  return selectPartitions([...topics.values()].flat(), only, partition);
}

async function move(tree: ZNodeClient, group: string, moves: readonly OffsetMove[]): Promise<void> {
  for (const topic of new Set(moves.map(({ topic }) => topic)))
    await Promise.all([tree.ensure(paths.offsets(group, topic)), tree.ensure(paths.owners(group, topic))]);
  for (let first = 0; first < moves.length; first += MOVES_PER_TRANSACTION) {
    const some = moves.slice(first, first + MOVES_PER_TRANSACTION);
    await repeatIfLost(async () => {
      const operations = await Promise.all(some.map((each) => operationsFor(tree, group, each)));
      await tree.transact([...requireNoKafkaMembers(group), ...operations.flat()]);
    }).catch((error) => {
      throw isRefused(error, 'node-exists') ? groupIsActive(group) : error;
    });
  }
}

/** The move creates and removes the partition's owner node, so it fails if a member has claimed the partition. */
async function operationsFor(
  tree: ZNodeClient,
  group: string,
  { topic, partition, to }: OffsetMove,
): Promise<Operation[]> {
  const owner = paths.owner(group, topic, partition);
  const path = paths.offset(group, topic, partition);
  const attempts = paths.attempts(group, topic, partition);
  const [hasOffset, hasAttempts] = await Promise.all([tree.read(path), tree.read(attempts)]);
  return [
    { type: 'create', path: owner },
    { type: hasOffset ? 'write' : 'create', path, data: codecs.offset.encode(to) },
    ...(hasAttempts ? [{ type: 'remove', path: attempts } as const] : []),
    { type: 'remove', path: owner },
  ];
}
