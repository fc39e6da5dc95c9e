import { KIB, MIB } from '@metaq/common/protocol';
import { ByteBudget, transferAllowanceMs } from './byte-budget.ts';
import type { SharedMemoryBudgets } from './shared-memory-budgets.ts';

/** One connection may reserve this much, so that a client that asks for much and reads nothing cannot take it all. */
const OWN_BYTES = 4 * MIB;
/** A reply may exceed its reservation by this much, because a full batch is a little larger than a usual fetch. */
const SLACK_BYTES = 64 * KIB;

/** The memory reserved for one fetch reply. Only the `ConnectionReplyMemory` that made it changes it. */
export interface ReplyReservation {
  bytes: number;
}

/** Reserves memory for one connection's fetch replies, from before they are read from the log until they are sent. */
export class ConnectionReplyMemory {
  readonly #shared: SharedMemoryBudgets;
  readonly #own = new ByteBudget(OWN_BYTES);
  /** The replies that the socket has been given, oldest first. A delay before that is not the client's fault. */
  readonly #sending = new Set<ReplyReservation>();
  /** The time at which the socket began to send the oldest of those replies. */
  #sinceMs = 0;

  constructor(shared: SharedMemoryBudgets) {
    this.#shared = shared;
  }

  /** A connection is stalled if it has finished no reply since before `limitMs`, while others wait for its memory. */
  isStalled(limitMs: number): boolean {
    const [oldest] = this.#sending;
    if (!oldest || this.#sinceMs + transferAllowanceMs(oldest.bytes) >= limitMs) return false;
    return [...this.#sending].some(({ bytes }) => this.#shared.replies.isAwaited(bytes));
  }

  async reserve(bytes: number): Promise<ReplyReservation> {
    await this.#own.take(bytes);
    await this.#shared.replies.take(bytes);
    return { bytes };
  }

  /** Grows the reservation to `bytes` if that needs no wait, and returns whether the reservation now covers them. */
  tryToCover(reservation: ReplyReservation, bytes: number): boolean {
    if (bytes <= reservation.bytes + SLACK_BYTES) return true;
    const canGrow = [this.#own, this.#shared.replies].every((each) => each.canGrow(reservation.bytes, bytes));
    if (canGrow) this.#resize(reservation, bytes);
    return canGrow;
  }

  /** Sets the reservation to the real size of its reply, which is now being handed to the socket. */
  startSending(reservation: ReplyReservation, bytes: number): void {
    this.#resize(reservation, bytes);
    if (this.#sending.size === 0) this.#sinceMs = this.#shared.nowMs();
    this.#sending.add(reservation);
  }

  /**
   * Counts a reply that was made without a reservation, and is now being handed to the socket. Returns the function to
   * call once it has been written.
   */
  charge(bytes: number): () => void {
    const reservation = { bytes: 0 };
    // A larger amount would count against the queue for large replies, which `room` does not wait for.
    this.startSending(reservation, Math.min(bytes, 2 * OWN_BYTES));
    return () => this.release(reservation);
  }

  /** Returns a promise while replies use more than the shared budget. Wait for it before making a reply for `charge`. */
  room(): Promise<void> | undefined {
    return this.#shared.replies.isOverdrawn ? this.#shared.replies.take(0) : undefined;
  }

  release(reservation: ReplyReservation): void {
    this.#resize(reservation, 0);
    if (this.#sending.delete(reservation)) this.#sinceMs = this.#shared.nowMs();
  }

  #resize(reservation: ReplyReservation, bytes: number): void {
    for (const budget of [this.#own, this.#shared.replies]) {
      budget.charge(bytes);
      budget.give(reservation.bytes);
    }
    reservation.bytes = bytes;
  }
}
