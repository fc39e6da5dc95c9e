import { type KeyOwnershipHistory, type Partition, SLOT_COUNT } from '@metaq/common/protocol';
import { KeySlotMap } from './key-slot-map.ts';

/**
 * Decides, with no I/O, to which partition a producer may send each key slot while the topic's key layout changes.
 *
 * A partition's unsettled keyed batches all have one generation. When the layout moves to another, or the broker refuses
 * theirs, the partition is closed until all are acknowledged, failed or taken back. Only then are its slots routed again,
 * so no message overtakes an earlier one with the same key.
 */
export class KeyMoveOrderGuard {
  #history: KeyOwnershipHistory;
  /** For each slot, the partition that the layout assigns to it. */
  #targets: KeySlotMap<Partition>;
  /** For each slot, the only partition that may have unsettled messages of that slot. */
  #current: KeySlotMap<Partition>;
  readonly #generations = new Map<Partition, number>();
  readonly #refused = new Set<Partition>();
  #hasChanged = true;

  constructor(history: KeyOwnershipHistory) {
    this.#history = history;
    this.#targets = KeySlotMap.from(history.owners());
    this.#current = this.#targets;
    this.#addNewTargets();
  }

  follow(history: KeyOwnershipHistory): void {
    if (!history.isLaterThan(this.#history)) return;
    this.#history = history;
    this.#targets = KeySlotMap.from(history.owners());
    this.#addNewTargets();
    this.#hasChanged = true;
  }

  /** Records that the partition has sealed, whether or not the layout shows that yet. */
  noteRefusal(partition: Partition): void {
    this.#hasChanged ||= !this.#refused.has(partition);
    this.#refused.add(partition);
  }

  /** Returns the generation that keyed batches for the partition must carry now. */
  generationFor(partition: Partition): number | undefined {
    return this.#generations.get(partition);
  }

  isClosed(partition: Partition): boolean {
    return this.#refused.has(partition) || this.#isBehind(partition);
  }

  /**
   * Reopens the partitions whose earlier messages have settled. Returns each slot's partition, with undefined for a slot
   * that must wait. If nothing has changed, it returns no table.
   */
  advance(isSettled: (partition: Partition) => boolean): KeySlotMap<Partition | undefined> | undefined {
    for (const partition of this.#generations.keys()) {
      if (!this.#isBehind(partition) || !isSettled(partition)) continue;
      this.#generations.set(partition, this.#history.generationFor(partition));
      this.#refused.delete(partition);
      this.#hasChanged = true;
    }
    if (!this.#hasChanged) return undefined;
    this.#hasChanged = false;
    const closed = new Set([...this.#generations.keys()].filter((partition) => this.isClosed(partition)));
    const current: Partition[] = [];
    for (let slot = 0; slot < SLOT_COUNT; slot++) {
      const partition = this.#current.at(slot);
      current.push(closed.has(partition) ? partition : this.#targets.at(slot));
    }
    this.#current = KeySlotMap.from(current);
    return this.#current.map((partition) => (closed.has(partition) ? undefined : partition));
  }

  #isBehind(partition: Partition): boolean {
    const generation = this.#generations.get(partition);
    return generation !== undefined && generation < this.#history.generationFor(partition);
  }

  #addNewTargets(): void {
    for (const partition of this.#targets.values) {
      if (!this.#generations.has(partition))
        this.#generations.set(partition, this.#history.generationFor(partition));
    }
  }
}
