import { backoffMs } from '@metaq/common/protocol';
import type { DeliverySettings, RetryOptions } from '../delivery-options.ts';

export interface FailedAttempt {
  attempt: number;
  /** How many messages the call had. */
  count: number;
  /** Whether the error shows that no further attempt can succeed. */
  isFinal: boolean;
}

export function nextStepAfter(
  { attempt, count, isFinal }: FailedAttempt,
  { retry, deadLetter }: Pick<DeliverySettings, 'retry' | 'deadLetter'>,
): 'retry' | 'split' | 'dead-letter' {
  const isExhausted = isFinal || attempt >= retry.attempts;
  // Most failures are temporary, so a batch is retried whole once before it is split to find the bad message.
  if (count > 1) return isExhausted || attempt > 1 ? 'split' : 'retry';
  return isExhausted && deadLetter !== undefined ? 'dead-letter' : 'retry';
}

export function delayAfter(attempt: number, retry: Required<RetryOptions>): number {
  // The exponent is capped because a backoff of 0 times an infinite power would be NaN.
  return Math.round(backoffMs(Math.min(attempt, 32), retry.backoffMs, retry.maxBackoffMs));
}
