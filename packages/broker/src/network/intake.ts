import { type BufferPool, type FrameMemory, KIB } from '@metaq/common/protocol';
import type { ByteBudget } from './byte-budget.ts';

/** A frame this small never waits for memory, so a crowd of producers cannot hold up a fetch. */
export const SMALL_FRAME_BYTES = 16 * KIB;

/** A frame that has had to wait has its bytes ready. After this pause, they must come at this rate. */
const PAUSE_MS = 100;
const MIN_BYTES_PER_MS = 128;

/** Lends one connection the memory for its large frames, out of the budget that all connections share. */
export class Intake implements FrameMemory {
  readonly #budget: ByteBudget;
  readonly #pool: BufferPool;
  readonly #onGranted: () => void;
  readonly #bytesRead: () => number;
  #askedMs = 0;
  #readBefore = 0;
  #reservedBytes = 0;
  #isWaiting = false;
  #isClosed = false;
  /** When the frame that is now arriving got its memory. */
  sinceMs: number | undefined;

  constructor(budget: ByteBudget, pool: BufferPool, onGranted: () => void, bytesRead: () => number) {
    this.#budget = budget;
    this.#pool = pool;
    this.#onGranted = onGranted;
    this.#bytesRead = bytesRead;
  }

  /**
   * Whether its frame has had memory since before `limitMs`, or asked for it before then and is not making use of it.
   * So a queue of frames that trickle holds up the others once, and not once for each.
   */
  isStalled(limitMs: number): boolean {
    if (this.sinceMs === undefined || this.#askedMs >= limitMs) return false;
    const dueBytes = (performance.now() - this.sinceMs - PAUSE_MS) * MIN_BYTES_PER_MS;
    return this.sinceMs < limitMs || this.#bytesRead() - this.#readBefore < dueBytes;
  }

  take(bytes: number): Buffer | undefined {
    if (bytes > SMALL_FRAME_BYTES && this.#reservedBytes === 0 && !this.#reserve(bytes)) return undefined;
    return this.#pool.take(bytes);
  }

  give(buffer: Buffer): void {
    this.#pool.give(buffer);
    this.#release();
  }

  /** A buffer that a frame was still arriving in is left to the collector. */
  close(): void {
    this.#isClosed = true;
    this.#release();
  }

  #reserve(bytes: number): boolean {
    if (this.#isWaiting) return false;
    this.#askedMs = performance.now();
    const hold = (): void => {
      this.#reservedBytes = bytes;
      this.#readBefore = this.#bytesRead();
      this.sinceMs = performance.now();
    };
    const granted = this.#budget.take(bytes);
    if (!granted) {
      hold();
      return true;
    }
    this.#isWaiting = true;
    void granted.then(() => {
      this.#isWaiting = false;
      hold();
      if (this.#isClosed) this.#release();
      else this.#onGranted();
    });
    return false;
  }

  #release(): void {
    const bytes = this.#reservedBytes;
    this.#reservedBytes = 0;
    this.sinceMs = undefined;
    this.#budget.give(bytes);
  }
}
