import { numberedPartitions } from '@metaq/common/protocol';
import { codecs, paths, readNode, type TopicNode, type ZNodeClient } from '@metaq/common/zookeeper';
import { locationsOf, type PartitionLocation, readChildren } from '../queries/nodes.ts';

/** A group's committed offset in one partition. */
export interface GroupOffset extends PartitionLocation {
  topic: string;
  kafkaPartition: number | null;
  /** The next offset to read. It is absent until a member has resolved the group's starting point to an offset. */
  offset?: number;
  /** The group has neither an offset here nor a starting point in the topic, so `offset` is 0 only by default. */
  isUncommitted: boolean;
}

/** Reads groups' committed offsets from ZooKeeper. It caches the topics' nodes, so use one reader for one call. */
export class GroupOffsetReader {
  readonly #tree: ZNodeClient;
  readonly #topics = new Map<string, Promise<{ value: TopicNode } | undefined>>();

  constructor(tree: ZNodeClient) {
    this.#tree = tree;
  }

  /** Returns the group's offset in every partition of every topic that it has read or is about to, by topic. */
  async ofGroup(group: string, assignedTopics: readonly string[] = []): Promise<Map<string, GroupOffset[]>> {
    const read = await this.#tree.children(paths.groupOffsets(group));
    const topics = [...new Set([...read, ...assignedTopics])].sort();
    return new Map(
      await Promise.all(topics.map(async (topic) => [topic, await this.inTopic(group, topic)] as const)),
    );
  }

  async inTopic(group: string, topic: string): Promise<GroupOffset[]> {
    if (!this.#topics.has(topic))
      this.#topics.set(topic, readNode(this.#tree, paths.topic(topic), codecs.topic));
    const node = (await this.#topics.get(topic))?.value;
    const locations = node ? locationsOf(node) : [];
    const names = locations.map(({ partition }) => partition);
    const offsets = await readChildren(this.#tree, paths.offsets(group, topic), codecs.offset, names);
    const start =
      offsets.size < locations.length
        ? await readNode(this.#tree, paths.start(group, topic), codecs.start)
        : undefined;
    const numbers = new Map(numberedPartitions(node?.numbering).map((name, number) => [name, number]));
    return locations.map((location) => {
      const kafkaPartition = numbers.get(location.partition) ?? null;
      const offset =
        offsets.get(location.partition) ?? start?.value.offsets[location.brokerId]?.[location.index];
      const isUncommitted = !start && offset === undefined;
      // A partition that was added after the group started is read from offset 0.
      return {
        ...location,
        topic,
        kafkaPartition,
        offset: offset === null ? undefined : (offset ?? 0),
        isUncommitted,
      };
    });
  }
}
