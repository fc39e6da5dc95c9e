import {
  describeKind,
  fromBase64,
  isPlainObject,
  MetaqError,
  parseStartingPoint,
  quote,
} from '@metaq/common/protocol';
import type { DelayedMessage } from '@metaq/producer';
import { type Fields, optionsOf, orNull, recordOf, TEXT, told } from '../http/schema.ts';
import { PARTITION } from './fields.ts';

const FIELDS: Fields<Omit<DelayedMessage, 'signal'> & { valueBase64: string }> = {
  value: told('Any JSON. An integer past 2^53 is stored as a bigint.', {}),
  valueBase64: told('In place of value, for bytes.', TEXT),
  key: told('Messages with one key go to one partition, in order.', orNull(TEXT)),
  tag: orNull(TEXT),
  headers: orNull(recordOf(TEXT)),
  id: told('Lets consumers recognise a resend. The broker does not compare ids.', orNull(TEXT)),
  partition: orNull(PARTITION),
  delayMs: { type: ['number', 'null'], minimum: 0 },
  deliverAt: told('Epoch milliseconds, or an ISO 8601 time with its zone.', {
    type: ['number', 'string', 'null'],
  }),
};

export const OUTGOING = optionsOf(FIELDS);

const ZONED_TIME = /T[\d:.]+(Z|[+-]\d\d:\d\d)$/;

/** Turns one entry of a body into what a producer takes, in place. The producer checks types and sizes. */
export function readOutgoing(entry: unknown): DelayedMessage | MetaqError {
  if (!isPlainObject(entry))
    return refusal(`A message must be an object with a "value", not ${describeKind(entry)}.`);
  for (const name in entry) {
    if (!Object.hasOwn(FIELDS, name))
      return refusal(`A message has no field ${quote(name.slice(0, 200))}. Put your data in "value".`);
    // Many languages write an absent field so.
    if (entry[name] === null && name !== 'value') entry[name] = undefined;
  }
  if (typeof entry.deliverAt === 'string') {
    entry.deliverAt = ZONED_TIME.test(entry.deliverAt) && parseStartingPoint(entry.deliverAt);
    if (!entry.deliverAt)
      return refusal('"deliverAt" must be epoch milliseconds, or a time such as 2030-05-17T09:30Z.');
  }
  if (!('valueBase64' in entry)) return 'value' in entry ? (entry as unknown as DelayedMessage) : noValue();

  const { value, valueBase64, ...options } = entry;
  if (valueBase64 === undefined) return readOutgoing(value === undefined ? options : { ...options, value });
  if (value != null) return noValue();
  const bytes = fromBase64(valueBase64);
  return bytes ? { ...options, value: bytes } : refusal('"valueBase64" is not base64.');
}

function noValue(): MetaqError {
  return refusal('A message must have either "value" or "valueBase64".');
}

function refusal(text: string): MetaqError {
  return new MetaqError('INVALID_VALUE', text, { outcome: 'not-written' });
}
