import { MIB } from '@metaq/common/protocol';
import { ByteBudget } from './byte-budget.ts';

/** One connection's share, so that a client that asks for much and reads nothing cannot take it all. */
const OWN_BYTES = 4 * MIB;

/** Reserves memory for one connection's fetch replies, from before they are read until they are sent. */
export class Outflow {
  readonly #shared: ByteBudget;
  readonly #own = new ByteBudget(OWN_BYTES);
  #reservations = 0;
  /** Since when this connection has held memory without getting a reply out. */
  sinceMs: number | undefined;

  constructor(shared: ByteBudget) {
    this.#shared = shared;
  }

  async reserve(bytes: number): Promise<void> {
    await this.#own.take(bytes);
    await this.#shared.take(bytes);
    this.#reservations++;
    this.sinceMs ??= performance.now();
  }

  /** For a reply that turned out smaller or, with one large batch, larger. */
  resize(reservedBytes: number, bytes: number): void {
    for (const budget of [this.#own, this.#shared]) {
      budget.charge(bytes);
      budget.give(reservedBytes);
    }
  }

  release(bytes: number): void {
    this.resize(bytes, 0);
    this.sinceMs = --this.#reservations > 0 ? performance.now() : undefined;
  }
}
