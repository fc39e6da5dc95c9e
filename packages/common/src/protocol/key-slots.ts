import { isPartition, type Partition } from './partition.ts';
import {
  having,
  isCount,
  isText,
  listOf,
  optional,
  refined,
  type Shape,
  tableOf,
  tupleOf,
} from './shapes.ts';

export const SLOT_COUNT = 16_384;

/** A key layout names the hash function {@link slotOf} by this string. */
export const KEY_HASH = 'fnv1a-utf16-mix';

export interface KeyGeneration {
  partitions: Partition[];
  /** Gives the offset at which each partition stopped taking the slots that it gave to this generation. */
  seals?: Record<Partition, number>;
}

/** Counts consecutive slots that have one owner. A list of spans covers all slots, starting from 0. */
export type SlotSpan = [owner: Partition, slots: number];

/** The slots from `start` up to `end` leave a partition. */
export interface SlotMove {
  from: Partition;
  start: number;
  end: number;
}

/** Determines the partition of each key of a topic. Generations count from 1, or on from the base's generation. */
export interface KeyLayout {
  hash: string;
  /** Old generations are folded into this base, which keeps only the slot owners of the last of them. */
  base?: { generation: number; runs: SlotSpan[] };
  generations: KeyGeneration[];
}

const areDistinctPartitions = refined(
  listOf(isPartition),
  (list) => list.length > 0 && new Set(list).size === list.length,
);
const areAllSlots = refined(
  listOf(tupleOf(isPartition, isCount)),
  (runs) => runs.reduce((sum, [, slots]) => sum + slots, 0) === SLOT_COUNT,
);
const isGeneration = having({
  partitions: areDistinctPartitions,
  seals: optional(tableOf(isPartition, isCount)),
});
export const isKeyLayout: Shape<KeyLayout> = having({
  hash: isText,
  base: optional(having({ generation: isCount, runs: areAllSlots })),
  generations: refined(listOf(isGeneration), (list) => list.length > 0),
});

/** Hashes a key to its slot: FNV-1a over the UTF-16 code units, then MurmurHash3's finalizer to even out the low bits. */
export function slotOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) & (SLOT_COUNT - 1);
}

/**
 * Shares the slots evenly among `partitions`, moving as few as it can from their `former` owners. A partition
 * gives what it has above its share, or takes what it lacks of it, so none ever does both.
 */
export function spread(
  former: readonly SlotSpan[],
  partitions: readonly Partition[],
): { runs: SlotSpan[]; moves: SlotMove[] } {
  const held = new Map<Partition, number>();
  for (const [owner, slots] of former) held.set(owner, (held.get(owner) ?? 0) + slots);

  // The larger shares go to the partitions that already own the most slots.
  const share = Math.floor(SLOT_COUNT / partitions.length);
  const extra = SLOT_COUNT % partitions.length;
  const ranked = partitions.toSorted((a, b) => (held.get(b) ?? 0) - (held.get(a) ?? 0));
  const room = new Map(ranked.map((partition, rank) => [partition, share + (rank < extra ? 1 : 0)]));
  const take = (partition: Partition, wanted: number): number => {
    const slots = Math.min(wanted, room.get(partition) ?? 0);
    if (slots > 0) room.set(partition, (room.get(partition) as number) - slots);
    return slots;
  };
  const kept = former.map(([owner, slots]) => take(owner, slots));

  const runs: SlotSpan[] = [];
  const moves: SlotMove[] = [];
  let slot = 0;
  let targetIndex = 0;
  const assign = (owner: Partition, slots: number): void => {
    const last = runs.at(-1);
    if (last?.[0] === owner) last[1] += slots;
    else if (slots > 0) runs.push([owner, slots]);
    slot += slots;
  };
  const dealUpTo = (end: number): void => {
    while (slot < end) {
      const partition = partitions[targetIndex] as Partition;
      assign(partition, take(partition, end - slot));
      if (slot < end) targetIndex++;
    }
  };
  for (const [index, [from, slots]] of former.entries()) {
    const end = slot + slots;
    assign(from, kept[index] as number);
    if (slot < end) moves.push({ from, start: slot, end });
    dealUpTo(end);
  }
  dealUpTo(SLOT_COUNT);
  return { runs, moves };
}
