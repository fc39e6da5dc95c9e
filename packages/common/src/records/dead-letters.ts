import { createHash } from 'node:crypto';
import { MAX_NAME_BYTES } from '../protocol/limits.ts';
import type { Partition } from '../protocol/partition.ts';
import type { Batch } from './batch.ts';
import { readRecordHeaders, recordEnd } from './record-reader.ts';

const SUFFIX = '.dead-letters';

/** The headers that a dead letter has beside its message's own. */
export const DEAD_LETTER_HEADERS = {
  group: 'metaq-origin-group',
  topic: 'metaq-origin-topic',
  partition: 'metaq-origin-partition',
  offset: 'metaq-origin-offset',
  timestamp: 'metaq-origin-timestamp',
  attempts: 'metaq-attempts',
  error: 'metaq-error',
  /** The value is the bytes of a packed one that could not be decoded. */
  undecodable: 'metaq-undecodable',
  droppedHeaders: 'metaq-dropped-headers',
} as const;

/** What brokers give a topic whose name has the suffix, as near as a topic's own settings can say it. */
export const DEAD_LETTER_SETTINGS = {
  numPartitions: '1',
  deletePolicy: 'delete,365000d',
  retentionBytes: '1024TiB',
  acceptPublish: 'true',
  acceptSubscribe: 'true',
};

/** A group whose name leaves no room for the suffix is named by its hash. */
export function deadLetterTopicOf(group: string): string {
  const fits = Buffer.byteLength(group + SUFFIX) <= MAX_NAME_BYTES;
  return (fits ? group : createHash('sha256').update(group).digest('hex')) + SUFFIX;
}

export function isDeadLetterTopic(name: string): boolean {
  return name.endsWith(SUFFIX);
}

/** The group, or its hash, whose default dead-letter topic this is. */
export function groupOfDeadLetterTopic(name: string): string | undefined {
  return isDeadLetterTopic(name) ? name.slice(0, -SUFFIX.length) : undefined;
}

/** Where a group's dead letter came from. */
export interface LetterOrigin {
  group: string;
  topic: string;
  partition: Partition;
  offset: number;
  timestamp: number;
}

/** Nothing, for a message that is no dead letter of a group. */
export function readLetterOrigin(headers: Record<string, string>): LetterOrigin | undefined {
  const group = headers[DEAD_LETTER_HEADERS.group];
  const topic = headers[DEAD_LETTER_HEADERS.topic];
  const partition = headers[DEAD_LETTER_HEADERS.partition];
  const offset = Number(headers[DEAD_LETTER_HEADERS.offset]);
  const timestamp = Number(headers[DEAD_LETTER_HEADERS.timestamp]);
  if (!group || !topic || !partition || !Number.isSafeInteger(offset + timestamp)) return undefined;
  return { group, topic, partition, offset, timestamp };
}

/** The origin of each message in a batch that has been unpacked. */
export function* letterOriginsIn({
  records,
  baseOffset,
}: Batch): Generator<[offset: number, origin: LetterOrigin | undefined]> {
  for (
    let position = 0, offset = baseOffset;
    position < records.length;
    position = recordEnd(records, position)
  )
    yield [offset++, readLetterOrigin(readRecordHeaders(records, position))];
}
