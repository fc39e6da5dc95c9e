import type { SendResult } from '../../message.ts';

type Handler<Given, Result> = ((given: Given) => Result | PromiseLike<Result>) | null | undefined;

interface PromiseSource {
  promiseAt(index: number): Promise<SendResult>;
}

/**
 * The promise of `tx.send`, which makes a native promise only when `then` is called. Few callers do that, since the
 * commit reports every failure, and a native promise adds about 70% to the producer's work for each message. It
 * inherits `catch` and `finally`, which call `then`, and it is never an unhandled rejection.
 */
class LazyPromise {
  readonly #source: PromiseSource;
  readonly #index: number;
  #promise: Promise<SendResult> | undefined;

  static {
    Object.setPrototypeOf(LazyPromise.prototype, Promise.prototype);
    // `finally` and some libraries make further promises with the constructor of the one that they are given.
    Object.defineProperty(LazyPromise.prototype, 'constructor', { value: Promise });
  }

  constructor(source: PromiseSource, index: number) {
    this.#source = source;
    this.#index = index;
  }

  // biome-ignore lint/suspicious/noThenProperty: it is meant to be awaited.
  then<A, B>(onStaged: Handler<SendResult, A>, onFailed: Handler<unknown, B>): Promise<A | B> {
    this.#promise ??= this.#source.promiseAt(this.#index);
    return this.#promise.then(onStaged, onFailed);
  }
}

export function lazyPromise(source: PromiseSource, index: number): Promise<SendResult> {
  return new LazyPromise(source, index) as unknown as Promise<SendResult>;
}
