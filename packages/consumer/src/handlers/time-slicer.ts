import { performance, setImmediate } from '@metaq/common/async';

/** How long handlers may run before sockets and timers get their turn. */
export const SLICE_MS = 1;

/**
 * Gives a consumer's handlers short slices of time, so that no partition starves another, or the process's sockets and
 * timers.
 */
export class HandlerTimeSlicer {
  #waiting: (() => void)[] = [];
  /** This is set from the first handler after a turn of the event loop until the next turn. */
  #isSliceOpen = false;
  #sliceEndsAtMs = 0;

  /** Whether another handler may start now. If not, the caller should `wait`. */
  allows(nowMs: number): boolean {
    if (this.#isSliceOpen) return nowMs < this.#sliceEndsAtMs;
    this.#openSlice(nowMs);
    return true;
  }

  /** Calls `resume` in a later turn, after those that waited before it. Call it only when `allows` has refused. */
  wait(resume: () => void): void {
    this.#waiting.push(resume);
  }

  #openSlice(nowMs: number): void {
    this.#isSliceOpen = true;
    this.#sliceEndsAtMs = nowMs + SLICE_MS;
    setImmediate(this.#nextTurn);
  }

  readonly #nextTurn = (): void => {
    this.#isSliceOpen = false;
    if (this.#waiting.length === 0) return;
    this.#openSlice(performance.now());
    const waiting = this.#waiting;
    this.#waiting = [];
    let served = 0;
    do waiting[served++]?.();
    while (served < waiting.length && performance.now() < this.#sliceEndsAtMs);
    this.#waiting = waiting.slice(served).concat(this.#waiting);
  };
}
