import type { KeyHistory, Partition } from '@metaq/common/protocol';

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
  #targets: readonly Partition[];
  /** By slot, the only partition that may have unsettled messages of it. */
  readonly #homes: Partition[];
  readonly #generations = new Map<Partition, number>();
  readonly #refused = new Set<Partition>();
  #hasNews = true;

  constructor(history: KeyHistory) {
    this.#history = history;
    this.#targets = history.owners();
    this.#homes = [...this.#targets];
    this.#meetTargets();
  }

  follow(history: KeyHistory): void {
    if (!history.isLaterThan(this.#history)) return;
    this.#history = history;
    this.#targets = history.owners();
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
  advance(isSettled: (partition: Partition) => boolean): (Partition | undefined)[] | undefined {
    for (const partition of this.#generations.keys()) {
      if (!this.#isBehind(partition) || !isSettled(partition)) continue;
      this.#generations.set(partition, this.#history.generationFor(partition));
      this.#refused.delete(partition);
      this.#hasNews = true;
    }
    if (!this.#hasNews) return undefined;
    this.#hasNews = false;
    const closed = new Set([...this.#generations.keys()].filter((partition) => this.isClosed(partition)));
    return this.#targets.map((target, slot) => {
      if (closed.has(this.#homes[slot] as Partition)) return undefined;
      this.#homes[slot] = target;
      return closed.has(target) ? undefined : target;
    });
  }

  #isBehind(partition: Partition): boolean {
    const generation = this.#generations.get(partition);
    return generation !== undefined && generation < this.#history.generationFor(partition);
  }

  #meetTargets(): void {
    for (const partition of new Set(this.#targets)) {
      if (!this.#generations.has(partition))
        this.#generations.set(partition, this.#history.generationFor(partition));
    }
  }
}
