import { clearTimeout, setTimeout } from '../async/index.ts';

/** With a few fetches in flight, the broker reads one while another travels. The budget does not count them yet. */
export const MAX_FETCHES_IN_FLIGHT = 4;
/**
 * This many unread replies keep the broker busy while the client pauses. Many more would stay in memory until a full
 * garbage collection.
 */
const WINDOW_REPLIES = 12;
/** A reply that takes longer than this to read leaves the window, so that slow handlers hold up no other partition. */
const SLOW_READ_MS = 25;

/** Receives the progress of one fetch request. */
export interface FetchObserver {
  /** This is called when the fetch has a reply or has failed. */
  onEnd(): void;
  /** This is called when no buffer holds data from the reply any more. */
  onRead?(): void;
}

/**
 * Paces the fetches of a backlog to the speed of the readers. Each fetch takes a slot from its request until its reply
 * is read.
 */
export class UnreadFetchLimiter {
  readonly #slots = new Set<FetchObserver>();
  readonly #onRoom: () => void;
  #inFlight = 0;

  constructor(onRoom: () => void) {
    this.#onRoom = onRoom;
  }

  get hasRoom(): boolean {
    return this.#inFlight < MAX_FETCHES_IN_FLIGHT && this.#slots.size < WINDOW_REPLIES;
  }

  enter(): FetchObserver {
    let slowTimer: NodeJS.Timeout | undefined;
    const leave = (): void => {
      clearTimeout(slowTimer);
      if (this.#slots.delete(slot)) this.#onRoom();
    };
    const slot: FetchObserver = {
      onEnd: () => {
        this.#inFlight--;
        slowTimer = setTimeout(leave, SLOW_READ_MS).unref();
      },
      onRead: leave,
    };
    this.#slots.add(slot);
    this.#inFlight++;
    return slot;
  }
}
