import { type BufferPool, MIB } from '@metaq/common/protocol';
import { ByteBudget } from './byte-budget.ts';

export const TICK_MS = 100;
/** A connection may hold memory for this long while other connections wait for that memory. */
const MAX_STALL_MS = 3000;

/** The memory that all of a broker's connections share, and the clock that measures how long each one holds it. */
export class SharedMemoryBudgets {
  /** A request is counted here from its first byte until its batches are committed. */
  readonly requests = new ByteBudget(16 * MIB);
  /** A fetch reply is counted here from before it is read from the log until it has been sent. */
  readonly replies = new ByteBudget(16 * MIB);
  readonly pool: BufferPool;
  #tickedAtMs = performance.now();
  #runningMs = 0;

  constructor(pool: BufferPool) {
    this.pool = pool;
  }

  /** This clock stands still while the process is blocked or frozen, because that time is no client's fault. */
  nowMs(): number {
    return this.#runningMs + Math.min(performance.now() - this.#tickedAtMs, 2 * TICK_MS);
  }

  /** Advances the clock. If any connection waits for memory, returns the time before which a transfer counts as stalled. */
  tick(): number | undefined {
    this.#runningMs = this.nowMs();
    this.#tickedAtMs = performance.now();
    return this.requests.isContended || this.replies.isContended ? this.#runningMs - MAX_STALL_MS : undefined;
  }
}
