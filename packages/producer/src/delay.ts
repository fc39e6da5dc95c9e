import { wrongOption } from '@metaq/common/client';
import { MAX_DELAY_MS, MetaqError } from '@metaq/common/protocol';
import { wallClockMs } from '@metaq/common/timers';
import type { DelayedSendOptions, SendResult, StagedResult } from './message.ts';
import type { Waiter } from './settling/waiter.ts';

export function isDelayed({ delayMs, deliverAt }: DelayedSendOptions): boolean {
  return delayMs !== undefined || deliverAt !== undefined;
}

/** In epoch milliseconds. A time in the past is due at once. */
export function dueTimeOf({ delayMs, deliverAt }: DelayedSendOptions): number {
  const nowMs = wallClockMs();
  if (delayMs !== undefined && deliverAt !== undefined)
    throw new MetaqError('INVALID_OPTION', 'A message takes delayMs or deliverAt, not both.');
  if (delayMs !== undefined && !(typeof delayMs === 'number' && delayMs >= 0))
    throw wrongOption('send', 'delayMs', 'a number that is not negative', delayMs);
  const atMs = deliverAt instanceof Date ? deliverAt.getTime() : deliverAt;
  if (atMs !== undefined && (typeof atMs !== 'number' || Number.isNaN(atMs)))
    throw wrongOption('send', 'deliverAt', 'a valid Date or epoch milliseconds', deliverAt);

  const dueMs = Math.max(0, Math.ceil(atMs ?? nowMs + (delayMs as number)));
  if (dueMs - nowMs <= MAX_DELAY_MS) return dueMs;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `The message is delayed by ${dueMs - nowMs} ms, and the limit is ${MAX_DELAY_MS}, which is 366 days.`,
  );
}

/** A delayed message gets its offset only when it is due. The one in the broker's answer is of no partition. */
export function withoutOffset(waiter: Waiter): Waiter {
  return {
    signal: waiter.signal,
    settle(outcome) {
      if (outcome instanceof MetaqError) return waiter.settle(outcome);
      const result: StagedResult = { id: outcome.id, partition: outcome.partition };
      waiter.settle(result as SendResult);
    },
  };
}
