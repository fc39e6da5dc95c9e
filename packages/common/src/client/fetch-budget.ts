import { clearInterval, performance, setInterval } from '../async/index.ts';
import { KIB, MIB } from '../protocol/index.ts';

export interface EvictableBuffer {
  /** The buffer's reader last moved on to a new reply at this time of the monotonic clock. */
  readonly advancedAtMs: number;
  giveBack(): void;
}

/** Counts one reply's memory against the budget, until every buffer with data from that reply has released it. */
export interface Reservation {
  retain(): void;
  release(): void;
}

const MAX_PREFETCH_BYTES = 2 * MIB;
const MIN_FETCH_BYTES = 4 * KIB;
/** A buffer whose reader has not finished a reply in this time counts as stalled, and may be evicted. */
const STALL_MS = 1000;
const RECLAIM_INTERVAL_MS = 100;

/**
 * Limits the bytes that all of a client's fetch buffers hold. Half of the budget is for prefetching, and the rest is
 * kept for empty buffers. When that is used up too, the buffers of the slowest readers are evicted.
 */
export class FetchMemoryBudget {
  readonly nonEmptyBuffers = new Set<EvictableBuffer>();
  bufferCount = 0;
  readonly #maxBytes: number;
  readonly #onRoom: () => void;
  #usedBytes = 0;
  /** This timer runs while a fetch waits for room. */
  #reclaimer: NodeJS.Timeout | undefined;

  /** `onRoom` is called when there is room again after a `startReclaiming`. */
  constructor(maxBytes: number, onRoom: () => void) {
    this.#maxBytes = maxBytes;
    this.#onRoom = onRoom;
  }

  get usedBytes(): number {
    return this.#usedBytes;
  }

  get hasRoom(): boolean {
    return this.#usedBytes < this.#maxBytes;
  }

  /**
   * Limits the size of a reply, so that the replies in flight, which are not counted yet, cannot overshoot the budget
   * by much.
   */
  get replyBytes(): number {
    return Math.min(MIB, Math.ceil(this.#maxBytes / 16));
  }

  /** Limits the decompressed size of one reply's batches. */
  get unpackBytes(): number {
    return this.#usedBytes < this.#maxBytes / 2 ? 2 * this.replyBytes : this.replyBytes;
  }

  /** This is one buffer's fair share. A buffer fetches this much at a time, and prefetches while it holds less. */
  get shareBytes(): number {
    const share = Math.floor(this.#maxBytes / 2 / Math.max(1, this.bufferCount));
    return Math.max(MIN_FETCH_BYTES, Math.min(MAX_PREFETCH_BYTES, share));
  }

  /**
   * This is the fetch size for a buffer that is behind. It may exceed a share while readers keep up, since few buffers
   * then hold data.
   */
  get backlogBytes(): number {
    const isFlowing = this.#usedBytes < this.#maxBytes / 4;
    return Math.max(this.shareBytes, isFlowing ? this.replyBytes / 8 : 0);
  }

  allowsPrefetch(heldBytes: number): boolean {
    return heldBytes < this.shareBytes && this.#usedBytes < this.#maxBytes / 2;
  }

  /** Counts `bytes` against the budget. The caller holds one reference to the reservation, and must release it. */
  reserve(bytes: number, onReleased?: () => void): Reservation {
    let references = 1;
    this.#usedBytes += bytes;
    return {
      retain: () => void references++,
      release: () => {
        if (--references > 0) return;
        this.#free(bytes);
        onReleased?.();
      },
    };
  }

  startReclaiming(): void {
    this.#reclaimer ??= setInterval(() => this.#reclaim(), RECLAIM_INTERVAL_MS).unref();
  }

  #free(bytes: number): void {
    this.#usedBytes -= bytes;
    if (!this.#reclaimer || !this.hasRoom) return;
    clearInterval(this.#reclaimer);
    this.#reclaimer = undefined;
    this.#onRoom();
  }

  #reclaim(): void {
    const stalledBeforeMs = performance.now() - STALL_MS;
    const stalled = [...this.nonEmptyBuffers].filter((buffer) => buffer.advancedAtMs < stalledBeforeMs);
    for (const buffer of stalled.sort((a, b) => a.advancedAtMs - b.advancedAtMs)) {
      if (this.#usedBytes <= this.#maxBytes - 2 * this.replyBytes) return;
      buffer.giveBack();
    }
  }
}
