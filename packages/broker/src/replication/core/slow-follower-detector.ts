import { TICK_MS } from './replica-set-state.ts';

/** A wait for a follower that is shorter than this never counts as late, however fast the other replicas are. */
const MIN_LATE_MS = 200;
/** A longer wait is late when it is this many times the usual wait for the other replicas. */
const LATE_FACTOR = 5;
/** A slow follower's probation runs out only if it is late for less than one part of the time in this many. */
const RELAPSE_FACTOR = 10;
const MAX_PROBATION_SESSIONS = 32;
const AVERAGED_MS = 1000;

/** Adds one tick's sample to the moving average of how long a replica's oldest unsynced batch has waited. */
export function averageWaitMs(averageMs: number, waitMs: number): number {
  return averageMs + ((waitMs - averageMs) * TICK_MS) / AVERAGED_MS;
}

/**
 * Decides whether one follower is slow: it answers too often to be dropped as silent, but keeps the leader waiting most
 * of the time. A slow follower has to answer promptly for a probation period, which doubles with each relapse.
 */
export class SlowFollowerDetector {
  readonly #sessionTimeoutMs: number;
  /** The time that the leader has spent in late waits for this follower, minus all other time. It is never negative. */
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

  /** Whether the follower has made up for all its late waits. A follower can be neither slow nor prompt yet. */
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
      // A longer silence drops the follower from the in-sync set anyway, and a single one does not make it slow.
      this.#lateMs = Math.max(0, this.#lateMs + (isLate ? lateMs : -TICK_MS));
      if (this.#lateMs > this.#sessionTimeoutMs) this.#beginProbation();
    }
  }

  /**
   * Is called when the follower lags enough to be dropped. It then needs time to count as prompt, however short its
   * waits.
   */
  onFellBehind(): void {
    if (!this.isSlow) this.#lateMs = Math.max(this.#lateMs, this.#sessionTimeoutMs / 2);
  }

  /** Is called when the follower has restarted. Its downtime does not count as lateness, but a probation continues. */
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
