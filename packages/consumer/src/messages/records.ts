/** Gives access to messages as they are stored, for the tools that show or copy them. */
import { type Batch, EncodedValue, RECORD_FLAGS, recordEnd, VALUE_KIND_MASK } from '@metaq/common/records';
import type { TopicPartition } from '../topic-partition.ts';
import { batchContextOf, type Message, messageAt, recordOf } from './message.ts';

const NOWHERE: readonly string[] = [];

/** Yields the messages of a batch, which must not be compressed. */
export function* messagesOf(topicPartition: TopicPartition, batch: Batch): Generator<Message> {
  const origin = batchContextOf(topicPartition, batch);
  let offset = batch.baseOffset;
  for (let position = 0; position < origin.records.length; position = recordEnd(origin.records, position))
    yield messageAt(origin, position, offset++);
}

/** Returns the ids of the clusters through which mirrors have copied the message. */
export function clustersPassedBy(message: Message): readonly string[] {
  return recordOf(message).origin.batch.extensions.via ?? NOWHERE;
}

/** Returns the message's value in a form that a producer sends byte for byte. */
export function storedValueOf(message: Message): EncodedValue {
  const { origin, position } = recordOf(message);
  return new EncodedValue(
    (origin.records[position + RECORD_FLAGS] as number) & VALUE_KIND_MASK,
    message.bytes,
  );
}
