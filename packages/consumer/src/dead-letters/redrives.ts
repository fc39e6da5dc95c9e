import { type Logger, messageOf } from '@metaq/common/protocol';
import { codecs, paths, type Registry, type View, type ZNode } from '@metaq/common/registry';
import type { TopicPartition } from '../topic-partition.ts';
import type { Redrive } from './redrive.ts';

type Nodes = ReadonlyMap<string, ZNode>;

/** Tells each partition's redrive what has been asked of it, through one view for each topic. */
export class Redrives {
  readonly #registry: Registry;
  readonly #logger: Logger;
  readonly #topics = new Map<string, { view: View<Nodes>; redrives: Map<Redrive, string> }>();

  constructor(registry: Registry, logger: Logger) {
    this.#registry = registry;
    this.#logger = logger;
  }

  /** Returns the way to stop. */
  follow(group: string, { topic, partition }: TopicPartition, redrive: Redrive): () => void {
    const tell = (nodes: Nodes, redrive: Redrive, partition: string): void => {
      const path = paths.redrive(group, topic, partition);
      const node = nodes.get(partition);
      try {
        redrive.setRuns(node ? codecs.redrive.decode(node.data, path).runs : []);
      } catch (error) {
        this.#logger.error({ path, err: error }, messageOf(error));
        redrive.setRuns([]);
      }
    };
    const followed = this.#topics.get(topic) ?? {
      redrives: new Map<Redrive, string>(),
      view: this.#registry.watchChildNodes(paths.redrives(group, topic), (nodes) => {
        for (const entry of this.#topics.get(topic)?.redrives ?? []) tell(nodes, ...entry);
      }),
    };
    const { view, redrives } = followed;
    this.#topics.set(topic, followed);
    redrives.set(redrive, partition);
    if (view.loaded) tell(view.value, redrive, partition);
    return () => {
      if (!redrives.delete(redrive) || redrives.size > 0) return;
      view.close();
      this.#topics.delete(topic);
    };
  }
}
