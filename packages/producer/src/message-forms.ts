/** Gives the parts of a message in the forms that a record, a selector and tracing need. */
import { isBytes, MetaqError } from '@metaq/common/protocol';
import {
  EncodedValue,
  type Encoding,
  encodeJsonValue,
  type Header,
  JSON_VALUE,
  TOMBSTONE,
} from '@metaq/common/records';
import type { MessageFields, SelectorMessage } from './message.ts';

/** Returns what a `RecordDraft` takes as the message's value. `encoding` is the producer's. */
export function valueToStore(
  value: unknown,
  options: MessageFields | undefined,
  encoding: Encoding,
  maxBytes: number,
): unknown {
  if (options?.isTombstone) {
    if (value === null || value === undefined) return TOMBSTONE;
    throw new MetaqError('INVALID_VALUE', 'A tombstone has no value. Send null, or leave isTombstone out.');
  }
  if ((options?.encoding ?? encoding) !== 'json' || isBytes(value) || value instanceof EncodedValue)
    return value;
  return new EncodedValue(JSON_VALUE, encodeJsonValue(value, maxBytes));
}

export function headerListOf(headers: MessageFields['headers'] = []): readonly Header[] {
  return Array.isArray(headers) ? headers : Object.entries(headers);
}

/** Returns the headers as a consumer reads them: the last value of each name, as text. */
export function headerTextsOf(headers: MessageFields['headers']): Record<string, string> {
  return Object.fromEntries(headerListOf(headers).map(([name, value]) => [name, textOf(value ?? '')]));
}

/** Returns a copy of the options, with the key and the headers as text. */
export function withTextFields({
  key,
  headers,
  ...others
}: MessageFields = {}): Omit<SelectorMessage, 'value'> {
  return {
    ...others,
    ...(key !== undefined && { key: textOf(key) }),
    ...(headers && { headers: headerTextsOf(headers) }),
  };
}

function textOf(field: string | Uint8Array): string {
  return typeof field === 'string' ? field : Buffer.from(field).toString();
}
