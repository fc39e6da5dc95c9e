/**
 * A seal marks a change of the topic's key layout. After `offset`, the log takes no keyed batch of an older generation.
 */
export type Seal = [generation: number, offset: number];

/** A truncation removes at most one seal, because each change of layout waits for the seals of the previous change. */
const MAX_SEALS = 16;

/** Holds the latest seals of one partition, oldest first. They are kept after retention has deleted their batches. */
export class KeyMoveSeals {
  #seals: Seal[];

  constructor(state: readonly Seal[] = []) {
    this.#seals = [...state];
  }

  get last(): Seal | undefined {
    return this.#seals.at(-1);
  }

  /** Returns the seal that forbids a keyed batch of `generation`, if there is one. */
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
