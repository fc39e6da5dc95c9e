import { coalesce, setImmediate } from '@metaq/common/async';
import type { SendCallback } from './recipients.ts';

/** Listens to the abort signals of unsettled sends. It keeps one listener on each signal, however many sends share it. */
export class AbortListener {
  /** Has `onAborts` called at the end of this turn of the event loop, once for all the aborts of the turn. */
  readonly notify: () => void;
  readonly #users = new Map<AbortSignal, number>();

  constructor(onAborts: () => void) {
    this.notify = coalesce(setImmediate, onAborts);
  }

  /** Wraps `callback` with `signal`. Only the first outcome is passed on, since an abort can precede the broker's answer. */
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
