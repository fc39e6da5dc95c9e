import { KIB, MIB } from '@metaq/common/protocol';
import { ByteBudget, transferAllowanceMs } from './byte-budget.ts';

/** One connection's share, so that a client that asks for much and reads nothing cannot take it all. */
const OWN_BYTES = 4 * MIB;
/** A full batch is a little larger than a fetch's usual size, which is not worth a second read. */
const SLACK_BYTES = 64 * KIB;

/** The memory of one fetch reply. Only its `Outflow` changes it. */
export interface Reservation {
  bytes: number;
}

/** Reserves memory for one connection's fetch replies, from before they are read until they are sent. */
export class Outflow {
  readonly #shared: ByteBudget;
  readonly #own = new ByteBudget(OWN_BYTES);
  readonly #nowMs: () => number;
  /** The replies that the socket has been given, the oldest first. Until then a delay is not the client's fault. */
  readonly #sending = new Set<Reservation>();
  /** When the oldest of them began to leave. */
  #sinceMs = 0;

  constructor(shared: ByteBudget, nowMs: () => number) {
    this.#shared = shared;
    this.#nowMs = nowMs;
  }

  /** Whether it has got no reply out since before `limitMs`, while others wait for its memory. */
  isStalled(limitMs: number): boolean {
    const [oldest] = this.#sending;
    if (!oldest || this.#sinceMs + transferAllowanceMs(oldest.bytes) >= limitMs) return false;
    return [...this.#sending].some(({ bytes }) => this.#shared.isAwaited(bytes));
  }

  async reserve(bytes: number): Promise<Reservation> {
    await this.#own.take(bytes);
    await this.#shared.take(bytes);
    return { bytes };
  }

  /** Says whether the reservation now covers `bytes`. It never waits. */
  tryToCover(reservation: Reservation, bytes: number): boolean {
    if (bytes <= reservation.bytes + SLACK_BYTES) return true;
    if (![this.#own, this.#shared].every((budget) => budget.canGrow(reservation.bytes, bytes))) return false;
    this.#resize(reservation, bytes);
    return true;
  }

  /** The reply, which has turned out to have `bytes`, is being given to the socket. */
  startSending(reservation: Reservation, bytes: number): void {
    this.#resize(reservation, bytes);
    if (this.#sending.size === 0) this.#sinceMs = this.#nowMs();
    this.#sending.add(reservation);
  }

  release(reservation: Reservation): void {
    this.#resize(reservation, 0);
    if (this.#sending.delete(reservation)) this.#sinceMs = this.#nowMs();
  }

  #resize(reservation: Reservation, bytes: number): void {
    for (const budget of [this.#own, this.#shared]) {
      budget.charge(bytes);
      budget.give(reservation.bytes);
    }
    reservation.bytes = bytes;
  }
}
