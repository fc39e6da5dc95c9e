/** These are the two ways to let many requests for the same work share one run of it. */

import { Mutex } from './mutex.ts';

/**
 * Returns a function that schedules `callback` through `defer`, such as `setImmediate` or `nextTick`, unless it is
 * already scheduled. A call made while `callback` runs schedules it again.
 */
export function coalesce(defer: (callback: () => void) => unknown, callback: () => void): () => void {
  let isScheduled = false;
  const run = (): void => {
    isScheduled = false;
    callback();
  };
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    defer(run);
  };
}

/**
 * Runs an asynchronous function on request, never twice at the same time. All the requests that arrive before a run
 * begins share that run, so at most one run is in progress and one is waiting.
 */
export class CoalescedTask<T = void> {
  readonly #work: () => Promise<T>;
  readonly #mutex = new Mutex();
  #waitingRun: Promise<T> | undefined;

  constructor(work: () => Promise<T>) {
    this.#work = work;
  }

  /**
   * Settles with the outcome of a run that begins after this call. If nobody awaits the promise, a failure is
   * dropped: it is not reported as an unhandled rejection.
   */
  run(): Promise<T> {
    this.#waitingRun ??= this.#mutex.run(() => {
      this.#waitingRun = undefined;
      return this.#work();
    });
    return this.#waitingRun;
  }

  /** Resolves when every run that has been requested so far has ended. Never rejects. */
  idle(): Promise<unknown> {
    return this.#mutex.idle();
  }
}
