const MAX_STAY_MS = 10_000;

/**
 * The connections that have yet to say who they are. Each has little time, and when there are too many, the
 * address that has most loses its oldest. So strangers can neither fill the broker nor keep others out.
 */
export class Lobby {
  readonly #capacity: number;
  /** By address, the oldest first. */
  readonly #waiting = new Map<string, Set<() => void>>();
  #count = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Returns the way out, for when the connection has been greeted or has closed. */
  enter(address: string, close: () => void): () => void {
    if (this.#count >= this.#capacity) {
      const [oldest] = [...this.#waiting.values()].reduce((a, b) => (b.size > a.size ? b : a));
      oldest?.();
    }
    const crowd = this.#waiting.get(address) ?? new Set();
    const leave = (): void => {
      if (!crowd.delete(evict)) return;
      clearTimeout(deadline);
      this.#count--;
      if (crowd.size === 0) this.#waiting.delete(address);
    };
    const evict = (): void => {
      leave();
      close();
    };
    const deadline = setTimeout(evict, MAX_STAY_MS).unref();
    this.#waiting.set(address, crowd.add(evict));
    this.#count++;
    return leave;
  }

  clear(): void {
    for (const crowd of this.#waiting.values()) for (const evict of crowd) evict();
  }
}
