/** Removes a replica or a whole broker from ZooKeeper. No data folder is touched. */
import { KeyHistory, type KeyLayout, MetaqError, parsePartition, quote } from '@metaq/common/protocol';
import {
  checkNothingUnread,
  codecs,
  paths,
  type Registry,
  readNode,
  removeTree,
  type TopicNode,
  updateNode,
  withoutReplica,
} from '@metaq/common/zookeeper';
import { withNextGeneration } from '../../cluster/keys/layout-changes.ts';
import { inParallel } from '../../log/in-parallel.ts';

const PARALLEL_REQUESTS = 32;

export async function removeReplica(registry: Registry, brokerId: number, replicaId: number): Promise<void> {
  const isUp = (await registry.read(paths.broker(brokerId))) !== undefined;
  let storageId: string | undefined;
  await updateNode(registry, paths.replicaSet(brokerId), codecs.replicaSet, (set) => {
    storageId = set?.members[replicaId]?.storageId ?? storageId;
    return set?.members[replicaId] ? withoutReplica(set, { brokerId, replicaId, isUp }) : undefined;
  });
  if (storageId !== undefined) await registry.ensure(paths.removedReplica(brokerId, storageId));
}

/** The replica set's node is deleted last, so that a removal that was interrupted can be repeated. */
export async function removeBroker(
  registry: Registry,
  brokerId: number,
  acceptsLoss: boolean,
): Promise<void> {
  const [, live, names] = await Promise.all([
    registry.sync(),
    registry.children(paths.brokerIds).then((ids) => new Set(ids)),
    registry.children(paths.topics),
  ]);
  if (live.has(String(brokerId)))
    throw new MetaqError('BROKER_RUNNING', `Broker ${brokerId} is running. Stop all of its replicas first.`);
  const change = (name: string, node: TopicNode | undefined): TopicNode | undefined => {
    const share = node?.brokers[brokerId];
    if (!share) return undefined;
    if (share.retired || acceptsLoss) return withoutBroker(name, node, brokerId, live);
    throw new MetaqError(
      'WOULD_LOSE_DATA',
      `Broker ${brokerId} has not been drained of topic ${quote(name)}.`,
    );
  };
  // All topics are checked before the first write, so that a refused removal changes nothing.
  let hadPartitions = false;
  await inParallel(names, PARALLEL_REQUESTS, async (name) => {
    if (change(name, (await readNode(registry, paths.topic(name), codecs.topic))?.value))
      hadPartitions = true;
  });
  const drain = await readNode(registry, paths.drain(brokerId), codecs.drain);
  if (hadPartitions && !acceptsLoss) checkNothingUnread(brokerId, drain?.value.leaving);
  const set = await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet);
  for (const { storageId } of hadPartitions ? Object.values(set?.value.members ?? {}) : [])
    await registry.ensure(paths.removedReplica(brokerId, storageId));
  await inParallel(names, PARALLEL_REQUESTS, (name) =>
    updateNode(registry, paths.topic(name), codecs.topic, (node) => change(name, node)),
  );
  await removeTree(registry, paths.drain(brokerId));
  await removeTree(registry, paths.replicaSet(brokerId));
}

/** Returns a topic's node without the broker. The broker's keys move at once, since it will never seal its partitions. */
function withoutBroker(
  name: string,
  node: TopicNode,
  brokerId: number,
  live: ReadonlySet<string>,
): TopicNode {
  const { [brokerId]: _, ...brokers } = node.brokers;
  if (!node.keys || Object.keys(brokers).length === 0) return { ...node, brokers, keys: undefined };
  const rest = { ...node, brokers, keys: withSealsAtZero(node.keys, brokerId) };
  const holdsKeys = rest.keys.generations.at(-1)?.partitions.some((each) => isOn(brokerId, each));
  if (!holdsKeys) return rest;
  const keys = withNextGeneration(rest, live);
  if (keys) return { ...rest, keys: withSealsAtZero(keys, brokerId) };
  throw new MetaqError(
    'BROKER_UNAVAILABLE',
    `The keys of topic ${quote(name)} cannot leave broker ${brokerId} now. Start the topic's other brokers, and try again.`,
  );
}

/** Marks the broker's partitions as sealed at offset 0. Every group has reached that, so no consumer waits for them. */
function withSealsAtZero(keys: KeyLayout, brokerId: number): KeyLayout {
  const { unsealed } = KeyHistory.of(keys);
  const generations = keys.generations.map((generation, index, all) => {
    const givers = [...Object.keys(generation.seals ?? {}), ...(index === all.length - 1 ? unsealed : [])];
    const zeros = givers.filter((giver) => isOn(brokerId, giver)).map((giver) => [giver, 0]);
    return zeros.length > 0
      ? { ...generation, seals: { ...generation.seals, ...Object.fromEntries(zeros) } }
      : generation;
  });
  return { ...keys, generations };
}

function isOn(brokerId: number, partition: string): boolean {
  return parsePartition(partition).brokerId === brokerId;
}
