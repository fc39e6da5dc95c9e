import {
  codecs,
  paths,
  readKafkaGroup,
  readNode,
  type ZNodeClient,
  ZooKeeperWriteBatcher,
} from '@metaq/common/zookeeper';
import { GroupWriter } from './group-writer.ts';

/**
 * Empties the Kafka groups once the last replica has closed its Kafka port. No coordinator will expire their members
 * then, and those would keep native consumers out for ever.
 */
export async function emptyAbandonedGroups(tree: ZNodeClient): Promise<void> {
  const fenceNode = await tree.read(paths.coordinatorFence);
  if (!fenceNode) return;
  for (const brokerId of await tree.children(paths.replicaSets)) {
    const set = await readNode(tree, paths.replicaSet(Number(brokerId)), codecs.replicaSet);
    if (Object.values(set?.value.members ?? {}).some(({ kafka }) => kafka)) return;
  }
  const fence = { type: 'check', path: paths.coordinatorFence, version: fenceNode.version } as const;
  const access = { tree, batcher: new ZooKeeperWriteBatcher(tree), fence };
  for (const group of await tree.children(paths.groups)) {
    const stored = await readKafkaGroup(tree, group);
    if (!stored?.isActive) continue;
    const emptied = {
      isActive: false,
      generation: stored.generation + 1,
      protocol: null,
      leaderId: null,
      members: [],
    };
    await new GroupWriter(access, group).store({ ...stored, ...emptied });
  }
}
