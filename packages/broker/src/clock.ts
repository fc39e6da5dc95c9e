import { uptime } from 'node:os';
import type { Logger } from '@metaq/common/protocol';

/** Gives the time for timestamps, retention and delays. Durations within one process use `performance.now()` instead. */
export interface Clock {
  /** Returns whole milliseconds since the Unix epoch. */
  nowMs(): number;
  /** Is false until the time has been steady for a minute, since the broker may have started during a clock jump. */
  readonly isConfirmed: boolean;
}

export interface TimeSources {
  wallMs(): number;
  /** The monotonic clock never jumps, and stands still while the machine sleeps. */
  monotonicMs(): number;
  /** The uptime never jumps, and includes sleep. It may be as coarse as a second. */
  uptimeMs(): number;
}

/** A step of the wall clock is followed once it has lasted this long. */
export const CONFIRMATION_MS = 60_000;
/** A step of the wall clock that is smaller than this is followed at once. */
const MIN_STEP_MS = 250;
/** Two different clocks agree if they are this close. */
const AGREEMENT_MS = 5000;
/** The clocks of two replicas may differ by this much, and their timestamps are still taken as they are. */
const MAX_SKEW_MS = 60_000;

/** Returns whether a timestamp is so far past `nowMs` that the clock which gave it must have been wrong. */
export function isFarAhead(timeMs: number, nowMs: number): boolean {
  return timeMs > nowMs + MAX_SKEW_MS;
}

const SYSTEM: TimeSources = {
  wallMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  uptimeMs: () => 1000 * uptime(),
};

/**
 * Follows the wall clock but ignores its brief jumps. It owns the offset of the wall clock from the monotonic clock,
 * and adopts a new offset only once that has lasted a minute. It must be read every few seconds, which the retention
 * schedule does.
 */
export class SteadyClock implements Clock {
  isConfirmed = false;
  readonly #logger: Logger;
  readonly #sources: TimeSources;
  readonly #startedMs: number;
  #offsetMs: number;
  /**
   * While a step of the wall clock is being ignored, this holds the new offset and the time when the step was first
   * seen.
   */
  #step: { offsetMs: number; sinceMs: number } | undefined;
  /** This is the offset of ZooKeeper's clock from the monotonic clock, measured when the broker started. */
  #registryOffsetMs = Number.NaN;
  #sleptMs: number;

  constructor(logger: Logger, sources = SYSTEM) {
    this.#logger = logger;
    this.#sources = sources;
    this.#startedMs = sources.monotonicMs();
    this.#offsetMs = sources.wallMs() - this.#startedMs;
    this.#sleptMs = sources.uptimeMs() - this.#startedMs;
  }

  nowMs(): number {
    const wallMs = this.#sources.wallMs();
    const monotonicMs = this.#sources.monotonicMs();
    const offsetMs = wallMs - monotonicMs;
    if (Math.abs(offsetMs - this.#offsetMs) > MIN_STEP_MS && !this.#believesStep(offsetMs, monotonicMs))
      return Math.floor(monotonicMs + this.#offsetMs);
    this.#offsetMs = offsetMs;
    this.#step = undefined;
    this.isConfirmed ||= monotonicMs - this.#startedMs >= CONFIRMATION_MS;
    return wallMs;
  }

  /**
   * Is called at start-up, when the wall clock may be in the middle of a jump. The broker takes the earlier of its own
   * time and ZooKeeper's, so that nothing expires or is released too soon, unless that time lies before its latest
   * stored timestamp. If it takes ZooKeeper's time, the wall clock counts as a step that has just begun.
   */
  compareWithRegistry(registryMs: number, latestStoredMs: number | undefined): void {
    const ownMs = this.nowMs();
    this.#registryOffsetMs = registryMs - this.#sources.monotonicMs();
    if (latestStoredMs === undefined || agree(ownMs, registryMs)) return;
    const earliestMs = Math.min(...[ownMs, registryMs].filter((ms) => ms > latestStoredMs - AGREEMENT_MS));
    if (earliestMs !== registryMs) return;
    this.#offsetMs = this.#registryOffsetMs;
    this.#logger.warn(
      { aheadMs: ownMs - registryMs },
      "The system clock differs from ZooKeeper's. The broker goes by ZooKeeper's for its first minute",
    );
  }

  #believesStep(offsetMs: number, monotonicMs: number): boolean {
    const stepMs = Math.round(offsetMs - this.#offsetMs);
    if (this.#step && Math.abs(offsetMs - this.#step.offsetMs) <= MIN_STEP_MS) {
      this.#step.offsetMs = offsetMs;
      if (monotonicMs - this.#step.sinceMs < CONFIRMATION_MS) return false;
      this.#logger.warn(
        { stepMs },
        'A step of the system clock has lasted a minute, and the broker follows it',
      );
      return true;
    }
    const sleptBeforeMs = this.#sleptMs;
    this.#sleptMs = this.#sources.uptimeMs() - monotonicMs;
    if (stepMs > AGREEMENT_MS && agree(stepMs, this.#sleptMs - sleptBeforeMs)) return true;
    if (!this.isConfirmed && Math.abs(stepMs) > AGREEMENT_MS && agree(offsetMs, this.#registryOffsetMs))
      return true;
    this.#step = { offsetMs, sinceMs: monotonicMs };
    if (Math.abs(stepMs) > AGREEMENT_MS)
      this.#logger.warn(
        { stepMs },
        'The system clock has jumped. The broker ignores that unless it lasts a minute',
      );
    return false;
  }
}

function agree(aMs: number, bMs: number): boolean {
  return Math.abs(aMs - bMs) <= AGREEMENT_MS;
}
