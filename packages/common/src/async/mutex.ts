/**
 * This is a lock for asynchronous work. Callers get it one at a time, in the order in which they asked. It is not
 * reentrant.
 */
export class Mutex {
  #released: Promise<unknown> = Promise.resolve();

  /** Runs `work` with the lock held. If `work` fails, only its own caller sees the error. */
  run<T>(work: () => T | PromiseLike<T>): Promise<T> {
    const result = this.#released.then(work);
    this.#released = result.catch(() => {});
    return result;
  }

  /** Takes the lock for longer than one function call. Resolves to the function that releases it. */
  acquire(): Promise<() => void> {
    return new Promise((onAcquired) => this.run(() => new Promise<void>((release) => onAcquired(release))));
  }

  /** Resolves when everyone who has asked for the lock so far has released it. Never rejects. */
  idle(): Promise<unknown> {
    return this.#released;
  }
}
