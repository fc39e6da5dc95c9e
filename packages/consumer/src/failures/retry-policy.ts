import { backoffMs } from '@metaq/common/protocol';
import type { DeliverySettings, RetryOptions } from '../delivery-options.ts';

/** With this many dead letters and no success between them, the fault is not likely to be in the messages. */
export const MAX_DEAD_LETTERS_IN_A_ROW = 5;

/** How things stood when a message first failed. */
export interface Onset {
  startedAtMs: number;
  successes: number;
}

/** Keeps an outage of something that the handler needs from emptying a topic into its dead letters. */
export class Brake {
  #inARow = 0;
  #successes = 0;
  #lastSuccessStartedAtMs = 0;

  noteSuccess(startedAtMs: number): void {
    this.#inARow = 0;
    this.#successes++;
    this.#lastSuccessStartedAtMs = startedAtMs;
  }

  onsetOf(startedAtMs: number): Onset {
    return { startedAtMs, successes: this.#successes };
  }

  /** Whether a message that has run out of attempts may be a dead letter. If so, it is counted as one. */
  admits({ startedAtMs, successes }: Onset): boolean {
    // Under concurrency, scattered bad messages run out together. Each has seen a later call succeed, though.
    if (this.#successes > successes && this.#lastSuccessStartedAtMs > startedAtMs) return true;
    if (this.#inARow === MAX_DEAD_LETTERS_IN_A_ROW) return false;
    this.#inARow++;
    return true;
  }
}

export interface Failure {
  attempt: number;
  /** How many messages the call had. */
  count: number;
  /** No other attempt can go better. */
  isFinal: boolean;
}

export type Verdict = 'retry' | 'split' | 'dead-letter';

export function judge(
  { attempt, count, isFinal }: Failure,
  { retry, deadLetter }: Pick<DeliverySettings, 'retry' | 'deadLetter'>,
): Verdict {
  const isSpent = isFinal || attempt >= retry.attempts;
  // Most failures pass, so a batch comes again whole once before its culprit is looked for.
  if (count > 1) return isSpent || attempt > 1 ? 'split' : 'retry';
  return isSpent && deadLetter !== undefined ? 'dead-letter' : 'retry';
}

export function delayAfter(attempt: number, retry: Required<RetryOptions>): number {
  // No wait is longer than 2^31 ms, and 0 times an endless power would be no number.
  return Math.round(backoffMs(Math.min(attempt, 32), retry.backoffMs, retry.maxBackoffMs));
}
