import { type BufferPool, type FrameMemory, KIB } from '@metaq/common/protocol';
import { type ByteBudget, transferAllowanceMs } from './byte-budget.ts';

/** A frame this small never waits for memory, so a crowd of producers cannot hold up a fetch. */
export const SMALL_FRAME_BYTES = 16 * KIB;

/** A frame that has had to wait has its bytes ready. After this pause, they must come at this rate. */
const PAUSE_MS = 100;
const MIN_BYTES_PER_MS = 128;

export interface IntakeHost {
  /** The time that stalls are measured by. */
  nowMs(): number;
  bytesRead(): number;
  /** A frame has got its memory or has given it back, so the connection may have to be read or held. */
  onChange(): void;
}

/** Lends one connection the memory for its large frames, out of the budget that all connections share. */
export class Intake implements FrameMemory {
  readonly #budget: ByteBudget;
  readonly #pool: BufferPool;
  readonly #host: IntakeHost;
  #askedMs = 0;
  #readBefore = 0;
  #reservedBytes = 0;
  #isWaiting = false;
  #isClosed = false;
  /** When the frame that is now arriving got its memory. */
  sinceMs: number | undefined;

  constructor(budget: ByteBudget, pool: BufferPool, host: IntakeHost) {
    this.#budget = budget;
    this.#pool = pool;
    this.#host = host;
  }

  /**
   * Whether its frame has had memory since before `limitMs`, or asked for it before then and is not making use of it.
   * So a queue of frames that trickle holds up the others once, and not once for each. Nothing is stalled unless
   * others wait for its memory.
   */
  isStalled(limitMs: number): boolean {
    if (this.sinceMs === undefined || this.#askedMs >= limitMs) return false;
    if (!this.#budget.isAwaited(this.#reservedBytes)) return false;
    const dueBytes = (this.#host.nowMs() - this.sinceMs - PAUSE_MS) * MIN_BYTES_PER_MS;
    return (
      this.sinceMs + transferAllowanceMs(this.#reservedBytes) < limitMs ||
      this.#host.bytesRead() - this.#readBefore < dueBytes
    );
  }

  take(bytes: number): Buffer | undefined {
    if (bytes > SMALL_FRAME_BYTES && this.#reservedBytes === 0 && !this.#reserve(bytes)) return undefined;
    return this.#pool.take(bytes);
  }

  give(buffer: Buffer): void {
    this.#pool.give(buffer);
    this.#release();
    this.#host.onChange();
  }

  /** A buffer that a frame was still arriving in is left to the collector. */
  close(): void {
    this.#isClosed = true;
    this.#release();
  }

  #reserve(bytes: number): boolean {
    if (this.#isWaiting) return false;
    this.#askedMs = this.#host.nowMs();
    const hold = (): void => {
      this.#reservedBytes = bytes;
      this.#readBefore = this.#host.bytesRead();
      this.sinceMs = this.#host.nowMs();
    };
    const granted = this.#budget.take(bytes);
    if (!granted) {
      hold();
      this.#host.onChange();
      return true;
    }
    this.#isWaiting = true;
    void granted.then(() => {
      this.#isWaiting = false;
      hold();
      if (this.#isClosed) this.#release();
      else this.#host.onChange();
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
