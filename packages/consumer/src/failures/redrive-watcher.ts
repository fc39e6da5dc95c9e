import { type Logger, messageOf, parsePartition } from '@metaq/common/protocol';
import {
  codecs,
  paths,
  type RedriveRange,
  type Registry,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import type { TopicPartition } from '../topic-partition.ts';
import type { Redrive } from './redrive.ts';

/** Tells each partition's redrive what has been asked of it. */
export class Redrives {
  readonly #registry: Registry;
  readonly #logger: Logger;
  readonly #topics = new Map<string, TopicRedrives>();

  constructor(registry: Registry, logger: Logger) {
    this.#registry = registry;
    this.#logger = logger;
  }

  /** Returns the way to stop. */
  follow(group: string, { topic, partition }: TopicPartition, redrive: Redrive): () => void {
    const followed = this.#topics.get(topic) ?? new TopicRedrives(this.#registry, group, topic, this.#logger);
    this.#topics.set(topic, followed);
    followed.add(redrive, partition);
    return () => {
      if (!followed.redrives.delete(redrive) || followed.redrives.size > 0) return;
      followed.close();
      this.#topics.delete(topic);
    };
  }
}

/** Watches the runs of one topic's partitions, and the dead-letter topics that they lie in. */
class TopicRedrives {
  /** Each with its partition. */
  readonly redrives = new Map<Redrive, string>();
  readonly #registry: Registry;
  readonly #path: string;
  readonly #logger: Logger;
  readonly #runs: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #letterTopics = new Map<string, WatchedValue<ZNode | undefined>>();

  constructor(registry: Registry, group: string, topic: string, logger: Logger) {
    this.#registry = registry;
    this.#path = paths.redrives(group, topic);
    this.#logger = logger;
    this.#runs = registry.watchChildNodes(this.#path, () => this.#tellAll());
  }

  add(redrive: Redrive, partition: string): void {
    this.redrives.set(redrive, partition);
    if (this.#runs.loaded) this.#tell(redrive, partition);
  }

  close(): void {
    for (const view of [this.#runs, ...this.#letterTopics.values()]) view.close();
  }

  #tellAll(): void {
    for (const [redrive, partition] of this.redrives) this.#tell(redrive, partition);
  }

  #tell(redrive: Redrive, partition: string): void {
    const path = paths.child(this.#path, partition);
    const node = this.#runs.value.get(partition);
    try {
      const runs = node ? codecs.redrive.decode(node.data, path).runs : [];
      // A run whose letters are gone ends as a cancelled one does, so that it is never taken for delivered.
      redrive.setRuns(runs.map((run) => (this.#isGone(run) ? { ...run, end: run.start } : run)));
    } catch (error) {
      this.#logger.error({ path, err: error }, messageOf(error));
      redrive.setRuns([]);
    }
  }

  /** Whether its dead-letter topic is known to have been deleted, or its broker to have left. */
  #isGone({ topic, topicId, partition }: RedriveRange): boolean {
    const path = paths.topic(topic);
    const view = this.#letterTopics.get(topic) ?? this.#registry.watchNode(path, () => this.#tellAll());
    this.#letterTopics.set(topic, view);
    if (!view.loaded) return false;
    const node = view.value && codecs.topic.decode(view.value.data, path);
    const share = node?.id === topicId ? node.brokers[parsePartition(partition).brokerId] : undefined;
    return share === undefined || share.retired === true;
  }
}
