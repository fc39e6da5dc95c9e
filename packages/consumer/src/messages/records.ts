/** Gives access to messages as they are stored, for the tools that show or copy them. */
import { checkName, MAX_KEY_BYTES } from '@metaq/common/protocol';
import {
  type Batch,
  EncodedValue,
  type Header,
  readOffsetDelta,
  recordEnd,
  TAG_HEADER,
} from '@metaq/common/records';
import { batchContextOf, type Message, messageAt, type PartitionContext, recordOf } from './message.ts';

const NOWHERE: readonly string[] = [];

/** Yields the messages of a batch, which must have been unpacked. */
export function* messagesOf(partition: PartitionContext, batch: Batch): Generator<Message> {
  const origin = batchContextOf(partition, batch);
  const { records } = origin;
  for (let position = 0; position < records.length; position = recordEnd(records, position))
    yield messageAt(origin, position, batch.baseOffset + readOffsetDelta(records, position));
}

/** Returns the ids of the clusters through which mirrors have copied the message. */
export function clustersPassedBy(message: Message): readonly string[] {
  return recordOf(message).origin.batch.extensions.via ?? NOWHERE;
}

/** A message in the form that a producer stores byte for byte. */
export interface MessageCopy {
  id: string | undefined;
  key: string | Buffer | undefined;
  tag: string | undefined;
  headers: Header[] | undefined;
  createdAt: number;
  value: EncodedValue;
}

/**
 * A Kafka producer can write a tag or an id that our producers refuse, and that must not hold up the copy. Such a tag is
 * kept as the header that it came in, and such an id is replaced.
 */
export function copyOf(message: Message): MessageCopy {
  const { origin, position } = recordOf(message);
  const { id, key, tag, headerList, createdAt } = message;
  const hasBadTag = tag !== undefined && !isValidTag(tag);
  const headers: Header[] = hasBadTag ? [[TAG_HEADER, tag], ...headerList] : headerList;
  return {
    id: Buffer.byteLength(id) <= MAX_KEY_BYTES ? id : undefined,
    // A producer takes text faster than bytes.
    key: key?.includes('\uFFFD') ? message.keyBytes : key,
    tag: hasBadTag ? undefined : tag,
    headers: headers.length > 0 ? headers : undefined,
    createdAt,
    value: EncodedValue.of(origin.records, position),
  };
}

function isValidTag(tag: string): boolean {
  try {
    checkName('tag', tag);
    return true;
  } catch {
    return false;
  }
}
