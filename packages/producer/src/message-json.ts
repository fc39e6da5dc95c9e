/** Reads a message that the command line or HTTP was given as JSON. */

import { describeKind, fromBase64, isPlainObject, MetaqError, quote } from '@metaq/common/protocol';
import { isLossyFormOf, unpackValue } from '@metaq/common/records';
import type { DelayedMessage } from './message.ts';
import { parseZonedTime } from './send-options.ts';

const OPTIONS = new Set(['key', 'tag', 'headers', 'id', 'partition', 'delayMs', 'deliverAt']);
const VALUE_FIELDS = new Set(['value', 'valueBase64', 'valuePacked']);

/** Turns parsed JSON into a message for a producer, without the `ignored` fields. The producer checks types and sizes. */
export function messageOfJson(fields: unknown, ignored?: ReadonlySet<string>): DelayedMessage {
  if (!isPlainObject(fields))
    refuse(`A message must be an object with a "value", not ${describeKind(fields)}.`);
  const message: Record<string, unknown> = { value: undefined };
  for (const name in fields) {
    if (VALUE_FIELDS.has(name) || ignored?.has(name)) continue;
    if (!OPTIONS.has(name))
      refuse(`A message has no field ${quote(name.slice(0, 200))}. Put your data in "value".`);
    // Many languages write an absent field as null.
    if (fields[name] !== null) message[name] = fields[name];
  }
  if (typeof message.deliverAt === 'string') message.deliverAt = timeOf(message.deliverAt);
  message.value = valueOfFields(fields);
  return message as unknown as DelayedMessage;
}

function valueOfFields({ value, valueBase64, valuePacked }: Record<string, unknown>): unknown {
  if (valueBase64 != null && value == null && valuePacked == null) return bytesOf('valueBase64', valueBase64);
  if (valueBase64 != null || (value === undefined && valuePacked == null))
    refuse('A message must have either "value" or "valueBase64", such as {"key":"a","value":{"total":1}}.');
  if (valuePacked == null) return value;
  const exact = unpack(bytesOf('valuePacked', valuePacked));
  if (value == null || isLossyFormOf(value, exact)) return exact;
  return refuse(
    '"value" no longer matches "valuePacked". Remove "value" to send what was stored, or "valuePacked" to send "value" as ' +
      'plain JSON, in which a date is a string.',
  );
}

function unpack(bytes: Buffer): unknown {
  try {
    return unpackValue(bytes);
  } catch {
    return refuse('"valuePacked" is not MessagePack.');
  }
}

function bytesOf(name: string, text: unknown): Buffer {
  return fromBase64(text) ?? refuse(`"${name}" is not base64.`);
}

function timeOf(text: string): unknown {
  return (
    parseZonedTime(text) ??
    refuse('"deliverAt" must be epoch milliseconds, or a time such as 2030-05-17T09:30Z.')
  );
}

function refuse(text: string): never {
  throw new MetaqError('INVALID_VALUE', text, { outcome: 'not-written' });
}
