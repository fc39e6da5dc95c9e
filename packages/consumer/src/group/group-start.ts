import { partitionName } from '@metaq/common/protocol';
import {
  codecs,
  isRefused,
  type Operation,
  paths,
  readNode,
  removeTree,
  repeatIfLost,
  type StartNode,
  splitIntoRequests,
  updateNode,
  type Versioned,
  type ZNodeClient,
} from '@metaq/common/zookeeper';

/**
 * Stores where a group begins a topic. One node holds the whole decision, so if members race, exactly one decides, and
 * one that dies halfway leaves nothing that the next could decide differently.
 */
export async function commitGroupStart(
  tree: ZNodeClient,
  group: string,
  topic: string,
  propose: () => Promise<StartNode>,
): Promise<StartNode> {
  const path = paths.start(group, topic);
  let current = await repeatIfLost(() => readNode(tree, path, codecs.start));
  if (!current) {
    const [proposal] = await Promise.all([propose(), tree.ensure(paths.starts(group))]);
    current = (await updateNode(tree, path, codecs.start, (other) =>
      other ? undefined : proposal,
    )) as Versioned<StartNode>;
  }
  const start = current.value;
  await repeatIfLost(() => createOffsets(tree, group, topic, start));
  return start;
}

/** Records for the admin client whether the group's offsets in a topic are only a copy of those in an offset store. */
export async function noteOffsetStore(
  tree: ZNodeClient,
  group: string,
  topic: string,
  hasStore: boolean,
): Promise<void> {
  const path = paths.offsetStore(group, topic);
  if (hasStore) await tree.ensure(path);
  else if (await repeatIfLost(() => tree.read(path))) await removeTree(tree, path);
}

/** Gives an offset node to each partition whose start is known, so that its lag shows before anyone owns it. */
async function createOffsets(
  tree: ZNodeClient,
  group: string,
  topic: string,
  start: StartNode,
): Promise<void> {
  await tree.ensure(paths.offsets(group, topic));
  for (;;) {
    const existing = new Set(await tree.children(paths.offsets(group, topic)));
    const creations = Object.entries(start.offsets).flatMap(([brokerId, offsets]) =>
      offsets.flatMap((offset, index): Operation[] => {
        const partition = partitionName(Number(brokerId), index);
        if (offset === null || existing.has(partition)) return [];
        return [
          { type: 'create', path: paths.offset(group, topic, partition), data: codecs.offset.encode(offset) },
        ];
      }),
    );
    try {
      for (const some of splitIntoRequests(creations)) await tree.transact(some);
      return;
    } catch (error) {
      if (!isRefused(error, 'node-exists')) throw error;
    }
  }
}
