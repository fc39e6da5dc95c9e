import { type Logger, messageOf, type Partition, parsePartition } from '@metaq/common/protocol';
import {
  codecs,
  paths,
  type RedriveRange,
  type Registry,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import type { DeadLetterRedriveSource } from './redrive.ts';

/** Watches which dead letters a group has been asked to redrive in one topic, and tells each partition's redrive. */
export class RedriveRequestWatcher {
  readonly #redrives = new Map<DeadLetterRedriveSource, Partition>();
  readonly #registry: Registry;
  readonly #path: string;
  readonly #logger: Logger;
  readonly #requests: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #deadLetterTopics = new Map<string, WatchedValue<ZNode | undefined>>();

  constructor(registry: Registry, group: string, topic: string, logger: Logger) {
    this.#registry = registry;
    this.#path = paths.redrives(group, topic);
    this.#logger = logger;
    this.#requests = registry.watchChildNodes(this.#path, () => this.#tellAll());
  }

  get isEmpty(): boolean {
    return this.#redrives.size === 0;
  }

  add(redrive: DeadLetterRedriveSource, partition: Partition): void {
    this.#redrives.set(redrive, partition);
    if (this.#requests.loaded) this.#tell(redrive, partition);
  }

  /** The watches end with the last redrive. */
  remove(redrive: DeadLetterRedriveSource): void {
    this.#redrives.delete(redrive);
    if (this.isEmpty) for (const watch of [this.#requests, ...this.#deadLetterTopics.values()]) watch.close();
  }

  #tellAll(): void {
    for (const [redrive, partition] of this.#redrives) this.#tell(redrive, partition);
  }

  #tell(redrive: DeadLetterRedriveSource, partition: Partition): void {
    const path = paths.child(this.#path, partition);
    const node = this.#requests.value.get(partition);
    try {
      const ranges = node ? codecs.redrive.decode(node.data, path).runs : [];
      // A range whose dead letters are gone ends as a cancelled one does, so that it is never taken for delivered.
      redrive.setRanges(
        ranges.map((range) => (this.#isGone(range) ? { ...range, end: range.start } : range)),
      );
    } catch (error) {
      this.#logger.error({ path, err: error }, messageOf(error));
      redrive.setRanges([]);
    }
  }

  /** Whether the range's dead-letter topic is known to have been deleted, or its broker to have left the cluster. */
  #isGone({ topic, topicId, partition }: RedriveRange): boolean {
    const path = paths.topic(topic);
    const watch = this.#deadLetterTopics.get(topic) ?? this.#registry.watchNode(path, () => this.#tellAll());
    this.#deadLetterTopics.set(topic, watch);
    if (!watch.loaded) return false;
    const node = watch.value && codecs.topic.decode(watch.value.data, path);
    const onBroker = node?.id === topicId ? node.brokers[parsePartition(partition).brokerId] : undefined;
    return onBroker === undefined || onBroker.retired === true;
  }
}
