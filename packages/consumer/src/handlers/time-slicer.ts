import { performance, setImmediate } from '@metaq/common/async';

/** How long handlers may run before sockets and timers get their turn. */
export const SLICE_MS = 1;

/** Shares the event loop between a consumer's partitions, and between them and everything else. */
export class Turns {
  #line: (() => void)[] = [];
  /** Set from the first handler after a turn of the event loop until the next turn. */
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
    this.#line.push(resume);
  }

  #openSlice(nowMs: number): void {
    this.#isSliceOpen = true;
    this.#sliceEndsAtMs = nowMs + SLICE_MS;
    setImmediate(this.#nextTurn);
  }

  readonly #nextTurn = (): void => {
    this.#isSliceOpen = false;
    if (this.#line.length === 0) return;
    this.#openSlice(performance.now());
    const line = this.#line;
    this.#line = [];
    let served = 0;
    do line[served++]?.();
    while (served < line.length && performance.now() < this.#sliceEndsAtMs);
    this.#line = line.slice(served).concat(this.#line);
  };
}
