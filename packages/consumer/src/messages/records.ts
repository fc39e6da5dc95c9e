/** Messages as they are stored, for the tools that show or copy them. */
import { type Batch, RECORD_FLAGS, recordEnd, StoredValue, VALUE_KIND_MASK } from '@metaq/common/records';
import type { TopicPartition } from '../topic-partition.ts';
import { type Message, messageAt, originOf, recordOf } from './message.ts';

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
