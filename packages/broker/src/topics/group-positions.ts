import { type Partition, parsePartition } from '@metaq/common/protocol';
import { codecs, paths, readKafkaGroup, readNode, type ZNodeClient } from '@metaq/common/zookeeper';

export interface GroupPosition {
  group: string;
  /** The next offset that the group reads in each of the partitions that were asked about. */
  offsets: number[];
}

/** Returns the committed offsets, or else the starting offsets, of every group that has ever subscribed to the topic. */
export async function groupPositions(
  tree: ZNodeClient,
  topic: string,
  partitions: readonly Partition[],
): Promise<GroupPosition[]> {
  const groups = (await tree.children(paths.groups)).map(async (group) => {
    const start = await readNode(tree, paths.start(group, topic), codecs.start);
    if (!start && !(await tree.read(paths.offsets(group, topic)))) return [];
    const offsets = partitions.map(async (partition) => {
      const { brokerId, index } = parsePartition(partition);
      const committed = await readNode(tree, paths.offset(group, topic, partition), codecs.offset);
      return committed?.value ?? start?.value.offsets[brokerId]?.[index] ?? 0;
    });
    return [{ group, offsets: await Promise.all(offsets) }];
  });
  return (await Promise.all(groups)).flat();
}

/** Lists the groups in which a Kafka client has been assigned partitions of the topic. */
export async function kafkaGroupsReading(tree: ZNodeClient, topic: string): Promise<string[]> {
  const names = await tree.children(paths.groups);
  const groups = await Promise.all(names.map((group) => readKafkaGroup(tree, group)));
  return names.filter((_, at) =>
    groups[at]?.members.some(({ assignment }) => assignment.partitions.some(([name]) => name === topic)),
  );
}
