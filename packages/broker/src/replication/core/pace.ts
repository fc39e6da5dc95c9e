import { TICK_MS } from './set-state.ts';

/** No shorter wait for a follower counts as late, however fast the other replicas are. */
const MIN_LATE_MS = 200;
/** A longer wait is late when it is this many times the usual wait for the other replicas. */
const LATE_FACTOR = 5;
/** A slow follower works off its probation only if it is late for less than one part in this many. */
const RELAPSE_FACTOR = 10;
const MAX_PROBATION_SESSIONS = 32;
const AVERAGED_MS = 1000;

/** A moving average of how long a replica's oldest unsynced batch has waited, sampled at each tick. */
export function averageWaitMs(averageMs: number, waitMs: number): number {
  return averageMs + ((waitMs - averageMs) * TICK_MS) / AVERAGED_MS;
}

/**
 * Decides whether a follower is slow: it answers too often to be dropped as silent, but keeps the leader waiting for
 * most of the time. A slow follower stays so until it has been prompt for a probation, which doubles each time.
 */
export class Pace {
  readonly #sessionTimeoutMs: number;
  /** The time spent in late waits, less the time spent otherwise. */
  #lateMs = 0;
  #wasLate = false;
  #probationMs = 0;
  #probationLeftMs = 0;

  constructor(sessionTimeoutMs: number) {
    this.#sessionTimeoutMs = sessionTimeoutMs;
  }

  get isSlow(): boolean {
    return this.#probationLeftMs > 0;
  }

  /** Whether it has made up for all its late waits. Until then it is too early to say that it is not slow. */
  get isPrompt(): boolean {
    return !this.isSlow && this.#lateMs === 0;
  }

  /** `waitMs` is the leader's present wait for this follower, and `usualWaitMs` its average wait for the others. */
  tick(waitMs: number, usualWaitMs: number): void {
    const limitMs = Math.max(MIN_LATE_MS, LATE_FACTOR * usualWaitMs);
    const isLate = waitMs > limitMs;
    // The start of a wait was counted as prompt until the wait turned out to be late.
    const lateMs = TICK_MS + (this.#wasLate ? 0 : 2 * MIN_LATE_MS);
    this.#wasLate = isLate;

    if (this.isSlow) {
      const changeMs = isLate ? RELAPSE_FACTOR * lateMs : -TICK_MS;
      this.#probationLeftMs = Math.min(this.#probationMs, this.#probationLeftMs + changeMs);
    } else if (waitMs <= this.#sessionTimeoutMs / 2) {
      // A longer silence drops the follower anyway, and one alone does not make it slow.
      this.#lateMs = Math.max(0, this.#lateMs + (isLate ? lateMs : -TICK_MS));
      if (this.#lateMs > this.#sessionTimeoutMs) this.#beginProbation();
    }
  }

  /** It is far enough behind to be dropped. However short its single waits were, it is not prompt again at once. */
  onFellBehind(): void {
    if (!this.isSlow) this.#lateMs = Math.max(this.#lateMs, this.#sessionTimeoutMs / 2);
  }

  /** It has started again, and the time that it was away says nothing of its speed. A probation goes on. */
  onRestart(): void {
    this.#lateMs = 0;
  }

  #beginProbation(): void {
    this.#lateMs = 0;
    this.#probationMs = Math.min(
      MAX_PROBATION_SESSIONS * this.#sessionTimeoutMs,
      Math.max(this.#sessionTimeoutMs, 2 * this.#probationMs),
    );
    this.#probationLeftMs = this.#probationMs;
  }
}
