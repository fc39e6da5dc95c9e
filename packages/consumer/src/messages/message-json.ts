/** Converts messages to JSON, for the command line, the admin client and HTTP. */
import { type JsonTarget, JsonWriter } from '@metaq/common/records';
import type { Message } from './message.ts';

export interface PlainMessage extends Omit<Message, 'value' | 'bytes'> {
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
  const { topic, partition, offset, timestamp, id, key, tag, headers } = message;
  // Spreading `extra` first would take six times as long.
  const fields = JSON.stringify(
    Object.assign({ topic, partition, offset, timestamp, id, key, tag, headers }, extra),
  );
  return `${fields.slice(0, -1)},${valueFields(message, reader)}}`;
}

export function plainMessage(message: Message): PlainMessage {
  return JSON.parse(messageJson(message, 'javascript'));
}

/** A value that cannot be decoded is shown as its bytes, so that it holds up nothing behind it. */
export function readValue(message: Message): unknown {
  try {
    return message.value;
  } catch {
    return message.bytes;
  }
}

function valueFields(message: Message, reader: JsonTarget): string {
  const value = readValue(message);
  const stored = (): string => `"${message.bytes.toString('base64')}"`;
  if (Buffer.isBuffer(value)) return `"valueBase64":${stored()}`;
  const writer = new JsonWriter(reader);
  try {
    const json = writer.write(value);
    return writer.isLossy ? `"value":${json},"valuePacked":${stored()}` : `"value":${json}`;
  } catch {
    // The value is nested too deeply for the stack, which our producers refuse. It must not hold up the messages behind
    // it.
    return `"valuePacked":${stored()}`;
  }
}
