/** A set of offsets: all those below `offset`, and any number of ranges above it. Ends are exclusive. */
export class OffsetSet {
  #offset: number;
  /** The start and the end of each range, in rising order. No range touches another, or `offset`. */
  #bounds: number[];

  constructor(offset: number, bounds: number[] = []) {
    this.#offset = offset;
    this.#bounds = bounds;
  }

  /** The lowest offset that is not in the set. */
  get offset(): number {
    return this.#offset;
  }

  get bounds(): readonly number[] {
    return this.#bounds;
  }

  has(offset: number): boolean {
    return offset < this.#offset || (this.#bounds.length > 0 && this.#countUpTo(offset) % 2 === 1);
  }

  /** Returns the first offset from `offset` on that is not in the set. */
  nextMissing(offset: number): number {
    const index = this.#countUpTo(offset);
    return index % 2 === 1 ? (this.#bounds[index] as number) : Math.max(offset, this.#offset);
  }

  add(start: number, end: number): void {
    if (end <= this.#offset || end <= start) return;
    if (start <= this.#offset && this.#bounds.length === 0) this.#offset = end;
    else this.#merge(start, end);
  }

  addAll({ offset, bounds }: OffsetSet): void {
    this.add(0, offset);
    for (let index = 0; index < bounds.length; index += 2)
      this.add(bounds[index] as number, bounds[index + 1] as number);
  }

  /** Returns a copy of the part below `end`. */
  below(end: number): OffsetSet {
    const bounds = this.#bounds.slice(0, this.#countUpTo(end - 1));
    if (bounds.length % 2 === 1) bounds.push(end);
    return new OffsetSet(Math.min(this.#offset, end), bounds);
  }

  /** Returns a copy that has at most the lowest `maxRanges` ranges. */
  copy(maxRanges = this.#bounds.length): OffsetSet {
    return new OffsetSet(this.#offset, this.#bounds.slice(0, 2 * maxRanges));
  }

  equals({ offset, bounds }: OffsetSet): boolean {
    if (offset !== this.#offset || bounds.length !== this.#bounds.length) return false;
    return bounds.every((bound, index) => bound === this.#bounds[index]);
  }

  /** Removes the bounds that the new range covers. An end of it that lies outside every range becomes a bound. */
  #merge(start: number, end: number): void {
    const bounds = this.#bounds;
    const last = this.#countUpTo(end);
    if (start <= this.#offset) {
      this.#offset = this.nextMissing(end);
      bounds.splice(0, last + (last % 2));
      return;
    }
    const first = this.#countUpTo(start - 1);
    const added = first % 2 === 0 ? [start] : [];
    if (last % 2 === 0) added.push(end);
    bounds.splice(first, last - first, ...added);
  }

  /** Counts the bounds at or below `offset`. The count is odd exactly when a range contains the offset. */
  #countUpTo(offset: number): number {
    let low = 0;
    for (let high = this.#bounds.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if ((this.#bounds[middle] as number) <= offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
