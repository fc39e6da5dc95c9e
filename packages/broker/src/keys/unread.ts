import { type Partition, parsePartition } from '@metaq/common/protocol';
import { codecs, paths, readNode, type StartNode, type Tree } from '@metaq/common/registry';

export interface Unread {
  group: string;
  /** How many offsets lie between what the group has committed and the ends. */
  offsets: number;
}

/** The groups of a topic that have not reached all of these ends. */
export async function unreadBefore(
  tree: Tree,
  topic: string,
  ends: readonly (readonly [Partition, number])[],
): Promise<Unread[]> {
  if (ends.length === 0) return [];
  const groups = (await groupsOf(tree, topic)).map(async ({ group, start }) => {
    const lags = ends.map(async ([partition, end]) => {
      const { brokerId, index } = parsePartition(partition);
      const committed = await readNode(tree, paths.offset(group, topic, partition), codecs.offset);
      return Math.max(0, end - (committed?.value ?? start?.offsets[brokerId]?.[index] ?? 0));
    });
    return { group, offsets: (await Promise.all(lags)).reduce((sum, lag) => sum + lag, 0) };
  });
  return (await Promise.all(groups)).filter(({ offsets }) => offsets > 0);
}

/** The groups that have ever subscribed to a topic, each with its starting point. */
export async function groupsOf(tree: Tree, topic: string): Promise<{ group: string; start?: StartNode }[]> {
  const groups = (await tree.children(paths.groups)).map(async (group) => {
    const start = await readNode(tree, paths.start(group, topic), codecs.start);
    return start || (await tree.read(paths.offsets(group, topic))) ? [{ group, start: start?.value }] : [];
  });
  return (await Promise.all(groups)).flat();
}
