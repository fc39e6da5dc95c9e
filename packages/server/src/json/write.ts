import { isPlainObject } from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import { readValue } from '@metaq/consumer/records';

/** Writes JSON in which every finite number reads back as it is, in a language that has integers too. */
export class JsonWriter {
  /** Whether something was written that JSON has no kind for. */
  hasLikeness = false;

  write(value: unknown): string {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null)
      return JSON.stringify(value);
    if (typeof value === 'number' && Number.isFinite(value)) return numberText(value);
    if (Array.isArray(value)) return `[${value.map((item) => this.write(item)).join()}]`;
    if (isPlainObject(value)) return this.#writeObject(value);
    this.hasLikeness = true;
    if (typeof value === 'bigint') return String(value);
    if (typeof value === 'number') return `"${value}"`;
    if (Buffer.isBuffer(value)) return `"${value.toString('base64')}"`;
    return value instanceof Date ? JSON.stringify(value) : 'null';
  }

  #writeObject(object: Record<string, unknown>): string {
    let fields = '';
    for (const name in object) {
      const item = object[name];
      if (item === undefined) this.hasLikeness = true;
      else fields += `${fields && ','}${JSON.stringify(name)}:${this.write(item)}`;
    }
    return `{${fields}}`;
  }
}

/** JSON.stringify drops the sign of -0, and pads a large double with zeros into another integer. */
function numberText(value: number): string {
  if (Object.is(value, -0)) return '-0.0';
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
}

export function messageJson(message: Message, extra?: object): string {
  const { topic, partition, offset, timestamp, id, key, tag, headers } = message;
  // Spreading `extra` first would take six times as long.
  const fields = JSON.stringify(
    Object.assign({ topic, partition, offset, timestamp, id, key, tag, headers }, extra),
  );
  return `${fields.slice(0, -1)},${valueFields(message)}}`;
}

function valueFields(message: Message): string {
  const value = readValue(message);
  const stored = (): string => `"${message.bytes.toString('base64')}"`;
  if (Buffer.isBuffer(value)) return `"valueBase64":${stored()}`;
  const writer = new JsonWriter();
  try {
    const json = writer.write(value);
    return writer.hasLikeness ? `"value":${json},"valuePacked":${stored()}` : `"value":${json}`;
  } catch {
    // Deeper than the stack, which no producer of ours would send. It must hold up nothing behind it.
    return `"valuePacked":${stored()}`;
  }
}
