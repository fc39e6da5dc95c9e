/**
 * A topic is deleted by a tombstone that names its id. Nothing else makes a broker discard a topic: a node that
 * is merely missing may have been lost, or removed by hand.
 */
import { dirname } from 'node:path';
import { paths, type Registry, repeatIfLost, type WatchedValue } from '@metaq/common/zookeeper';
import type { DataFolder, StoredTopic } from './data-folder.ts';

/** The ids of the deleted topics, kept up to date. */
export class Deletions {
  readonly #view: WatchedValue<readonly string[]>;
  readonly #ids: Set<number>;

  /** It adds to `known`, and never forgets an id whose tombstone has gone. */
  constructor(registry: Registry, known: Set<number>, onChange: () => void) {
    this.#ids = known;
    this.#view = registry.watchChildren(paths.deletedTopics, (ids) => {
      for (const id of ids) known.add(Number(id));
      onChange();
    });
  }

  has(topicId: number): boolean {
    return this.#ids.has(topicId);
  }

  /** `has` then knows of every deletion before this call. */
  async refresh(): Promise<void> {
    await repeatIfLost(() => this.#view.refresh());
  }
}

/** For a broker that is starting: discards what was deleted while it was down, or as it went down. */
export async function discardDeleted(folder: DataFolder, registry: Registry): Promise<void> {
  const { stamp, deletedTopicIds } = folder;
  for (const id of await repeatIfLost(() => registry.children(paths.deletedTopics)))
    deletedTopicIds.add(Number(id));
  const deleted = stamp?.topics.filter(({ id }) => deletedTopicIds.has(id)) ?? [];
  if (deleted.length > 0) await discardTopics(folder, deleted);
}

/** Whether the registry lacks a tombstone that the folder has seen. Only an older copy of the registry does. */
export async function lacksTombstones(folder: DataFolder, registry: Registry): Promise<boolean> {
  if (folder.deletedTopicIds.size === 0) return false;
  const listed = new Set((await repeatIfLost(() => registry.children(paths.deletedTopics))).map(Number));
  return [...folder.deletedTopicIds].some((id) => !listed.has(id));
}

/** The stamp goes last, so that after a crash it still says which folders are left to remove. */
export async function discardTopics(folder: DataFolder, topics: readonly StoredTopic[]): Promise<void> {
  const { disk, stamp } = folder;
  for (const path of topics.map((topic) => folder.topicFolder(topic))) {
    await disk.remove(path);
    if (await disk.list(dirname(path))) await disk.syncFolder(dirname(path));
  }
  if (stamp)
    await folder.write({ ...stamp, topics: stamp.topics.filter((topic) => !topics.includes(topic)) });
}
