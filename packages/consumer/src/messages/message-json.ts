/** Converts messages to JSON, for the command line, the admin client and HTTP. */
import { isUtf8 } from 'node:buffer';
import { type JsonTarget, JsonWriter, packValue } from '@metaq/common/records';
import { isReadAsJson, type Message, withEncoding } from './message.ts';

export { withEncoding };

/** A header's value is text, or `null`, or else bytes that are not UTF-8. */
export interface PlainHeader {
  name: string;
  value?: string | null;
  valueBase64?: string;
}

/** The fields that JSON can hold as they are. */
type CopiedField =
  'id' | 'topic' | 'partition' | 'offset' | 'timestamp' | 'createdAt' | 'key' | 'tag' | 'headers';

export interface PlainMessage extends Pick<Message, CopiedField> {
  /** The exact key, if it is not UTF-8. */
  keyBase64?: string;
  /** The exact headers, if `headers` does not show them all, in their order and with their exact values. */
  headerList?: PlainHeader[];
  isTombstone?: true;
  /** This is present if the value was read from JSON text. */
  encoding?: 'json';
  /**
   * This is absent for bytes. If `valuePacked` is set, it is inexact: dates are ISO 8601 text, and bigints are digits.
   */
  value?: unknown;
  valueBase64?: string;
  /** A value that JSON cannot hold exactly, as MessagePack in base64. */
  valuePacked?: string;
}

/** Returns a {@link PlainMessage} as JSON text, with any `extra` fields. */
export function messageJson(message: Message, reader: JsonTarget, extra?: object): string {
  const { topic, partition, offset, timestamp, createdAt, id, key, tag, headers } = message;
  const keyBase64 = key?.includes('\uFFFD') ? base64UnlessText(message.keyBytes as Buffer) : undefined;
  const headerList = exactHeadersOf(message);
  const own = {
    topic,
    partition,
    offset,
    timestamp,
    createdAt,
    id,
    key,
    keyBase64,
    tag,
    headers,
    headerList,
  };
  // Spreading `extra` first would take six times as long.
  const fields = JSON.stringify(Object.assign(own, extra));
  return `${fields.slice(0, -1)},${valueFields(message, reader)}}`;
}

export function plainMessage(message: Message): PlainMessage {
  return JSON.parse(messageJson(message, 'javascript'));
}

/**
 * Returns the value, and whether it was read from JSON text. A value that cannot be decoded holds up nothing behind it:
 * it is given as if no encoding had been asked for, or else as its bytes.
 */
export function readValue(message: Message): { value: unknown; isJson: boolean } {
  try {
    return { value: message.value, isJson: isReadAsJson(message) };
  } catch {
    const asStored = withEncoding(message, undefined);
    return asStored === message ? { value: message.bytes, isJson: false } : readValue(asStored);
  }
}

function valueFields(message: Message, reader: JsonTarget): string {
  if (message.isTombstone) return '"isTombstone":true,"value":null';
  const { value, isJson } = readValue(message);
  const stored = (): string => `"${message.bytes.toString('base64')}"`;
  if (Buffer.isBuffer(value)) return `"valueBase64":${stored()}`;
  const writer = new JsonWriter(reader);
  try {
    const shown = `${isJson ? '"encoding":"json",' : ''}"value":${writer.write(value)}`;
    if (!writer.isLossy) return shown;
    return `${shown},"valuePacked":${isJson ? `"${packValue(value).toString('base64')}"` : stored()}`;
  } catch {
    // Our producers refuse such a value, for example for its depth. It must not hold up the messages behind it.
    return `"${isJson ? 'valueBase64' : 'valuePacked'}":${stored()}`;
  }
}

function exactHeadersOf(message: Message): PlainHeader[] | undefined {
  const names = Object.keys(message.headers);
  if (names.length === 0) return undefined;
  const { headerList } = message;
  if (headerList.every(([name, bytes], at) => name === names[at] && bytes !== null && isUtf8(bytes)))
    return undefined;
  return headerList.map(([name, bytes]) => {
    const valueBase64 = bytes && base64UnlessText(bytes);
    return valueBase64 ? { name, valueBase64 } : { name, value: bytes?.toString() ?? null };
  });
}

function base64UnlessText(bytes: Buffer): string | undefined {
  return isUtf8(bytes) ? undefined : bytes.toString('base64');
}
