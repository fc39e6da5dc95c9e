import { createHash } from 'node:crypto';
import { MAX_NAME_BYTES } from '../protocol/limits.ts';
import type { Partition } from '../protocol/partition.ts';
import type { Batch } from './batch.ts';
import { recordEnd } from './record.ts';
import { readOffsetDelta, readRecordHeaders } from './record-reader.ts';

const SUFFIX = '.dead-letters';

/** A dead letter has these headers, beside those of its original message. */
export const DEAD_LETTER_HEADERS = {
  group: 'metaq-origin-group',
  topic: 'metaq-origin-topic',
  partition: 'metaq-origin-partition',
  offset: 'metaq-origin-offset',
  timestamp: 'metaq-origin-timestamp',
  attempts: 'metaq-attempts',
  error: 'metaq-error',
  /** Marks a letter whose value is the raw msgpack of a message that could not be decoded. */
  undecodable: 'metaq-undecodable',
  droppedHeaders: 'metaq-dropped-headers',
} as const;

/** These topic settings come closest to the defaults that brokers give a dead-letter topic. */
export const DEAD_LETTER_SETTINGS = {
  numPartitions: '1',
  deletePolicy: 'delete,365000d',
  retentionBytes: '1024TiB',
  acceptPublish: 'true',
  acceptSubscribe: 'true',
};

/** Names a group's default dead-letter topic. If the group's name leaves no room for the suffix, its hash is used. */
export function deadLetterTopicOf(group: string): string {
  const fits = Buffer.byteLength(group + SUFFIX) <= MAX_NAME_BYTES;
  return (fits ? group : createHash('sha256').update(group).digest('hex')) + SUFFIX;
}

export function isDeadLetterTopic(name: string): boolean {
  return name.endsWith(SUFFIX);
}

/** Returns the name, or the hash, of the group whose default dead-letter topic this is. */
export function groupOfDeadLetterTopic(name: string): string | undefined {
  return isDeadLetterTopic(name) ? name.slice(0, -SUFFIX.length) : undefined;
}

export interface LetterOrigin {
  group: string;
  topic: string;
  partition: Partition;
  offset: number;
  timestamp: number;
}

/** Returns `undefined` for a message that is not a group's dead letter. */
export function readLetterOrigin(headers: Record<string, string>): LetterOrigin | undefined {
  const group = headers[DEAD_LETTER_HEADERS.group];
  const topic = headers[DEAD_LETTER_HEADERS.topic];
  const partition = headers[DEAD_LETTER_HEADERS.partition];
  const offset = Number(headers[DEAD_LETTER_HEADERS.offset]);
  const timestamp = Number(headers[DEAD_LETTER_HEADERS.timestamp]);
  if (!group || !topic || !partition || !Number.isSafeInteger(offset + timestamp)) return undefined;
  return { group, topic, partition, offset, timestamp };
}

/** Yields the origin of each message in a batch that has been unpacked. */
export function* letterOriginsIn({
  records,
  baseOffset,
}: Batch): Generator<[offset: number, origin: LetterOrigin | undefined]> {
  for (let position = 0; position < records.length; position = recordEnd(records, position))
    yield [
      baseOffset + readOffsetDelta(records, position),
      readLetterOrigin(readRecordHeaders(records, position)),
    ];
}
