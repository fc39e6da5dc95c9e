import { coalesce, setImmediate } from '@metaq/common/async';
import type { SendCallback } from './send-callback.ts';

/** Listens to the signals of unsettled sends: once to each, however many sends share it. */
export class AbortListener {
  /** Has `onAborts` called at the end of this turn of the event loop, once for all the aborts of the turn. */
  readonly notify: () => void;
  readonly #users = new Map<AbortSignal, number>();

  constructor(onAborts: () => void) {
    this.notify = coalesce(setImmediate, onAborts);
  }

  /** A waiter that carries `signal`, and passes on only its first outcome: an abort can come before the answer. */
  guard(callback: SendCallback, signal: AbortSignal): SendCallback {
    let isSettled = false;
    this.#count(signal, 1);
    return {
      signal,
      settle: (outcome) => {
        if (isSettled) return;
        isSettled = true;
        this.#count(signal, -1);
        callback.settle(outcome);
      },
    };
  }

  #count(signal: AbortSignal, change: 1 | -1): void {
    const before = this.#users.get(signal) ?? 0;
    if (before === 0) signal.addEventListener('abort', this.notify);
    this.#users.set(signal, before + change);
    if (before + change > 0) return;
    this.#users.delete(signal);
    signal.removeEventListener('abort', this.notify);
  }
}
