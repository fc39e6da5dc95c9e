import { types } from 'node:util';
import { wallClockMs } from '@metaq/common/async';
import {
  isAbortSignal,
  isEmpty,
  oneOf,
  toFlag,
  toNumber,
  toText,
  unknownOption,
  wrongOption,
} from '@metaq/common/client';
import {
  describeKind,
  isBytes,
  isPlainObject,
  MetaqError,
  parseTime,
  quote,
  timeInNumber,
} from '@metaq/common/protocol';
import { ENCODINGS, type Header, isDataObject, MAX_DELAY_MS } from '@metaq/common/records';
import type { DelayedSendOptions, DeleteOptions, MessageFields, SendOptions, TextLike } from './message.ts';

export type SendCall = 'send' | 'sendBatch';

/** A message's validated options. The two delay options are validated later, by `dueTimeOf`. */
export type SendSettings = MessageFields & Pick<DelayedSendOptions, 'delayMs' | 'deliverAt'>;

export const SEND_OPTIONS = [
  'key',
  'tag',
  'headers',
  'id',
  'createdAt',
  'encoding',
  'isTombstone',
  'partition',
  'signal',
  'delayMs',
  'deliverAt',
];
const AN_ENCODING = oneOf(...ENCODINGS);
const ZONED_TIME = /T[\d:.]+(Z|[+-]\d\d:\d\d)$/;
/** This time is in 2001. A smaller number probably means seconds, or a date such as 20300517. */
const FIRST_LIKELY_MS = 1e12;

/**
 * Drops empty options and converts keys, tags, ids and headers to text or bytes. Their sizes are checked when the
 * record is written. This runs for every message, so options that need no change are returned without a copy.
 */
export function readSendOptions(call: SendCall, options: unknown): SendSettings {
  return isPlainObject(options) && needsNoChange(call, options) ? options : convert(call, options);
}

function needsNoChange(call: SendCall, options: Record<string, unknown>): boolean {
  for (const name in options) {
    const given = options[name];
    switch (name) {
      case 'value':
        if (call === 'send') return false;
        break;
      case 'key':
        if (given !== undefined && !isStoredAsIs(given)) return false;
        break;
      case 'tag':
      case 'id':
      case 'partition':
        if (given !== undefined && (given === '' || !isStoredAsIs(given))) return false;
        break;
      case 'headers':
        if (given !== undefined && !isAllText(given)) return false;
        break;
      case 'createdAt':
        if (given !== undefined && !Number.isInteger(given)) return false;
        break;
      case 'delayMs':
      case 'deliverAt':
        if (given === null || given === '') return false;
        break;
      case 'signal':
        if (given !== undefined && !isAbortSignal(given)) return false;
        break;
      default:
        return false;
    }
  }
  return true;
}

/** Half a surrogate pair is stored as U+FFFD. Such text is converted first, so that keys hash and ids read as stored. */
function isStoredAsIs(text: unknown): boolean {
  return typeof text === 'string' && text.isWellFormed();
}

function isAllText(headers: unknown): boolean {
  if (!isPlainObject(headers)) return false;
  for (const name in headers) if (typeof headers[name] !== 'string') return false;
  return true;
}

function convert(call: SendCall, options: unknown): SendSettings {
  if (!isDataObject(options)) {
    const subject = call === 'send' ? 'The options of send' : 'Each message of sendBatch';
    throw new MetaqError('INVALID_OPTION', `${subject} must be an object, not ${describeKind(options)}.`);
  }
  const known = call === 'send' ? SEND_OPTIONS : ['value', ...SEND_OPTIONS];
  const settings: Record<string, unknown> = {};
  for (const [name, given] of Object.entries(options)) {
    if (!known.includes(name)) throw unknownOption(call, name, known);
    // The empty string is a key like any other, whose messages keep their order.
    if (name === 'value' || (name === 'key' && given === '')) settings[name] = given;
    else if (!isEmpty(given)) settings[name] = readOption(call, name, given);
  }
  return settings;
}

