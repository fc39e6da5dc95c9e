/** The changes to a topic's key layout, which maps keys to partitions. Each returns `undefined` if nothing should change. */
import { isDeepStrictEqual } from 'node:util';
import {
  comparePartitions,
  KEY_HASH,
  type KeyChange,
  type KeyLayout,
  KeyOwnershipHistory,
  KIB,
  type Partition,
  partitionName,
} from '@metaq/common/protocol';
import type { TopicNode } from '@metaq/common/zookeeper';

/** A layout that has reached either limit gets no new generation until its oldest one has been dropped. */
export const MAX_GENERATIONS = 64;
const MAX_LAYOUT_BYTES = 384 * KIB;

/** Returns the partitions that should own keys. One whose broker is down keeps its keys, but is not newly added. */
function partitionsForKeys({ brokers, keys }: TopicNode, live: ReadonlySet<string>): Partition[] {
  const current = new Set(keys?.generations.at(-1)?.partitions);
  return Object.entries(brokers)
    .flatMap(([brokerId, { writable }]) =>
      Array.from({ length: writable }, (_, index) => partitionName(Number(brokerId), index)).filter(
        (partition) => live.has(brokerId) || current.has(partition),
      ),
    )
    .sort(comparePartitions);
}

export function firstLayout(node: TopicNode, live: ReadonlySet<string>): KeyLayout | undefined {
  const partitions = partitionsForKeys(node, live);
  return partitions.length > 0 ? { hash: KEY_HASH, generations: [{ partitions }] } : undefined;
}

/** Adds a generation if the topic's partitions have changed, but only once the previous generation has all its seals. */
export function withNextGeneration(node: TopicNode, live: ReadonlySet<string>): KeyLayout | undefined {
  const { keys } = node;
  if (!keys || KeyOwnershipHistory.of(keys).unsealed.size > 0) return undefined;
  const partitions = partitionsForKeys(node, live);
  if (partitions.length === 0 || isDeepStrictEqual(partitions, keys.generations.at(-1)?.partitions))
    return undefined;
  return { ...keys, generations: [...keys.generations, { partitions }] };
}

/**
 * Moves the layout on to generation `stored`, which the logs have seen, if ZooKeeper has lost that generation.
 * Otherwise consumers would wait for it for ever, and its seals would refuse every keyed message.
 */
export function withGenerationsAfter(
  node: TopicNode,
  live: ReadonlySet<string>,
  stored: number,
): KeyLayout | undefined {
  // The first generation has no seals and no consumer waits for it, so losing it does no harm.
  const keys = stored > 1 ? (node.keys ?? firstLayout(node, live)) : undefined;
  if (!keys) return undefined;
  const { generation, runs } = KeyOwnershipHistory.of(keys).latest;
  if (generation >= stored) return undefined;
  const generations = keys.generations.slice(-1).map(({ partitions }) => ({ partitions }));
  return { ...keys, base: { generation: stored, runs: [...runs] }, generations };
}

/** Publishes the offsets of seals. A published offset never changes, because consumers may have acted on it. */
export function withSeals(
  keys: KeyLayout,
  generation: number,
  offsets: ReadonlyMap<Partition, number>,
): KeyLayout | undefined {
  const { latest, unsealed } = KeyOwnershipHistory.of(keys);
  const fresh = [...offsets].filter(([partition]) => unsealed.has(partition));
  if (latest.generation !== generation || fresh.length === 0) return undefined;
  const seals = { ...latest.seals, ...Object.fromEntries(fresh) };
  const generations = keys.generations.map((each, index, all) =>
    index === all.length - 1 ? { ...each, seals } : each,
  );
  return { ...keys, generations };
}

export function isFull(keys: KeyLayout): boolean {
  const { length } = keys.generations;
  return length >= MAX_GENERATIONS || (length > 1 && JSON.stringify(keys).length >= MAX_LAYOUT_BYTES);
}

/** Drops the oldest generation, which must be `generation`. Its assignment of keys becomes the base, and its seals go. */
export function withFolded(keys: KeyLayout, generation: number): KeyLayout | undefined {
  const oldest = KeyOwnershipHistory.of(keys).changes[0] as KeyChange;
  if (oldest.generation !== generation || keys.generations.length === 1) return undefined;
  return { ...keys, base: { generation, runs: [...oldest.runs] }, generations: keys.generations.slice(1) };
}
