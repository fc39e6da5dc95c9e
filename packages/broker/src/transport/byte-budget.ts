import { MIB } from '@metaq/common/protocol';

/** What is larger than this waits in a lane of its own, so that nothing smaller waits behind it. */
const LARGE_BYTES = 8 * MIB;

/** How slowly a client may send or read a frame that others are waiting behind: 2 MiB a second. */
const MIN_BYTES_PER_MS = (2 * MIB) / 1000;

/** The time that a large frame gets on the network, beyond what any frame gets. */
export function transferAllowanceMs(bytes: number): number {
  return bytes > LARGE_BYTES ? bytes / MIN_BYTES_PER_MS : 0;
}

/**
 * Bytes of memory that connections take and give back, first come first served. It lends its limit, and besides
 * that one large amount at a time. Each amount must be given back whole, since its size tells its lane.
 */
export class ByteBudget {
  readonly #ordinary: Lane;
  readonly #large = new Lane(0);

  constructor(limit: number) {
    this.#ordinary = new Lane(limit);
  }

  get isContended(): boolean {
    return this.#ordinary.isContended || this.#large.isContended;
  }

  get isOverdrawn(): boolean {
    return this.#ordinary.isOverdrawn;
  }

  /** Whether anybody waits for the memory that an amount of this size holds. */
  isAwaited(bytes: number): boolean {
    return this.#laneOf(bytes).isContended;
  }

  /** Whether `heldBytes`, which have been taken, could become `bytes` without a wait. */
  canGrow(heldBytes: number, bytes: number): boolean {
    const lane = this.#laneOf(bytes);
    return lane === this.#laneOf(heldBytes)
      ? lane.fits(bytes, heldBytes)
      : !lane.isContended && lane.fits(bytes);
  }

  /** Takes `bytes` and gives nothing if they are free now, or else a promise of having taken them. */
  take(bytes: number): Promise<void> | undefined {
    return this.#laneOf(bytes).take(bytes);
  }

  /** Counts memory that is in use already, whether or not it fits. */
  charge(bytes: number): void {
    this.#laneOf(bytes).charge(bytes);
  }

  give(bytes: number): void {
    this.#laneOf(bytes).give(bytes);
  }

  #laneOf(bytes: number): Lane {
    return bytes > LARGE_BYTES ? this.#large : this.#ordinary;
  }
}

class Lane {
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

  /** More than the whole limit is granted alone. */
  fits(bytes: number, inPlaceOf = 0): boolean {
    const othersBytes = this.#used - inPlaceOf;
    return othersBytes === 0 || othersBytes + bytes <= this.#limit;
  }

  take(bytes: number): Promise<void> | undefined {
    if (this.isContended || !this.fits(bytes))
      return new Promise((grant) => this.#waiting.push({ bytes, grant }));
    this.#used += bytes;
    return undefined;
  }

  charge(bytes: number): void {
    this.#used += bytes;
  }

  give(bytes: number): void {
    this.#used -= bytes;
    for (let next = this.#waiting[0]; next && this.fits(next.bytes); next = this.#waiting[0]) {
      this.#waiting.shift();
      this.#used += next.bytes;
      next.grant();
    }
  }
}
