import { A_FLAG, type Cluster, readOptions, wholeNumber, wrongOption } from '@metaq/common/client';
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
  type ZNodeTree,
} from '@metaq/common/zookeeper';
import { Positions } from '../groups/group-offsets.ts';
import { describeLogs, totalOf } from '../queries/log-states.ts';
import { placesOf, readChildren } from '../queries/nodes.ts';
import { askAnyLeader, askReplica, orFailure } from '../queries/requests.ts';
import type { Execution } from '../topics/changes.ts';
import { listBrokers } from './describe.ts';

export interface RemoveBrokerOptions extends Execution {
  /** Gives up the messages that no group has read, or all that the broker holds if it has not been drained. */
  acceptDataLoss?: boolean | undefined;
}

export interface BrokerRemoval {
  brokerId: number;
  executed: boolean;
  /** It cannot be removed until it is down. */
  up: boolean;
  /** The topics that it has not been drained of. */
  undrained: string[];
  /** How many messages it holds of those topics. It is `null` while the broker is down. */
  undrainedMessages: number | null;
  /** What groups have not read there. It is `null` while the broker is down, since only the broker knows. */
  unread: { group: string; topic: string; messages: number | null }[];
  /** What its drain has counted. It is `null` if no drain has come that far. */
  leaving: LeavingMessages | null;
}

export interface ReplicaRemoval {
  brokerId: number;
  replicaId: number;
  executed: boolean;
  /** What the set has afterwards. */
  replicaCount: number;
  copiesInSync: number;
}

export interface ReplicaReload {
  brokerId: number;
  replicaId: number;
  changes: string[];
  /** Settings that differ from those in use, and take effect at the next start. */
  needsRestart: string[];
  /** Why it has not reloaded. */
  problem: string | null;
}

const AN_ID = wholeNumber(0, 2 ** 31 - 1);

export async function removeBroker(
  cluster: Cluster,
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
  const places = shared.flatMap(([, node]) => placesOf(node)).filter((place) => place.brokerId === brokerId);
  const states = [...(await describeLogs(cluster, places)).values()];
  const undrainedMessages = totalOf(
    states.map((state) => (typeof state === 'object' ? state.messages : null)),
  );
  const removal = {
    brokerId,
    up,
    undrained,
    undrainedMessages,
    unread,
    leaving: drain?.value.leaving ?? null,
  };
  if (!execute) return { ...removal, executed: false };

  if (!up && undrained.length > 0 && !acceptDataLoss) {
    throw new MetaqError(
      'WOULD_LOSE_DATA',
      `Broker ${brokerId} has not been drained, and may hold unread messages. Start it and run "metaq brokers drain ` +
        `${brokerId}", or give them up with --accept-data-loss.`,
    );
  }
  // A broker of release 0.1.0 would not check this.
  if (!up && shared.length > 0 && !acceptDataLoss) checkNothingUnread(brokerId, drain?.value.leaving);
  await askAnyLeader(cluster, 'removeBroker', { brokerId, acceptsLoss: acceptDataLoss });
  for (const group of groups) await forgetBroker(registry, group, brokerId);
  return { ...removal, executed: true };
}

export async function removeReplica(
  cluster: Cluster,
  brokerId: number,
  replicaId: number,
  given?: Execution,
): Promise<ReplicaRemoval> {
  const options = readOptions('removeReplica', given, { execute: A_FLAG });
  if (!AN_ID.accepts(replicaId)) throw wrongOption('removeReplica', 'replicaId', AN_ID.expected, replicaId);
  const set = await readSet(cluster.registry, 'removeReplica', brokerId);
  const { members, inSync } = withoutReplica(set, { brokerId, replicaId, isUp: isUp(cluster, brokerId) });
  if (options.execute) await askAnyLeader(cluster, 'removeReplica', { brokerId, replicaId });
  const rest = Object.values(members);
  return {
    brokerId,
    replicaId,
    executed: options.execute === true,
    replicaCount: rest.length,
    copiesInSync: rest.filter(({ storageId }) => inSync.includes(storageId)).length,
  };
}

/** Every replica of one broker, or of all. Each reads its own file. */
export async function reloadBrokers(cluster: Cluster, only?: number): Promise<ReplicaReload[]> {
  if (only !== undefined) await readSet(cluster.registry, 'reload', only);
  const brokers = (await listBrokers(cluster)).filter(({ brokerId }) => brokerId === (only ?? brokerId));
  const reloads = brokers.flatMap(({ brokerId, replicas }) =>
    replicas.map(async (replica): Promise<ReplicaReload> => {
      const { replicaId } = replica;
      const answer = await orFailure(askReplica(cluster, brokerId, replica, 'reload', {}));
      return answer instanceof MetaqError
        ? { brokerId, replicaId, changes: [], needsRestart: [], problem: answer.message }
        : { brokerId, replicaId, ...answer.reply, problem: null };
    }),
  );
  return Promise.all(reloads);
}

async function readSet(tree: ZNodeTree, call: string, brokerId: number): Promise<ReplicaSetNode> {
  if (!AN_ID.accepts(brokerId)) throw wrongOption(call, 'brokerId', AN_ID.expected, brokerId);
  const node = await readNode(tree, paths.replicaSet(brokerId), codecs.replicaSet);
  if (node) return node.value;
  throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${brokerId}. "metaq brokers" lists them.`);
}

function isUp({ routes }: Cluster, brokerId: number): boolean {
  return routes.brokers.get(brokerId)?.registered === true;
}

async function unreadOn(
  cluster: Cluster,
  brokerId: number,
  groups: readonly string[],
  topics: ReadonlySet<string>,
): Promise<BrokerRemoval['unread']> {
  const positions = new Positions(cluster.registry);
  const readers = await Promise.all(
    groups.map(async (group) =>
      [...(await positions.ofGroup(group))]
        .filter(([topic]) => topics.has(topic))
        .map(([topic, all]) => ({
          group,
          topic,
          here: all
            .filter((each) => each.brokerId === brokerId)
            .map((each) => ({ ...each, offset: each.offset ?? 0 })),
        })),
    ),
  );
  const states = await describeLogs(
    cluster,
    readers.flat().flatMap(({ here }) => here),
  );
  return readers.flat().flatMap(({ group, topic, here }) => {
    const lags = here.map((position) => {
      const state = states.get(position);
      return typeof state === 'object' ? state.lag : null;
    });
    const messages = totalOf(lags);
    return messages === 0 ? [] : [{ group, topic, messages }];
  });
}

async function forgetBroker(tree: ZNodeTree, group: string, brokerId: number): Promise<void> {
  const forget = async (topic: string): Promise<void> => {
    await updateNode(tree, paths.start(group, topic), codecs.start, (start) => {
      const { [brokerId]: own, ...offsets } = start?.offsets ?? {};
      return start && own && { ...start, offsets };
    });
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
