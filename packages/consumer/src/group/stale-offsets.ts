import {
  codecs,
  isRefused,
  paths,
  type StoredOffsetNode,
  updateNode,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import type { TopicPartition } from '../topic-partition.ts';

/**
 * Whether the offset in a group's offset store was left by a deleted topic of the same name.
 *
 * A store knows a topic only by its name, so the registry records which topic each entry belongs to. The record lies
 * outside the group's own nodes, because the store's entry also outlasts the deletion of the group.
 */
export async function isStaleOffset(
  tree: ZNodeClient,
  group: string,
  { topic, partition, topicId }: TopicPartition & { topicId: number },
  storedOffset: number | undefined,
): Promise<boolean> {
  const change = (node: StoredOffsetNode | undefined): StoredOffsetNode | undefined => {
    if (!node) return { topicId };
    if (node.topicId !== topicId) return { topicId, staleOffset: storedOffset };
    // A store without `commit` keeps the stale offset until a handler has stored another.
    return node.staleOffset === undefined || node.staleOffset === storedOffset ? undefined : { topicId };
  };
  try {
    await tree.ensure(paths.storedOffsetsOf(group, topic));
    const record = await updateNode(
      tree,
      paths.storedOffset(group, topic, partition),
      codecs.storedOffset,
      change,
    );
    return record?.value.staleOffset !== undefined;
  } catch (error) {
    // A secured cluster whose brokers are all of version 0.1.0 has no place for the record.
    if (isRefused(error, 'no-auth')) return false;
    throw error;
  }
}
