/** Gives access to messages as they are stored, for the tools that show or copy them. */
import { type Batch, EncodedValue, readOffsetDelta, recordEnd } from '@metaq/common/records';
import type { TopicPartition } from '../topic-partition.ts';
import { batchContextOf, type Message, messageAt, recordOf } from './message.ts';

const NOWHERE: readonly string[] = [];

/** Yields the messages of a batch, which must have been unpacked. */
export function* messagesOf(topicPartition: TopicPartition, batch: Batch): Generator<Message> {
  const origin = batchContextOf(topicPartition, batch);
  const { records } = origin;
  for (let position = 0; position < records.length; position = recordEnd(records, position))
    yield messageAt(origin, position, batch.baseOffset + readOffsetDelta(records, position));
}

/** Returns the ids of the clusters through which mirrors have copied the message. */
export function clustersPassedBy(message: Message): readonly string[] {
  return recordOf(message).origin.batch.extensions.via ?? NOWHERE;
}

/** Returns the message's value in a form that a producer sends byte for byte. */
export function storedValueOf(message: Message): EncodedValue {
  const { origin, position } = recordOf(message);
  return EncodedValue.of(origin.records, position);
}
