/**
 * Maps each key slot to a value. Neighbouring slots mostly share a value, so only the ranges are stored. That takes a few
 * bytes for each partition, where an array of all slots would take 128 KiB for each topic.
 */
export class KeySlotMap<Value> {
  /** The exclusive end of each range, in ascending order. The last one is the number of slots. */
  readonly #ends: readonly number[];
  readonly #values: readonly Value[];

  /** `values` has an entry for every slot. */
  static from<Value>(values: readonly Value[]): KeySlotMap<Value> {
    const ends: number[] = [];
    for (let end = 1; end <= values.length; end++) {
      if (end === values.length || values[end] !== values[end - 1]) ends.push(end);
    }
    return new KeySlotMap(
      ends,
      ends.map((end) => values[end - 1] as Value),
    );
  }

  private constructor(ends: readonly number[], values: readonly Value[]) {
    this.#ends = ends;
    this.#values = values;
  }

  get values(): readonly Value[] {
    return this.#values;
  }

  at(slot: number): Value {
    const ends = this.#ends;
    let first = 0;
    for (let count = ends.length; count > 1; ) {
      const half = count >> 1;
      // The shift gives -1 if the range ends at or before the slot, and else 0. A branch would be mispredicted half the time.
      first += half & (((ends[first + half - 1] as number) - slot - 1) >> 31);
      count -= half;
    }
    return this.#values[first] as Value;
  }

  map<Other>(convert: (value: Value) => Other): KeySlotMap<Other> {
    return new KeySlotMap(this.#ends, this.#values.map(convert));
  }
}
