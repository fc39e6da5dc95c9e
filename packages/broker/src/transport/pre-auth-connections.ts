const LOGIN_TIMEOUT_MS = 10_000;

/**
 * Tracks the connections that have not logged in yet. Each has 10 s to do so, and when there are too many, the address
 * that has the most loses its oldest. So unknown peers can neither fill the broker nor keep others out.
 */
export class PreAuthConnections {
  readonly #capacity: number;
  /** For each address, this holds the functions that close its connections, oldest first. */
  readonly #waiting = new Map<string, Set<() => void>>();
  #count = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Returns the function to call when the connection has logged in or has closed. */
  add(address: string, close: () => void): () => void {
    if (this.#count >= this.#capacity) {
      const [oldest] = [...this.#waiting.values()].reduce((a, b) => (b.size > a.size ? b : a));
      oldest?.();
    }
    const ofAddress = this.#waiting.get(address) ?? new Set();
    const leave = (): void => {
      if (!ofAddress.delete(evict)) return;
      clearTimeout(deadline);
      this.#count--;
      if (ofAddress.size === 0) this.#waiting.delete(address);
    };
    const evict = (): void => {
      leave();
      close();
    };
    const deadline = setTimeout(evict, LOGIN_TIMEOUT_MS).unref();
    this.#waiting.set(address, ofAddress.add(evict));
    this.#count++;
    return leave;
  }

  closeAll(): void {
    for (const ofAddress of this.#waiting.values()) for (const evict of ofAddress) evict();
  }
}
