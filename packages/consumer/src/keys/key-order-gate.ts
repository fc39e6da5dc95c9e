import type { KeyOwnershipHistory, Partition, SlotHandover } from '@metaq/common/protocol';

/** Whether the reader's group has finished all of a partition below `offset`, or need not wait for it. */
export type HasReached = (partition: Partition, offset: number) => boolean;

/**
 * Decides whether a keyed batch of one partition may be delivered. It may once the group has reached the seal in every
 * other partition that held any of the batch's key slots before.
 *
 * Waits cannot form a cycle. A producer routes a slot to its new partition only after the former one's seal is
 * committed, so a batch waits only for what was stored before it. That is why only the batch's own slots count: another
 * partition in the same change may seal much later.
 */
export class KeyMoveDeliveryGate {
  readonly #partition: Partition;
  readonly #hasReached: HasReached;
  #history: KeyOwnershipHistory | undefined;
  /** For each key generation, the handovers whose seals the group had not reached when last asked. */
  readonly #open = new Map<number, readonly SlotHandover[]>();

  constructor(partition: Partition, hasReached: HasReached) {
    this.#partition = partition;
    this.#hasReached = hasReached;
  }

  /** Returns what a batch waits for: a handover, a key layout that has its generation, or nothing. */
  obstacle(
    history: KeyOwnershipHistory | undefined,
    generation: number,
    slotsOf: () => readonly number[],
  ): SlotHandover | 'layout' | undefined {
    if (!history || history.latest.generation < generation) return 'layout';
    if (history !== this.#history) this.#open.clear();
    this.#history = history;
    const before = this.#open.get(generation) ?? history.handoversBefore(this.#partition, generation);
    const open = before.filter(({ from, seal }) => !this.#hasReached(from, seal ?? Number.POSITIVE_INFINITY));
    this.#open.set(generation, open);
    if (open.length === 0) return undefined;
    const slots = slotsOf();
    return open.find(({ start, end }) => slots.some((slot) => slot >= start && slot < end));
  }
}
