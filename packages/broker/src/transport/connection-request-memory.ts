import { type FrameMemory, KIB } from '@metaq/common/protocol';
import { transferAllowanceMs } from './byte-budget.ts';
import type { SharedMemoryBudgets } from './shared-memory-budgets.ts';

/** A frame this small never waits for memory, so that many producers cannot hold up a fetch. */
export const SMALL_FRAME_BYTES = 16 * KIB;

/** A client whose frame waited for memory has had time to buffer it. After this pause, its bytes must come at this rate. */
const PAUSE_MS = 100;
const MIN_BYTES_PER_MS = 128;

/** Lends one connection the memory for its requests, out of the budget that all connections share. */
export class ConnectionRequestMemory implements FrameMemory {
  readonly #shared: SharedMemoryBudgets;
  readonly #bytesRead: () => number;
  readonly #onChange: () => void;
  /** The memory of the large frame that is now arriving, when it was granted, and how much the socket had read by then. */
  #grant: { bytes: number; atMs: number; bytesRead: number } | undefined;
  #askedMs = 0;
  #isWaiting = false;
  #isOverdrawn = false;
  #isClosed = false;

  /** `onChange` is called when the connection may have to stop or resume reading. */
  constructor(shared: SharedMemoryBudgets, bytesRead: () => number, onChange: () => void) {
    this.#shared = shared;
    this.#bytesRead = bytesRead;
    this.#onChange = onChange;
  }

  /** This is true while a large frame that has its memory is arriving. */
  get isReceiving(): boolean {
    return this.#grant !== undefined;
  }

  /** This is true from when `charge` takes the shared budget past its limit until the budget has room again. */
  get isOverdrawn(): boolean {
    return this.#isOverdrawn;
  }

  /**
   * A frame is stalled if other connections wait for its memory, and it either got that memory before `limitMs`, or
   * asked for it before then and arrives too slowly. So a queue of slow frames delays others once, not once for each.
   */
  isStalled(limitMs: number): boolean {
    if (!this.#grant || this.#askedMs >= limitMs) return false;
    const { bytes, atMs, bytesRead } = this.#grant;
    if (!this.#shared.requests.isAwaited(bytes)) return false;
    const dueBytes = (this.#shared.nowMs() - atMs - PAUSE_MS) * MIN_BYTES_PER_MS;
    return atMs + transferAllowanceMs(bytes) < limitMs || this.#bytesRead() - bytesRead < dueBytes;
  }

  take(bytes: number): Buffer | undefined {
    if (bytes > SMALL_FRAME_BYTES && !this.#grant && !this.#reserve(bytes)) return undefined;
    return this.#shared.pool.take(bytes);
  }

  give(buffer: Buffer): void {
    this.#shared.pool.give(buffer);
    this.#release();
    this.#onChange();
  }

  /** Counts the batches of a produce request against the budget, until `refund` is called with the same size. */
  charge(bytes: number): void {
    const { requests } = this.#shared;
    requests.charge(bytes);
    // A large frame has already waited for its memory. After a small one, the connection waits instead.
    if (this.#grant || !requests.isOverdrawn || this.#isOverdrawn) return;
    this.#isOverdrawn = true;
    this.#onChange();
    void requests.take(0)?.then(() => {
      this.#isOverdrawn = false;
      this.#onChange();
    });
  }

  refund(bytes: number): void {
    this.#shared.requests.give(bytes);
  }

  /** The buffer of a frame that was still arriving is left to the garbage collector. */
  close(): void {
    this.#isClosed = true;
    this.#release();
  }

  #reserve(bytes: number): boolean {
    if (this.#isWaiting) return false;
    this.#askedMs = this.#shared.nowMs();
    const onGranted = (): void => {
      this.#isWaiting = false;
      this.#grant = { bytes, atMs: this.#shared.nowMs(), bytesRead: this.#bytesRead() };
      if (this.#isClosed) this.#release();
      else this.#onChange();
    };
    const waiting = this.#shared.requests.take(bytes);
    this.#isWaiting = true;
    if (waiting) void waiting.then(onGranted);
    else onGranted();
    return !waiting;
  }

  #release(): void {
    if (this.#grant) this.#shared.requests.give(this.#grant.bytes);
    this.#grant = undefined;
  }
}
