/** Where groups stand in their topics, as the registry has it. */
import { codecs, paths, readNode, type TopicNode, type ZNodeTree } from '@metaq/common/zookeeper';
import { type PartitionPlace, placesOf, readEach } from '../queries/nodes.ts';

export interface Position extends PartitionPlace {
  topic: string;
  /** The next to read. Absent while the group's start there has yet to be turned into an offset. */
  offset?: number;
}

/** Reads each topic's node once, however many groups ask for it. */
export class Positions {
  readonly #tree: ZNodeTree;
  readonly #topics = new Map<string, Promise<TopicNode | undefined>>();

  constructor(tree: ZNodeTree) {
    this.#tree = tree;
  }

  /** For each topic that the group has read, one for each partition. */
  async ofGroup(group: string): Promise<Map<string, Position[]>> {
    const topics = await this.#tree.children(paths.groupOffsets(group));
    return new Map(
      await Promise.all(topics.map(async (topic) => [topic, await this.inTopic(group, topic)] as const)),
    );
  }

  async inTopic(group: string, topic: string): Promise<Position[]> {
    const node = await this.#topic(topic);
    const places = node ? placesOf(node) : [];
    const names = places.map(({ partition }) => partition);
    const offsets = await readEach(this.#tree, paths.offsets(group, topic), names, codecs.offset);
    const start =
      offsets.size < places.length
        ? await readNode(this.#tree, paths.start(group, topic), codecs.start)
        : undefined;
    return places.map((place) => {
      const offset = offsets.get(place.partition) ?? start?.value.offsets[place.brokerId]?.[place.index];
      // A partition that came after the group is read from 0.
      return { ...place, topic, offset: offset === null ? undefined : (offset ?? 0) };
    });
  }

  #topic(topic: string): Promise<TopicNode | undefined> {
    const reading =
      this.#topics.get(topic) ??
      readNode(this.#tree, paths.topic(topic), codecs.topic).then((node) => node?.value);
    this.#topics.set(topic, reading);
    return reading;
  }
}
