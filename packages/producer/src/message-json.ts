/** Reads a message that the command line or HTTP was given as JSON. */

import { describeKind, fromBase64, isPlainObject, MetaqError, quote } from '@metaq/common/protocol';
import { type Header, isLossyFormOf, unpackValue } from '@metaq/common/records';
import type { DelayedMessage } from './message.ts';
import { headerTextsOf } from './message-forms.ts';
import { parseZonedTime, SEND_OPTIONS } from './send-options.ts';

const OPTIONS = new Set(SEND_OPTIONS.filter((name) => name !== 'signal'));
/** These fields are not options of `send`, and are converted one by one. */
const CONVERTED_FIELDS = new Set(['value', 'valueBase64', 'valuePacked', 'keyBase64', 'headerList']);

const HEADER_LIST_SHAPE =
  '"headerList" must be a list of objects, each with a "name" and with either a "value" that is text or null, or a "valueBase64".';

/** Turns parsed JSON into a message for a producer, without the `ignored` fields. The producer checks types and sizes. */
export function messageOfJson(fields: unknown, ignored?: ReadonlySet<string>): DelayedMessage {
  if (!isPlainObject(fields))
    refuse(`A message must be an object with a "value", not ${describeKind(fields)}.`);
  const message: Record<string, unknown> = { value: undefined };
  for (const name in fields) {
    if (CONVERTED_FIELDS.has(name) || ignored?.has(name)) continue;
    if (!OPTIONS.has(name))
      refuse(`A message has no field ${quote(name.slice(0, 200))}. Put your data in "value".`);
    // Many languages write an absent field as null.
    if (fields[name] !== null) message[name] = fields[name];
  }
  if (typeof message.deliverAt === 'string') message.deliverAt = timeOf(message.deliverAt);
  if (fields.keyBase64 != null) message.key = exactKeyOf(fields);
  if (fields.headerList != null) message.headers = exactHeadersOf(fields);
  const hasNoValue =
    fields.isTombstone === true && (fields.value ?? fields.valueBase64 ?? fields.valuePacked) == null;
  message.value = hasNoValue ? null : valueOfFields(fields);
  return message as unknown as DelayedMessage;
}

function exactKeyOf({ key, keyBase64 }: Record<string, unknown>): Buffer {
  const bytes = bytesOf('keyBase64', keyBase64);
  if (key == null || key === bytes.toString()) return bytes;
  return refuse('"key" no longer matches "keyBase64". Remove the one that you do not mean.');
}

function exactHeadersOf({ headers, headerList }: Record<string, unknown>): Header[] {
  const list = Array.isArray(headerList) ? headerList.map(headerOf) : refuse(HEADER_LIST_SHAPE);
  if (headers == null || isLossyFormOf(headers, headerTextsOf(list))) return list;
  return refuse('"headers" no longer matches "headerList". Remove the one that you do not mean.');
}

function headerOf(entry: unknown): Header {
  const { name, value = null, valueBase64 = null, ...others } = isPlainObject(entry) ? entry : {};
  if (typeof name !== 'string' || Object.keys(others).length > 0) refuse(HEADER_LIST_SHAPE);
  if (valueBase64 === null && (value === null || typeof value === 'string')) return [name, value];
  return value === null ? [name, bytesOf('valueBase64', valueBase64)] : refuse(HEADER_LIST_SHAPE);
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
