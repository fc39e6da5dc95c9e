/**
 * A topic is deleted by a tombstone that names its id. Nothing else makes a broker discard a topic: a node that
 * is merely missing may have been lost, or removed by hand.
 */
import { dirname } from 'node:path';
import { paths, type Registry, repeatIfLost } from '@metaq/common/zookeeper';
import type { DataFolder, StoredTopic } from './data-folder.ts';

function readTombstones(registry: Registry): Promise<number[]> {
  return repeatIfLost(async () => (await registry.children(paths.deletedTopics)).map(Number));
}

/** Is called at start-up, and removes the folders of the topics that were deleted while the broker was down. */
export async function discardDeleted(folder: DataFolder, registry: Registry): Promise<void> {
  const { stamp, deletedTopicIds } = folder;
  for (const id of await readTombstones(registry)) deletedTopicIds.add(id);
  const deleted = stamp?.topics.filter(({ id }) => deletedTopicIds.has(id)) ?? [];
  if (deleted.length > 0) await discardTopics(folder, deleted);
}

/** Resolves to whether ZooKeeper lacks a tombstone that this folder has seen, which means that ZooKeeper was restored. */
export async function lacksTombstones(folder: DataFolder, registry: Registry): Promise<boolean> {
  if (folder.deletedTopicIds.size === 0) return false;
  const listed = new Set(await readTombstones(registry));
  return [...folder.deletedTopicIds].some((id) => !listed.has(id));
}

/** Removes the topics' folders. The stamp is written last, so that after a crash it still lists the folders to remove. */
export async function discardTopics(folder: DataFolder, topics: readonly StoredTopic[]): Promise<void> {
  const { disk, stamp } = folder;
  for (const path of topics.map((topic) => folder.topicFolder(topic))) {
    await disk.remove(path);
    if (await disk.list(dirname(path))) await disk.syncFolder(dirname(path));
  }
  if (stamp)
    await folder.write({ ...stamp, topics: stamp.topics.filter((topic) => !topics.includes(topic)) });
}
