/** Messages as they are stored, for the tools that show or copy them. */
import {
  type Batch,
  isPlainObject,
  packValue,
  RECORD_FLAGS,
  recordEnd,
  StoredValue,
  VALUE_KIND_MASK,
} from '@metaq/common/protocol';
import { type Message, messageAt, originOf, recordOf } from './message.ts';
import type { TopicPartition } from './topic-partition.ts';

/** A message in JSON's terms. */
export interface PlainMessage extends Omit<Message, 'value' | 'bytes'> {
  /** Absent for bytes. With `valuePacked`, it is only a likeness: dates are ISO 8601, and bigints digits. */
  value?: unknown;
  valueBase64?: string;
  /** A value that JSON cannot hold exactly, as MessagePack in base64. */
  valuePacked?: string;
}

const NOWHERE: readonly string[] = [];

/** `batch` must not be compressed. */
export function* messagesOf(place: TopicPartition, batch: Batch): Generator<Message> {
  const origin = originOf(place, batch);
  let offset = batch.baseOffset;
  for (let position = 0; position < origin.records.length; position = recordEnd(origin.records, position))
    yield messageAt(origin, position, offset++);
}

/** The ids of the clusters that mirrors have brought the message through. */
export function clustersPassedBy(message: Message): readonly string[] {
  return recordOf(message).origin.batch.extensions.via ?? NOWHERE;
}

/** A producer sends this byte for byte. */
export function storedValueOf(message: Message): StoredValue {
  const { origin, position } = recordOf(message);
  return new StoredValue(
    (origin.records[position + RECORD_FLAGS] as number) & VALUE_KIND_MASK,
    message.bytes,
  );
}

export function plainMessage(message: Message): PlainMessage {
  const { topic, partition, offset, timestamp, id, key, tag, headers } = message;
  const plain: PlainMessage = { topic, partition, offset, timestamp, id, key, tag, headers };
  const value = readValue(message);
  if (Buffer.isBuffer(value)) plain.valueBase64 = value.toString('base64');
  else if (fitsJson(value)) plain.value = value;
  else {
    plain.value = value === undefined ? undefined : JSON.parse(showAsJson(value));
    plain.valuePacked = packValue(value).toString('base64');
  }
  return plain;
}

/** A value that cannot be decoded is shown as its bytes, so that it holds up nothing behind it. */
export function readValue(message: Message): unknown {
  try {
    return message.value;
  } catch {
    return message.bytes;
  }
}

/** JSON for people to read: bigints become digits in a string, bytes base64, and dates ISO 8601. */
export function showAsJson(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, name, converted: unknown) {
    const item = this[name];
    if (Buffer.isBuffer(item)) return item.toString('base64');
    return typeof item === 'bigint' ? String(item) : converted;
  });
}

function fitsJson(value: unknown): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  if (Array.isArray(value)) return value.every(fitsJson);
  if (isPlainObject(value)) return Object.values(value).every(fitsJson);
  return typeof value === 'string' || typeof value === 'boolean' || value === null;
}
