import { OFFSETS_PER_LOSS, parsePartition } from '@metaq/common/protocol';
import { codecs, paths, type Registry, updateNode } from '@metaq/common/zookeeper';
import { withReplacements } from '../topics/numbering-changes.ts';
import type { ClusterView, TopicView } from './cluster-view.ts';

/**
 * Gives a topic new partitions under the numbers of those that left with a drained or removed broker, and resolves to
 * whether it did. An elastic topic needs them only for Kafka's clients, so this waits until one asks for the topic.
 */
export async function replaceLostPartitions(
  registry: Registry,
  cluster: ClusterView,
  { name, id, node: known }: TopicView,
): Promise<boolean> {
  if (!registry.connected) return false;
  const gone = new Set<number>();
  for (const brokerId of new Set(known.numbering?.spans.map(([first]) => parsePartition(first).brokerId))) {
    // After ZooKeeper has lost its data, a broker that has yet to come back has no nodes either.
    const isRemoved = !cluster.broker(brokerId) && (await registry.read(paths.removedBroker(brokerId)));
    if (isRemoved || known.brokers[brokerId]?.retired) gone.add(brokerId);
  }
  if (gone.size === 0) return false;
  const endOffset = Math.max(0, ...(known.numbering?.lost ?? []).map(([, , end]) => end));
  await countLossOn(registry, cluster.loads.keys(), endOffset);
  await updateNode(registry, paths.topic(name), codecs.topic, (node) => {
    if (node?.id !== id) return undefined;
    const replaced = withReplacements(node, gone, cluster.loadsFor(name, node));
    return replaced === node ? undefined : replaced;
  });
  await cluster.refresh();
  return true;
}

/** Call this before brokers get partitions that start at `endOffset`, so that their own next loss jumps beyond that. */
export async function countLossOn(
  registry: Registry,
  brokerIds: Iterable<number>,
  endOffset: number,
): Promise<void> {
  const losses = endOffset / OFFSETS_PER_LOSS;
  for (const brokerId of losses > 0 ? brokerIds : [])
    await updateNode(registry, paths.replicaSet(brokerId), codecs.replicaSet, (set) =>
      set && set.losses < losses ? { ...set, losses } : undefined,
    );
}
