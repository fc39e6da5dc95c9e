import type { OpenStore } from '../log/open-store.ts';
import { TICK_MS } from './core/replica-set-state.ts';

/** Times the wait for a sync. It counts ticks, so that time spent frozen is not held against the disk. */
export class DiskWatch {
  readonly #store: OpenStore;
  #waitedMs: number | undefined;

  constructor(store: OpenStore) {
    this.#store = store;
  }

  /** Gives how long the disk has not answered. A full disk is waited for on purpose, and its readers are still served. */
  tick(): number {
    if (this.#waitedMs === undefined) {
      this.#store.afterSync(() => {
        this.#waitedMs = undefined;
      });
    }
    this.#waitedMs = this.#store.problem('not-written') ? 0 : (this.#waitedMs ?? 0) + TICK_MS;
    return this.#waitedMs;
  }
}
