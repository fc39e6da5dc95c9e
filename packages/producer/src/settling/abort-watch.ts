import { setImmediate } from '@metaq/common/async';
import type { Waiter } from './waiter.ts';

/** Listens to the signals of unsettled sends: once to each, however many sends share it. */
export class AbortWatch {
  readonly #users = new Map<AbortSignal, number>();
  readonly #onAborts: () => void;
  #isDue = false;

  /** `onAborts` is called once for all the aborts of a turn. */
  constructor(onAborts: () => void) {
    this.#onAborts = onAborts;
  }

  /** A waiter that carries `signal`, and passes on only its first outcome: an abort can come before the answer. */
  guard(waiter: Waiter, signal: AbortSignal): Waiter {
    let isSettled = false;
    this.#count(signal, 1);
    return {
      signal,
      settle: (outcome) => {
        if (isSettled) return;
        isSettled = true;
        this.#count(signal, -1);
        waiter.settle(outcome);
      },
    };
  }

  #count(signal: AbortSignal, change: 1 | -1): void {
    const before = this.#users.get(signal) ?? 0;
    if (before === 0) signal.addEventListener('abort', this.#listener);
    this.#users.set(signal, before + change);
    if (before + change > 0) return;
    this.#users.delete(signal);
    signal.removeEventListener('abort', this.#listener);
  }

  readonly #listener = (): void => {
    if (this.#isDue) return;
    this.#isDue = true;
    setImmediate(() => {
      this.#isDue = false;
      this.#onAborts();
    });
  };
}