function readOption(call: SendCall, name: string, given: unknown): unknown {
  switch (name) {
    case 'key':
      return readTextOrBytes('The key', given);
    case 'tag':
    case 'id':
      return readText(`The ${name}`, given);
    case 'headers':
      return Array.isArray(given) ? Array.from(given, readHeaderPair) : readHeaders(given);
    case 'createdAt':
      return Math.floor(readTimeMs(name, given));
    case 'encoding':
      if (AN_ENCODING.accepts(given)) return given;
      throw wrongOption(call, name, AN_ENCODING.expected, given);
    case 'isTombstone':
      if (typeof toFlag(given) === 'boolean') return toFlag(given);
      throw wrongOption(call, name, 'true or false', given);
    case 'partition':
      if (typeof given === 'string') return given;
      throw wrongOption(call, name, "a partition's name, such as '0-1'", given);
    case 'signal':
      if (isAbortSignal(given)) return given;
      throw wrongOption(call, name, 'an AbortSignal', given);
    default:
      return given;
  }
}

function readHeaderPair(pair: unknown): Header {
  if (!Array.isArray(pair) || pair.length !== 2 || typeof pair[0] !== 'string')
    throw new MetaqError(
      'INVALID_OPTION',
      'Each header in a list must be [name, value], with a string as its name.',
    );
  const [name, given] = pair;
  return [name, given === null ? null : readHeaderValue(name, given)];
}

function readHeaderValue(name: string, given: unknown): string | Uint8Array {
  return isBytes(given) || typeof given === 'string'
    ? given
    : readText(`The header ${quote(name.slice(0, 100))}`, given);
}

function readHeaders(headers: unknown): Record<string, string | Uint8Array> {
  if (!isDataObject(headers)) {
    const remedy =
      Symbol.iterator in Object(headers) && typeof headers === 'object'
        ? ' Pass Object.fromEntries(headers).'
        : '';
    throw new MetaqError(
      'INVALID_OPTION',
      `The headers must be an object, not ${describeKind(headers)}.${remedy}`,
    );
  }
  const present = Object.entries(headers).filter(([, given]) => given !== undefined && given !== null);
  return Object.fromEntries(present.map(([name, given]) => [name, readHeaderValue(name, given)]));
}

function readTextOrBytes(subject: string, given: unknown): string | Uint8Array {
  return isBytes(given) ? given : readText(subject, given);
}

function readText(subject: string, given: unknown): string {
  const text = toText(given);
  if (typeof text === 'string') return text.toWellFormed();
  if (typeof given === 'number')
    throw new MetaqError('INVALID_OPTION', `${subject} must be a string or a finite number, not ${given}.`);
  const remedy = ArrayBuffer.isView(given)
    ? "Bytes that are not UTF-8 need toString('hex')"
    : 'Pass JSON.stringify of it';
  throw new MetaqError(
    'INVALID_OPTION',
    `${subject} must be a string or a number, not ${describeKind(given)}. ${remedy}.`,
  );
}

/** Returns the options of `send` that make a tombstone for `key`. */
export function tombstoneOptions(key: TextLike, options: DeleteOptions | undefined): SendOptions {
  if (key !== undefined && key !== null) return { ...options, key, isTombstone: true };
  throw new MetaqError('INVALID_OPTION', `delete takes a topic and a key, and the key is ${key}.`, {
    outcome: 'not-written',
  });
}

export function isDelayed({ delayMs, deliverAt }: DelayedSendOptions): boolean {
  return delayMs !== undefined || deliverAt !== undefined;
}

/** Returns when a delayed message is due, in epoch milliseconds. A time in the past is due at once. */
export function dueTimeOf({ delayMs, deliverAt }: DelayedSendOptions): number {
  const nowMs = wallClockMs();
  if (delayMs !== undefined && deliverAt !== undefined)
    throw new MetaqError('INVALID_OPTION', 'A message takes delayMs or deliverAt, not both.');
  const atMs = deliverAt === undefined ? nowMs + readDelayMs(delayMs) : readDeliverAt(deliverAt);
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

function readTimeMs(name: string, given: unknown): number {
  // The objects of date libraries give their time as text, through `toJSON`.
  const time = types.isDate(given)
    ? given.getTime()
    : toNumber(typeof given === 'object' ? toText(given) : given);
  const atMs = typeof time === 'string' ? parseZonedTime(time)?.getTime() : time;
  if (typeof atMs !== 'number' || Number.isNaN(atMs))
    throw wrongOption('send', name, 'a valid Date, epoch milliseconds, or a time with its zone', given);
  return atMs;
}

function readDeliverAt(given: unknown): number {
  const atMs = readTimeMs('deliverAt', given);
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
