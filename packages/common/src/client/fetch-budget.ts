import { clearInterval, performance, setInterval } from '../async/index.ts';
import { KIB, MIB } from '../protocol/index.ts';

export interface Holder {
  /** When it last began on a new reply, on the monotonic clock. */
  readonly advancedAtMs: number;
  giveBack(): void;
}

/** One reply's memory. It is counted until the last partition that has a part in it lets go. */
export interface Loan {
  retain(): void;
  release(): void;
}

const MAX_LOOK_AHEAD_BYTES = 2 * MIB;
const MIN_FETCH_BYTES = 4 * KIB;
/** A holder that has not got through a reply in this time can be made to give its memory back. */
const STALL_MS = 1000;
const RECLAIM_INTERVAL_MS = 100;

/**
 * The bytes that all of a client's feeds may hold. Half is for fetching ahead. The rest is kept for feeds
 * that have nothing, and when even that is gone they get what the slowest hold.
 */
export class FetchBudget {
  readonly holders = new Set<Holder>();
  feedCount = 0;
  readonly #maxBytes: number;
  readonly #onRoom: () => void;
  #usedBytes = 0;
  /** Set while a feed waits for room. */
  #reclaimer: NodeJS.Timeout | undefined;

  /** `onRoom` is called when there is room again after a `demandRoom`. */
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

  /** Small enough that the replies under way, which are not counted yet, cannot overshoot by much. */
  get replyBytes(): number {
    return Math.min(MIB, Math.ceil(this.#maxBytes / 16));
  }

  /** How much the compressed batches of one reply may unpack to. */
  get unpackBytes(): number {
    return this.#usedBytes < this.#maxBytes / 2 ? 2 * this.replyBytes : this.replyBytes;
  }

  /** How much one feed asks for at a time, and how much it may hold and still ask. */
  get shareBytes(): number {
    const share = Math.floor(this.#maxBytes / 2 / Math.max(1, this.feedCount));
    return Math.max(MIN_FETCH_BYTES, Math.min(MAX_LOOK_AHEAD_BYTES, share));
  }

  /** What a feed that is behind asks for. While readers keep up, few hold anything, so it may be more than a share. */
  get backlogBytes(): number {
    const isFlowing = this.#usedBytes < this.#maxBytes / 4;
    return Math.max(this.shareBytes, isFlowing ? this.replyBytes / 8 : 0);
  }

  allowsLookAhead(heldBytes: number): boolean {
    return heldBytes < this.shareBytes && this.#usedBytes < this.#maxBytes / 2;
  }

  /** The caller holds the loan until it releases it. */
  lend(bytes: number, onRepaid?: () => void): Loan {
    let holders = 1;
    this.#usedBytes += bytes;
    return {
      retain: () => void holders++,
      release: () => {
        if (--holders > 0) return;
        this.#repay(bytes);
        onRepaid?.();
      },
    };
  }

  demandRoom(): void {
    this.#reclaimer ??= setInterval(() => this.#reclaim(), RECLAIM_INTERVAL_MS).unref();
  }

  #repay(bytes: number): void {
    this.#usedBytes -= bytes;
    if (!this.#reclaimer || !this.hasRoom) return;
    clearInterval(this.#reclaimer);
    this.#reclaimer = undefined;
    this.#onRoom();
  }

  #reclaim(): void {
    const stalledBeforeMs = performance.now() - STALL_MS;
    const stalled = [...this.holders].filter((holder) => holder.advancedAtMs < stalledBeforeMs);
    for (const holder of stalled.sort((a, b) => a.advancedAtMs - b.advancedAtMs)) {
      if (this.#usedBytes <= this.#maxBytes - 2 * this.replyBytes) return;
      holder.giveBack();
    }
  }
}
