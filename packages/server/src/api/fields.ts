/** Defines the schemas, access checks and parsers that several routes share. */

import type { PlainMessage } from '@metaq/admin';
import type { Clock } from '@metaq/broker';
import {
  MAX_FILTER_TAGS,
  MetaqError,
  type ParsedStartingPoint,
  POINT_FORMS,
  parsePoint,
  parseStartingPoint,
  quote,
  timeHint,
} from '@metaq/common/protocol';
import { ENCODINGS } from '@metaq/common/records';
import type { PlainHeader } from '@metaq/consumer/message-json';
import type { Access } from '../http/access.ts';
import {
  COUNT,
  doc,
  enumOf,
  type Fields,
  FLAG,
  listOf,
  objectOf,
  optionsOf,
  orNull,
  recordOf,
  type Schema,
  TEXT,
} from '../http/schema.ts';

export type TopicParams = { topic: string };
export type GroupParams = { group: string };

export const TOPIC_PARAMS = objectOf<TopicParams>({ topic: TEXT });
export const GROUP_PARAMS = objectOf<GroupParams>({ group: TEXT });

export const FOR_READERS: Access = (principal, { topic }) => principal.checkSubscribe(topic);
export const FOR_MEMBERS: Access = (principal, { group }) => principal.checkGroup(group);

export const TAGS = doc(
  'Only messages with one of these tags.',
  listOf(TEXT, { minItems: 1, maxItems: MAX_FILTER_TAGS }),
);
export const PARTITION = doc('<brokerId>-<index>', TEXT);
export const START = doc(`It is ${POINT_FORMS}.`, TEXT);
export const POINT = doc(`An offset, or ${POINT_FORMS}.`, { ...COUNT, type: ['string', 'integer'] });

export const ENCODING = enumOf(...ENCODINGS);
export const READ_ENCODING = doc(
  'With json, text and bytes that hold JSON are given as that value.',
  ENCODING,
);
export const HEADER_LIST = listOf(
  optionsOf<PlainHeader>(
    { name: TEXT, value: orNull(TEXT), valueBase64: doc('In place of value, for bytes.', TEXT) },
    'name',
  ),
);

const MESSAGE_FIELDS: Fields<PlainMessage> = {
  topic: TEXT,
  partition: PARTITION,
  offset: COUNT,
  timestamp: doc('When it was appended, in epoch milliseconds.', COUNT),
  createdAt: doc('When its sender created it, in epoch milliseconds.', COUNT),
  id: TEXT,
  key: TEXT,
  keyBase64: doc('The exact key, if it is not UTF-8.', TEXT),
  tag: TEXT,
  headers: doc('The last value of each header, as text.', recordOf(TEXT)),
  headerList: doc('The exact headers in their order, if headers does not show them so.', HEADER_LIST),
  isTombstone: doc('Present if the message has no value, and so deletes its key.', FLAG),
  encoding: doc('Present if the value is stored as JSON text.', enumOf('json')),
  value: doc('Any JSON. Beside valuePacked, it is a likeness.', {}),
  valueBase64: doc('In place of value, for bytes.', TEXT),
  valuePacked: doc(
    'The value as MessagePack in base64, if it holds a bigint, a date or other data beyond JSON.',
    TEXT,
  ),
};

const OPTIONAL_FIELDS = [
  'key',
  'keyBase64',
  'tag',
  'headerList',
  'isTombstone',
  'encoding',
  'value',
  'valueBase64',
  'valuePacked',
] as const;

/** Returns the schema of a stored message, with `extraFields` before the message's own. */
export function messageSchema(extraFields: Record<string, Schema> = {}): Schema {
  return objectOf({ ...extraFields, ...MESSAGE_FIELDS }, ...OPTIONAL_FIELDS);
}

export function readStart(field: string, text: string, clock: Clock): ParsedStartingPoint {
  const start = parseStartingPoint(text, clock.nowMs());
  if (start) return start;
  throw invalidField(field, POINT_FORMS, text, timeHint(text));
}

export function readPoint(field: string, given: string | number, clock: Clock): ParsedStartingPoint | number {
  if (typeof given === 'number') return given;
  const point = parsePoint(given, clock.nowMs());
  if (point !== undefined) return point;
  throw invalidField(field, `an offset, or ${POINT_FORMS}`, given);
}

export function invalidField(field: string, expected: string, given: string, hint = ''): MetaqError {
  const text = `"${field}" must be ${expected}, not ${quote(given.slice(0, 100))}.${hint}`;
  return new MetaqError('INVALID_OPTION', text);
}
