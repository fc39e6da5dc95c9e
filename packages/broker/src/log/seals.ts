/** From `offset` on, a partition holds no keyed batch of a generation below this one. */
export type Seal = [generation: number, offset: number];

/** A truncation takes back one at most, since a change waits for the seals of the one before. */
const MAX_SEALS = 16;

/** The last seals of one partition, oldest first. They outlast the batches that made them. */
export class Seals {
  #seals: Seal[];

  constructor(state: readonly Seal[] = []) {
    this.#seals = [...state];
  }

  get last(): Seal | undefined {
    return this.#seals.at(-1);
  }

  /** The seal that shuts out a batch of `generation`, if one does. */
  against(generation: number | undefined): Seal | undefined {
    return generation === undefined ? undefined : this.#seals.find((seal) => seal[0] > generation);
  }

  lastWithin(fromOffset: number, toOffset: number): Seal | undefined {
    return this.#seals.findLast(([, offset]) => offset >= fromOffset && offset < toOffset);
  }

  record(generation: number, offset: number): void {
    if (generation > (this.last?.[0] ?? 0))
      this.#seals = [...this.#seals.slice(1 - MAX_SEALS), [generation, offset]];
  }

  truncate(endOffset: number): void {
    this.#seals = this.#seals.filter(([, offset]) => offset < endOffset);
  }

  snapshot(): Seal[] {
    return [...this.#seals];
  }
}
