import {
  fromBase64,
  isPlainObject,
  JsonWriter,
  MetaqError,
  messageOf,
  quote,
  unpackValue,
} from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import { messageJson } from '@metaq/consumer/message-json';
import type { OutgoingMessage } from '@metaq/producer';

const CARRIED_FIELDS = ['id', 'key', 'tag', 'headers'] as const;
const KNOWN_FIELDS = new Set([
  ...CARRIED_FIELDS,
  ...['value', 'valueBase64', 'valuePacked'],
  // Where a message was says nothing of where it should go.
  ...['topic', 'partition', 'offset', 'timestamp'],
]);

const MAY_HOLD_A_HUGE_NUMBER = /\d{16}|\de\+?\d{3}/i;
const ESCAPE = /\\./g;
const STRING_OR_NUMBER = /"[^"]*"|-?\d[\d.e+-]*/gi;

/** The line that `consume --json` prints, from which {@link messageOfJson} gets the same value back. */
export function jsonOfMessage(message: Message): string {
  return messageJson(message, 'javascript');
}

export function jsonOfValue(value: unknown): string {
  return new JsonWriter('javascript').write(value);
}

/** Reads a line of `produce --json`. The producer checks the fields' types and sizes. */
export function messageOfJson(line: string): OutgoingMessage {
  const fields = parse(line);
  if (!isPlainObject(fields) || 'value' in fields === 'valueBase64' in fields) {
    refuse('It must be an object with "value" or "valueBase64", such as {"key":"a","value":{"total":1}}.');
  }
  for (const name in fields) {
    if (!KNOWN_FIELDS.has(name)) refuse(`A message has no field ${quote(name)}. Put your data in "value".`);
  }
  const message: Record<string, unknown> = { value: valueOfFields(fields) };
  for (const name of CARRIED_FIELDS) if (fields[name] != null) message[name] = fields[name];
  return message as unknown as OutgoingMessage;
}

function valueOfFields({ value, valueBase64, valuePacked }: Record<string, unknown>): unknown {
  if (valueBase64 !== undefined) return readBase64('valueBase64', valueBase64);
  if (valuePacked === undefined) return value;
  const bytes = readBase64('valuePacked', valuePacked);
  let exact: unknown;
  try {
    exact = unpackValue(bytes);
  } catch {
    refuse('"valuePacked" is not MessagePack.');
  }
  if (jsonOfValue(exact) === jsonOfValue(value)) return exact;
  return refuse(
    '"value" no longer matches "valuePacked". Remove "valuePacked" to send "value" as plain JSON.',
  );
}

function readBase64(name: string, text: unknown): Buffer {
  return fromBase64(text) ?? refuse(`"${name}" is not base64.`);
}

function parse(line: string): unknown {
  let parsed: unknown;
  try {
    parsed = JSON.parse(line);
  } catch (error) {
    refuse(`It is not JSON: ${messageOf(error)}.`);
  }
  if (!MAY_HOLD_A_HUGE_NUMBER.test(line)) return parsed;
  for (const [token] of line.replace(ESCAPE, '').matchAll(STRING_OR_NUMBER)) {
    if (!token.startsWith('"') && isChanged(token)) {
      refuse(`The number ${token.slice(0, 40)} would be rounded. Write it as a string.`);
    }
  }
  return parsed;
}

function isChanged(literal: string): boolean {
  const number = Number(literal);
  return !Number.isFinite(number) || (/^-?\d{16,}$/.test(literal) && String(number) !== literal);
}

function refuse(fault: string): never {
  throw new MetaqError('INVALID_VALUE', fault);
}
