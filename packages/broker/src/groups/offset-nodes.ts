/** Reads a Kafka group's offsets from the nodes that native groups use too, and plans the writes that change them. */
import { type Partition, parsePartition } from '@metaq/common/protocol';
import {
  codecs,
  decodeCommitMetadata,
  encodeCommitMetadata,
  type Operation,
  paths,
  readNode,
  type StartNode,
  type ZNodeClient,
} from '@metaq/common/zookeeper';

export interface CommittedOffset {
  offset: number;
  /** The client's own note on the offset. Kafka Streams keeps its stream time there. */
  metadata: string;
  /** A client that is no member may set any offset, so its commit does not show that a partition has reached that. */
  mayBeUnread?: boolean;
}

/** Gives the new offset of some partitions of one topic. `undefined` deletes the offset. */
export type TopicChanges = ReadonlyMap<Partition, CommittedOffset | undefined>;

/** Resolves to the offset of each partition, which is `undefined` only if the group is known to have none there. */
export async function readOffsets(
  tree: ZNodeClient,
  group: string,
  topic: string,
  partitions: readonly Partition[],
): Promise<(CommittedOffset | undefined)[]> {
  const [start, siblings] = await Promise.all([
    readNode(tree, paths.start(group, topic), codecs.start),
    tree.children(paths.allFinishedRanges(group, topic)).then((names) => new Set(names)),
  ]);
  const read = async (partition: Partition): Promise<CommittedOffset | undefined> => {
    const path = paths.offset(group, topic, partition);
    const [node, sibling] = await Promise.all([
      tree.read(path),
      siblings.has(partition) ? tree.read(paths.finishedRanges(group, topic, partition)) : undefined,
    ]);
    if (!node) return start && startOf(start.value, partition);
    const offset = codecs.offset.decode(node.data, tree.absolute(path));
    return { offset, metadata: decodeCommitMetadata(node, sibling) };
  };
  return Promise.all(partitions.map(read));
}

/**
 * Resolves to how many partitions the topic had at the group's first commit. The group must read later ones from their
 * start. Told that it has no offset there, a client would by default skip what was sent before it found them.
 */
export async function readInitialCount(
  tree: ZNodeClient,
  group: string,
  topic: string,
): Promise<number | undefined> {
  return Number((await tree.read(paths.offsets(group, topic)))?.data) || undefined;
}

/** Where native members began the topic. A start that was never resolved to an offset is 0, which skips nothing. */
function startOf({ offsets }: StartNode, partition: Partition): CommittedOffset {
  const { brokerId, index } = parsePartition(partition);
  return { offset: offsets[brokerId]?.[index] ?? 0, metadata: '' };
}

/**
 * Returns the operations that set one partition's offset. By default they expect its nodes to exist.
 */
export function offsetWriteOf(
  group: string,
  topic: string,
  partition: Partition,
  { offset, metadata, mayBeUnread }: CommittedOffset,
  { hasOffset = true, hasSibling = true } = {},
): Operation[] {
  const path = paths.offset(group, topic, partition);
  const write: Operation = { type: hasOffset ? 'write' : 'create', path, data: codecs.offset.encode(offset) };
  // The sibling counts only if it was written with the offset, so a commit without metadata need not clear it.
  if (metadata === '' && !mayBeUnread) return [write];
  const sibling = paths.finishedRanges(group, topic, partition);
  return [
    write,
    {
      type: hasSibling ? 'write' : 'create',
      path: sibling,
      data: encodeCommitMetadata(metadata, mayBeUnread),
    },
  ];
}

/**
 * Plans the changes to a topic's offsets from the nodes that exist now, and creates their parents. Each step must be
 * in one transaction, and the steps must be applied in order. `partitions` lists all that the topic has.
 */
export async function planChanges(
  tree: ZNodeClient,
  group: string,
  topic: string,
  partitions: readonly Partition[],
  requested: TopicChanges,
): Promise<Operation[][]> {
  const [initialCount, offsets, siblings, start] = await Promise.all([
    readInitialCount(tree, group, topic),
    tree.children(paths.offsets(group, topic)).then((names) => new Set(names)),
    tree.children(paths.allFinishedRanges(group, topic)).then((names) => new Set(names)),
    readNode(tree, paths.start(group, topic), codecs.start),
  ]);
  const deleted = [...requested.keys()].filter((partition) => !requested.get(partition));
  // A deleted offset would fall back to the start. So the start goes too, once the other partitions have their nodes.
  const dropsStart = start && deleted.length > 0;
  const implied = dropsStart ? partitions.filter((partition) => !offsets.has(partition)) : [];
  const changes = new Map([
    ...implied.map((partition) => [partition, start && startOf(start.value, partition)] as const),
    ...requested,
  ]);
  const steps = [...changes].flatMap(([partition, committed]) => {
    const nodes = { hasOffset: offsets.has(partition), hasSibling: siblings.has(partition) };
    return committed ? [offsetWriteOf(group, topic, partition, committed, nodes)] : [];
  });
  if (steps.length > 0) await tree.ensure(paths.offsets(group, topic));
  if (steps.some((step) => step.length > 1)) await tree.ensure(paths.allFinishedRanges(group, topic));

  const remove = (path: string): number => steps.push([{ type: 'remove', path }]);
  // Drains and retention wait for every group that has this topic's node, so it goes with the last offset.
  const isEmptied =
    steps.length === 0 && offsets.size > 0 && [...offsets].every((name) => requested.has(name));
  // A deleted offset would also fall back to 0, if its partition counted as a later one.
  const count = deleted.reduce(
    (most, partition) => Math.max(most, partitions.indexOf(partition) + 1),
    initialCount ?? partitions.length,
  );
  if (count !== initialCount && (initialCount !== undefined || steps.length > 0))
    steps.push([{ type: 'write', path: paths.offsets(group, topic), data: String(count) }]);
  if (dropsStart) remove(paths.start(group, topic));
  for (const partition of deleted) {
    if (siblings.has(partition)) remove(paths.finishedRanges(group, topic, partition));
    if (offsets.has(partition)) remove(paths.offset(group, topic, partition));
  }
  if (isEmptied) remove(paths.offsets(group, topic));
  if (isEmptied && siblings.size > 0 && [...siblings].every((name) => requested.has(name)))
    remove(paths.allFinishedRanges(group, topic));
  return steps;
}
