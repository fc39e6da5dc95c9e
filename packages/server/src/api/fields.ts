/** What several routes take or give. */

import type { PlainMessage } from '@metaq/admin';
import type { Clock } from '@metaq/broker';
import {
  type Gap,
  MAX_FILTER_TAGS,
  MetaqError,
  type ParsedStartingPoint,
  POINT_FORMS,
  parsePoint,
  parseStartingPoint,
  quote,
  timeHint,
} from '@metaq/common/protocol';
import type { FastifyContextConfig } from 'fastify';
import { COUNT, doc, enumOf, type Fields, listOf, objectOf, recordOf, TEXT } from '../http/schema.ts';

export interface TopicParams {
  topic: string;
}

export interface GroupParams {
  group: string;
}

export const TOPIC_PARAMS = objectOf<TopicParams>({ topic: TEXT });
export const GROUP_PARAMS = objectOf<GroupParams>({ group: TEXT });

export const FOR_READERS: FastifyContextConfig = {
  access: (principal, { topic }) => principal.checkSubscribe(topic),
};
export const FOR_MEMBERS: FastifyContextConfig = {
  access: (principal, { group }) => principal.checkGroup(group),
};

export const TAGS = doc(
  'Only messages with one of these tags.',
  listOf(TEXT, { minItems: 1, maxItems: MAX_FILTER_TAGS }),
);
export const PARTITION = doc('<brokerId>-<index>', TEXT);
export const START = doc(`It is ${POINT_FORMS}.`, TEXT);
export const POINT = doc(`An offset, or ${POINT_FORMS}.`, { ...COUNT, type: ['string', 'integer'] });

export const MESSAGE_FIELDS: Fields<PlainMessage> = {
  topic: TEXT,
  partition: PARTITION,
  offset: COUNT,
  timestamp: doc('When it was appended, in epoch milliseconds.', COUNT),
  id: TEXT,
  key: TEXT,
  tag: TEXT,
  headers: recordOf(TEXT),
  value: doc('Any JSON. Beside valuePacked, it is a likeness.', {}),
  valueBase64: doc('In place of value, for bytes.', TEXT),
  valuePacked: doc(
    'The value as MessagePack in base64, if it holds a bigint, a date or other data beyond JSON.',
    TEXT,
  ),
};
export const OPTIONAL_IN_MESSAGE = ['key', 'tag', 'value', 'valueBase64', 'valuePacked'] as const;

export const GAP = objectOf<Gap & { partition: string }>({
  partition: PARTITION,
  fromOffset: COUNT,
  toOffset: COUNT,
  reason: enumOf('retention', 'damage'),
});

export function readStart(field: string, text: string, clock: Clock): ParsedStartingPoint {
  const start = parseStartingPoint(text, clock.nowMs());
  if (start) return start;
  throw new MetaqError(
    'INVALID_OPTION',
    `"${field}" must be ${POINT_FORMS}, not ${quote(text.slice(0, 100))}.${timeHint(text)}`,
  );
}

export function readPoint(field: string, given: string | number, clock: Clock): ParsedStartingPoint | number {
  if (typeof given === 'number') return given;
  const point = parsePoint(given, clock.nowMs());
  if (point !== undefined) return point;
  throw new MetaqError(
    'INVALID_OPTION',
    `"${field}" must be an offset, or ${POINT_FORMS}, not ${quote(given.slice(0, 100))}.`,
  );
}
