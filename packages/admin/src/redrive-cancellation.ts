import type { Cluster } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import { codecs, paths, readNode, redriveKeyOf, updateNode, type ZNodeTree } from '@metaq/common/zookeeper';
import { checkGroup } from './queries/nodes.ts';

export interface RedriveCancellation {
  group: string;
  /** Those that had letters still to come. */
  partitions: { topic: string; partition: Partition }[];
}

/** Ends each run where its owner has come to. The letters beyond stay, for the next redrive. It needs no broker. */
export async function cancelRedrive({ registry }: Cluster, group: string): Promise<RedriveCancellation> {
  await checkGroup(registry, group);
  const partitions: RedriveCancellation['partitions'] = [];
  for (const topic of await registry.children(paths.child(paths.group(group), 'redrives'))) {
    const names = await registry.children(paths.redrives(group, topic));
    const wereDue = await Promise.all(names.map((partition) => endRuns(registry, group, topic, partition)));
    partitions.push(...names.filter((_, at) => wereDue[at]).map((partition) => ({ topic, partition })));
  }
  return { group, partitions };
}

/** Whether any was unfinished. */
async function endRuns(
  tree: ZNodeTree,
  group: string,
  topic: string,
  partition: Partition,
): Promise<boolean> {
  const progress = await readNode(tree, paths.redriven(group, topic, partition), codecs.redriven);
  let wasDue = false;
  await updateNode(tree, paths.redrive(group, topic, partition), codecs.redrive, (node) => {
    const runs = (node?.runs ?? []).map((run) => {
      const next = progress?.value[redriveKeyOf(run)] ?? run.start;
      wasDue ||= next < run.end;
      return { ...run, end: Math.min(run.end, next) };
    });
    return node && wasDue ? { ...node, runs } : undefined;
  });
  return wasDue;
}
