/** Bytes of memory that connections take and give back, first come first served. */
export class ByteBudget {
  readonly #limit: number;
  readonly #waiting: { bytes: number; grant(): void }[] = [];
  #used = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  get isContended(): boolean {
    return this.#waiting.length > 0;
  }

  get isOverdrawn(): boolean {
    return this.#used > this.#limit;
  }

  /** Takes `bytes` and gives nothing if they are free now, or else a promise of having taken them. */
  take(bytes: number): Promise<void> | undefined {
    if (this.isContended || !this.#fits(bytes))
      return new Promise((grant) => this.#waiting.push({ bytes, grant }));
    this.#used += bytes;
    return undefined;
  }

  /** Counts memory that is in use already, whether or not it fits. */
  charge(bytes: number): void {
    this.#used += bytes;
  }

  give(bytes: number): void {
    this.#used -= bytes;
    for (let next = this.#waiting[0]; next && this.#fits(next.bytes); next = this.#waiting[0]) {
      this.#waiting.shift();
      this.#used += next.bytes;
      next.grant();
    }
  }

  /** More than the whole budget is granted alone. */
  #fits(bytes: number): boolean {
    return this.#used === 0 || this.#used + bytes <= this.#limit;
  }
}
