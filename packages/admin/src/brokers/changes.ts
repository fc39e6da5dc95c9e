import { A_FLAG, type ClusterClient, readOptions, wholeNumber, wrongOption } from '@metaq/common/client';
import { MetaqError, parsePartition } from '@metaq/common/protocol';
import {
  checkNothingUnread,
  codecs,
  type LeavingMessages,
  paths,
  type ReplicaSetNode,
  readNode,
  removeTree,
  updateNode,
  withoutReplica,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import { type Execution, readExecute } from '../execution.ts';
import { GroupOffsetReader } from '../groups/group-offsets.ts';
import { sumOfLogs } from '../queries/log-states.ts';
import { locationsOf, readChildren } from '../queries/nodes.ts';
import { askAnyLeader, orFailure } from '../queries/requests.ts';
import { listBrokers } from './describe.ts';

export interface RemoveBrokerOptions extends Execution {
  /** Allows losing the messages that no group has read, or all of the broker's messages if it was not drained. */
  acceptDataLoss?: boolean | undefined;
}

export interface BrokerRemoval {
  brokerId: number;
  executed: boolean;
  /** Whether the broker is running. It cannot be removed until it is stopped. */
  up: boolean;
  /** The topics from which the broker has not been drained. */
  undrained: string[];
  /** How many messages of those topics the broker holds. It is `null` while the broker is down. */
  undrainedMessages: number | null;
  /** How many messages each group has not read on this broker. The counts are `null` while the broker is down. */
  unread: { group: string; topic: string; messages: number | null }[];
  /** The messages that would leave with the broker, as its drain counted them. It is `null` before that count. */
  leaving: LeavingMessages | null;
}

export interface ReplicaRemoval {
  brokerId: number;
  replicaId: number;
  executed: boolean;
  /** How many replicas the broker has after the removal. */
  replicaCount: number;
  copiesInSync: number;
}

export interface ReplicaReload {
  brokerId: number;
  replicaId: number;
  changes: string[];
  /** The changed settings that take effect only at the next start. */
  needsRestart: string[];
  /** Why the replica did not reload its file. */
  problem: string | null;
}

const AN_ID = wholeNumber(0, 2 ** 31 - 1);

export async function removeBroker(
  cluster: ClusterClient,
  brokerId: number,
  given?: RemoveBrokerOptions,
): Promise<BrokerRemoval> {
  const options = readOptions('removeBroker', given, { execute: A_FLAG, acceptDataLoss: A_FLAG });
  const { execute = false, acceptDataLoss = false } = options;
  const { registry } = cluster;
  await readSet(registry, 'removeBroker', brokerId);
  const [topics, groups, drain] = await Promise.all([
    readChildren(registry, paths.topics, codecs.topic),
    registry.children(paths.groups),
    readNode(registry, paths.drain(brokerId), codecs.drain),
  ]);
  const shared = [...topics].filter(([, { brokers }]) => brokers[brokerId]);
  const undrained = shared.filter(([, { brokers }]) => !brokers[brokerId]?.retired).map(([topic]) => topic);
  const up = isUp(cluster, brokerId);
  const unread = await unreadOn(cluster, brokerId, groups, new Set(undrained));
  const locations = shared
    .flatMap(([, node]) => locationsOf(node))
    .filter((location) => location.brokerId === brokerId);
  const undrainedMessages = await sumOfLogs(cluster, locations, ({ messages }) => messages);
  const leaving = drain?.value.leaving ?? null;
  const removal = { brokerId, up, undrained, undrainedMessages, unread, leaving };
  if (!execute) return { ...removal, executed: false };

  if (!up && undrained.length > 0 && !acceptDataLoss) {
    throw new MetaqError(
      'WOULD_LOSE_DATA',
      `Broker ${brokerId} has not been drained, and may hold unread messages. Start it and run "metaq brokers drain ` +
        `${brokerId}", or give them up with --accept-data-loss.`,
    );
  }
  // The client checks this too, because a 0.1.0 broker does not.
  if (!up && shared.length > 0 && !acceptDataLoss) checkNothingUnread(brokerId, drain?.value.leaving);
  await askAnyLeader(cluster, 'removeBroker', { brokerId, acceptsLoss: acceptDataLoss });
  for (const group of groups) await forgetBroker(registry, group, brokerId, undrained);
  return { ...removal, executed: true };
}

export async function removeReplica(
  cluster: ClusterClient,
  brokerId: number,
  replicaId: number,
  given?: Execution,
): Promise<ReplicaRemoval> {
  const execute = readExecute('removeReplica', given);
  if (!AN_ID.accepts(replicaId)) throw wrongOption('removeReplica', 'replicaId', AN_ID.expected, replicaId);
  const set = await readSet(cluster.registry, 'removeReplica', brokerId);
  const { members, inSync } = withoutReplica(set, { brokerId, replicaId, isUp: isUp(cluster, brokerId) });
  if (execute) await askAnyLeader(cluster, 'removeReplica', { brokerId, replicaId });
  const rest = Object.values(members);
  const copiesInSync = rest.filter(({ storageId }) => inSync.includes(storageId)).length;
  return { brokerId, replicaId, executed: execute, replicaCount: rest.length, copiesInSync };
}

/** Asks every replica of one broker, or of all brokers, to read its own server.ini again. */
export async function reloadBrokers(cluster: ClusterClient, only?: number): Promise<ReplicaReload[]> {
  if (only !== undefined) await readSet(cluster.registry, 'reload', only);
  const brokers = (await listBrokers(cluster)).filter(({ brokerId }) => brokerId === (only ?? brokerId));
  const reloads = brokers.flatMap(({ brokerId, replicas }) =>
    replicas.map(async (replica): Promise<ReplicaReload> => {
      const { replicaId } = replica;
      const connection = cluster.connectTo(brokerId, replicaId, replica);
      const reloading = connection.greeting.then(() => connection.request('reload', {}));
      const answer = await orFailure(reloading).finally(() => connection.close());
      return answer instanceof MetaqError
        ? { brokerId, replicaId, changes: [], needsRestart: [], problem: answer.message }
        : { brokerId, replicaId, ...answer.reply, problem: null };
    }),
  );
  return Promise.all(reloads);
}

async function readSet(tree: ZNodeClient, call: string, brokerId: number): Promise<ReplicaSetNode> {
  if (!AN_ID.accepts(brokerId)) throw wrongOption(call, 'brokerId', AN_ID.expected, brokerId);
  const node = await readNode(tree, paths.replicaSet(brokerId), codecs.replicaSet);
  if (node) return node.value;
  throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${brokerId}. "metaq brokers" lists them.`);
}

function isUp({ routes }: ClusterClient, brokerId: number): boolean {
  return routes.brokers.get(brokerId)?.registered === true;
}

async function unreadOn(
  cluster: ClusterClient,
  brokerId: number,
  groups: readonly string[],
  topics: ReadonlySet<string>,
): Promise<BrokerRemoval['unread']> {
  const reader = new GroupOffsetReader(cluster.registry);
  const unreadBy = async (group: string): Promise<BrokerRemoval['unread']> => {
    const read = [...(await reader.ofGroup(group))].filter(([topic]) => topics.has(topic));
    const counts = read.map(async ([topic, all]) => {
      const here = all.filter((each) => each.brokerId === brokerId);
      const queries = here.map((each) => ({ ...each, offset: each.offset ?? 0 }));
      return { group, topic, messages: await sumOfLogs(cluster, queries, ({ lag }) => lag) };
    });
    return (await Promise.all(counts)).filter(({ messages }) => messages !== 0);
  };
  return (await Promise.all(groups.map(unreadBy))).flat();
}

/** A Kafka group keeps its offsets in the `lostTopics`, because it goes on from them in the replacement partitions. */
async function forgetBroker(
  tree: ZNodeClient,
  group: string,
  brokerId: number,
  lostTopics: readonly string[],
): Promise<void> {
  const isKafkaGroup = (await tree.read(paths.generation(group))) !== undefined;
  const forget = async (topic: string): Promise<void> => {
    await updateNode(tree, paths.start(group, topic), codecs.start, (start) => {
      const { [brokerId]: own, ...offsets } = start?.offsets ?? {};
      return start && own && { ...start, offsets };
    });
    if (isKafkaGroup && lostTopics.includes(topic)) return;
    const partitions = await tree.children(paths.offsets(group, topic));
    const nodes = partitions
      .filter((partition) => parsePartition(partition).brokerId === brokerId)
      .flatMap((partition) => [
        paths.offset(group, topic, partition),
        paths.finishedRanges(group, topic, partition),
        paths.attempts(group, topic, partition),
      ]);
    await Promise.all(nodes.map((path) => removeTree(tree, path)));
  };
  await Promise.all((await tree.children(paths.groupOffsets(group))).map(forget));
}
