import { types } from 'node:util';
import { wallClockMs } from '@metaq/common/async';
import { toNumber, toText, wrongOption } from '@metaq/common/client';
import { MetaqError, parseTime, timeInNumber } from '@metaq/common/protocol';
import { MAX_DELAY_MS } from '@metaq/common/records';
import type { DelayedSendOptions } from './message.ts';

const ZONED_TIME = /T[\d:.]+(Z|[+-]\d\d:\d\d)$/;
/** This time is in 2001. A smaller number probably means seconds, or a date such as 20300517. */
const FIRST_LIKELY_MS = 1e12;

export function isDelayed({ delayMs, deliverAt }: DelayedSendOptions): boolean {
  return delayMs !== undefined || deliverAt !== undefined;
}

/** Returns when a delayed message is due, in epoch milliseconds. A time in the past is due at once. */
export function dueTimeOf({ delayMs, deliverAt }: DelayedSendOptions): number {
  const nowMs = wallClockMs();
  if (delayMs !== undefined && deliverAt !== undefined)
    throw new MetaqError('INVALID_OPTION', 'A message takes delayMs or deliverAt, not both.');
  const atMs = deliverAt === undefined ? nowMs + readDelayMs(delayMs) : readTimeMs(deliverAt);
  const dueMs = Math.max(0, Math.ceil(atMs));
  if (dueMs - nowMs <= MAX_DELAY_MS) return dueMs;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `The message is delayed by ${dueMs - nowMs} ms, and the limit is ${MAX_DELAY_MS}, which is 366 days.`,
  );
}

function readDelayMs(given: unknown): number {
  const delayMs = toNumber(given);
  if (typeof delayMs === 'number' && !Number.isNaN(delayMs)) return delayMs;
  throw wrongOption('send', 'delayMs', 'a number', given);
}

function readTimeMs(given: unknown): number {
  // The objects of date libraries give their time as text, through `toJSON`.
  const time = types.isDate(given)
    ? given.getTime()
    : toNumber(typeof given === 'object' ? toText(given) : given);
  const atMs = typeof time === 'string' ? parseZonedTime(time)?.getTime() : time;
  if (typeof atMs !== 'number' || Number.isNaN(atMs))
    throw wrongOption(
      'send',
      'deliverAt',
      'a valid Date, epoch milliseconds, or a time with its zone',
      given,
    );
  const meant = atMs < FIRST_LIKELY_MS ? timeInNumber(atMs) : undefined;
  if (meant === undefined) return atMs;
  throw new MetaqError(
    'INVALID_OPTION',
    `The option deliverAt counts milliseconds, so ${atMs} is long past. If you mean ${meant}, pass that as a Date.`,
  );
}

/** Returns undefined for a time without a zone, which would mean a different moment on each machine. */
export function parseZonedTime(text: string): Date | undefined {
  return ZONED_TIME.test(text) ? parseTime(text) : undefined;
}
