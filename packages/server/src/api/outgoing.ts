import type { MetaqError } from '@metaq/common/protocol';
import type { DelayedMessage } from '@metaq/producer';
import { messageOfJson } from '@metaq/producer/message-json';
import { doc, type Fields, optionsOf, orNull, recordOf, TEXT } from '../http/schema.ts';
import { PARTITION } from './fields.ts';

const FIELDS: Fields<Omit<DelayedMessage, 'signal'> & { valueBase64: string; valuePacked: string }> = {
  value: doc('Any JSON. An integer past 2^53 is stored as a bigint.', {}),
  valueBase64: doc('In place of value, for bytes.', TEXT),
  valuePacked: doc('The exact value, as it was received. A value beside it must be its likeness.', TEXT),
  key: doc('Messages with one key go to one partition, in order.', orNull(TEXT)),
  tag: orNull(TEXT),
  headers: orNull(recordOf(TEXT)),
  id: doc('Lets consumers recognise a resend. The broker does not compare ids.', orNull(TEXT)),
  partition: orNull(PARTITION),
  delayMs: { type: ['number', 'null'], minimum: 0 },
  deliverAt: doc('Epoch milliseconds, or an ISO 8601 time with its zone.', {
    type: ['number', 'string', 'null'],
  }),
};

export const OUTGOING = optionsOf(FIELDS);

export function readOutgoing(entry: unknown): DelayedMessage | MetaqError {
  try {
    return messageOfJson(entry);
  } catch (error) {
    return error as MetaqError;
  }
}
