import { clearTimeout, setTimeout } from '../async/index.ts';

/** A few let the broker read one while another travels. The budget counts none of them yet. */
export const REPLIES_UNDER_WAY = 4;
/** Enough for the broker to read on while the client pauses. Many more would age in memory until a full garbage collection. */
const WINDOW_REPLIES = 12;
/** A reply that takes longer than this to read leaves the window, so that slow handlers hold up no other feed. */
const PATIENCE_MS = 25;

/** What a fetch tells whoever made room for it. */
export interface FetchObserver {
  /** It has a reply, or has failed. */
  onEnd(): void;
  /** Nothing that it brought is held any more. */
  onRead?(): void;
}

/** Paces the fetches of a backlog by its readers: each has a place from its request until its reply has been read. */
export class ReplyWindow {
  readonly #places = new Set<FetchObserver>();
  readonly #onRoom: () => void;
  #underWay = 0;

  constructor(onRoom: () => void) {
    this.#onRoom = onRoom;
  }

  get hasRoom(): boolean {
    return this.#underWay < REPLIES_UNDER_WAY && this.#places.size < WINDOW_REPLIES;
  }

  enter(): FetchObserver {
    let patience: NodeJS.Timeout | undefined;
    const leave = (): void => {
      clearTimeout(patience);
      if (this.#places.delete(place)) this.#onRoom();
    };
    const place: FetchObserver = {
      onEnd: () => {
        this.#underWay--;
        patience = setTimeout(leave, PATIENCE_MS).unref();
      },
      onRead: leave,
    };
    this.#places.add(place);
    this.#underWay++;
    return place;
  }
}
