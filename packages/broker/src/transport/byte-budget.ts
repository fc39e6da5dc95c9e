import { MIB } from '@metaq/common/protocol';

/** Amounts larger than this wait in a queue of their own, so that nothing smaller waits behind them. */
const LARGE_BYTES = 8 * MIB;

/** A client must send or read a large frame at 2 MiB a second, if others are waiting for its memory. */
const MIN_BYTES_PER_MS = (2 * MIB) / 1000;

/** Returns the time that a large frame may take on the network, in addition to the time that any frame may take. */
export function transferAllowanceMs(bytes: number): number {
  return bytes > LARGE_BYTES ? bytes / MIN_BYTES_PER_MS : 0;
}

/**
 * Limits the bytes of memory that connections use, and grants them in the order asked. Besides its limit, it grants
 * one large amount at a time. Each amount must be given back whole, since its size tells which limit it counts against.
 */
export class ByteBudget {
  readonly #ordinary: ByteSemaphore;
  readonly #large = new ByteSemaphore(0);

  constructor(limit: number) {
    this.#ordinary = new ByteSemaphore(limit);
  }

  get isContended(): boolean {
    return this.#ordinary.isContended || this.#large.isContended;
  }

  get isOverdrawn(): boolean {
    return this.#ordinary.isOverdrawn;
  }

  /** Returns whether anybody is waiting for the memory that an amount of this size holds. */
  isAwaited(bytes: number): boolean {
    return this.#semaphoreFor(bytes).isContended;
  }

  /** Returns whether `heldBytes`, which have been taken, could grow to `bytes` without a wait. */
  canGrow(heldBytes: number, bytes: number): boolean {
    const semaphore = this.#semaphoreFor(bytes);
    return semaphore === this.#semaphoreFor(heldBytes)
      ? semaphore.fits(bytes, heldBytes)
      : !semaphore.isContended && semaphore.fits(bytes);
  }

  /** Takes `bytes`. Returns undefined if they were free, or else a promise that resolves once they have been taken. */
  take(bytes: number): Promise<void> | undefined {
    return this.#semaphoreFor(bytes).take(bytes);
  }

  /** Counts memory that is in use already, whether or not it fits. */
  charge(bytes: number): void {
    this.#semaphoreFor(bytes).charge(bytes);
  }

  give(bytes: number): void {
    this.#semaphoreFor(bytes).give(bytes);
  }

  #semaphoreFor(bytes: number): ByteSemaphore {
    return bytes > LARGE_BYTES ? this.#large : this.#ordinary;
  }
}

/** A counting semaphore over bytes, which serves its waiters in order. */
class ByteSemaphore {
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

  /** An amount above the whole limit is granted when nothing else is in use. */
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
