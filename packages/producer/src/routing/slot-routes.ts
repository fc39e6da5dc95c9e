import { type KeyHistory, type Partition, SLOT_COUNT } from '@metaq/common/protocol';
import { SlotTable } from './slot-table.ts';

/**
 * Where one producer may send each slot's messages, as the topic's layout changes under it.
 *
 * A partition's unsettled keyed batches are all of one generation. When the layout calls for another, or the
 * broker refuses theirs, the partition closes until every one has been acknowledged, failed or taken back. Only
 * then do its slots go on, there or elsewhere, so no message overtakes an earlier one with its key.
 */
export class SlotRoutes {
  #history: KeyHistory;
  /** By slot, where the layout sends it. */
  #targets: SlotTable<Partition>;
  /** By slot, the only partition that may have unsettled messages of it. */
  #homes: SlotTable<Partition>;
  readonly #generations = new Map<Partition, number>();
  readonly #refused = new Set<Partition>();
  #hasNews = true;

  constructor(history: KeyHistory) {
    this.#history = history;
    this.#targets = SlotTable.from(history.owners());
    this.#homes = this.#targets;
    this.#meetTargets();
  }

  follow(history: KeyHistory): void {
    if (!history.isLaterThan(this.#history)) return;
    this.#history = history;
    this.#targets = SlotTable.from(history.owners());
    this.#meetTargets();
    this.#hasNews = true;
  }

  /** The partition has sealed, whether or not the layout says so yet. */
  noteRefusal(partition: Partition): void {
    this.#hasNews ||= !this.#refused.has(partition);
    this.#refused.add(partition);
  }

  /** Of the keyed batches that the partition gets now. */
  generationFor(partition: Partition): number | undefined {
    return this.#generations.get(partition);
  }

  isClosed(partition: Partition): boolean {
    return this.#refused.has(partition) || this.#isBehind(partition);
  }

  /**
   * Moves on wherever earlier messages have settled. Gives each slot's partition, with none for a slot whose
   * messages must wait, or nothing if that is all as it was.
   */
  advance(isSettled: (partition: Partition) => boolean): SlotTable<Partition | undefined> | undefined {
    for (const partition of this.#generations.keys()) {
      if (!this.#isBehind(partition) || !isSettled(partition)) continue;
      this.#generations.set(partition, this.#history.generationFor(partition));
      this.#refused.delete(partition);
      this.#hasNews = true;
    }
    if (!this.#hasNews) return undefined;
    this.#hasNews = false;
    const closed = new Set([...this.#generations.keys()].filter((partition) => this.isClosed(partition)));
    const homes: Partition[] = [];
    for (let slot = 0; slot < SLOT_COUNT; slot++) {
      const home = this.#homes.at(slot);
      homes.push(closed.has(home) ? home : this.#targets.at(slot));
    }
    this.#homes = SlotTable.from(homes);
    return this.#homes.map((home) => (closed.has(home) ? undefined : home));
  }

  #isBehind(partition: Partition): boolean {
    const generation = this.#generations.get(partition);
    return generation !== undefined && generation < this.#history.generationFor(partition);
  }

  #meetTargets(): void {
    for (const partition of this.#targets.values) {
      if (!this.#generations.has(partition))
        this.#generations.set(partition, this.#history.generationFor(partition));
    }
  }
}
