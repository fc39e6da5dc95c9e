import type { Partition } from './partition.ts';

export const SLOT_COUNT = 16_384;

/** The name under which a layout refers to {@link slotOf}. */
export const KEY_HASH = 'fnv1a-utf16-mix';

export interface KeyGeneration {
  partitions: Partition[];
  /** For each partition that gave slots to this generation, the offset at which it stopped taking them. */
  seals?: Record<Partition, number>;
}

/** Which partition each key of a topic goes to. Generations count from 1. */
export interface KeyLayout {
  hash: string;
  generations: KeyGeneration[];
}

/** FNV-1a over the key's UTF-16 code units, then MurmurHash3's finalizer to even out the low bits. */
export function slotOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) & (SLOT_COUNT - 1);
}

/** The partition of every slot after the last of `generations`. */
export function slotOwners(generations: readonly KeyGeneration[]): readonly Partition[] {
  return generations.reduce<readonly Partition[]>((owners, next) => spread(owners, next.partitions), []);
}

/** Shares the slots evenly among `partitions`, moving as few as it can from their `former` owners. */
function spread(former: readonly Partition[], partitions: readonly Partition[]): Partition[] {
  const held = new Map<Partition, number>();
  for (const owner of former) held.set(owner, (held.get(owner) ?? 0) + 1);

  // The larger shares go to those that hold the most already.
  const share = Math.floor(SLOT_COUNT / partitions.length);
  const extra = SLOT_COUNT % partitions.length;
  const ranked = partitions.toSorted((a, b) => (held.get(b) ?? 0) - (held.get(a) ?? 0));
  const room = new Map(ranked.map((partition, rank) => [partition, share + (rank < extra ? 1 : 0)]));

  const kept = Array.from({ length: SLOT_COUNT }, (_, slot) => {
    const owner = former[slot];
    const left = owner === undefined ? 0 : (room.get(owner) ?? 0);
    if (owner === undefined || left === 0) return undefined;
    room.set(owner, left - 1);
    return owner;
  });
  const takers = partitions.flatMap((partition) =>
    Array<Partition>(room.get(partition) ?? 0).fill(partition),
  );
  let taken = 0;
  return kept.map((owner) => owner ?? (takers[taken++] as Partition));
}
