/** Turns staged messages into ordinary batches. The same messages always give the same batches. */
import { FULL_BATCH_BYTES, type PartitionRef } from '@metaq/common/protocol';
import {
  type Batch,
  type BatchFields,
  encodeBatchHeader,
  encodeRecordTable,
  fieldsOf,
  messageId,
  RecordWriter,
  tagPosition,
  version1,
} from '@metaq/common/records';
import {
  ENTRY_BODY,
  ENTRY_RECORD,
  entryCreatedAtMs,
  entryEnd,
  entryKey,
  entryProducerId,
  entryTarget,
  entryVersion,
} from './page.ts';
import type { BatchBytes } from './retrying-log-access.ts';

/** A batch for a release to append. It keeps its producer id and message numbers, so the messages keep their ids. */
export interface ReleasedBatch {
  target: PartitionRef;
  fields: Omit<BatchFields, 'sequence' | 'lowestAwaited'>;
  records: Buffer;
}

interface DueBatch {
  version: number;
  target: PartitionRef;
  producerId: number;
  firstNumber: number;
  entries: [page: Buffer, position: number][];
  bytes: number;
}

/** A batch stores each message's number as a 32-bit distance from its first number. */
const NUMBERS_PER_BATCH = 2 ** 32;
const FULL_BYTES = FULL_BATCH_BYTES / 4;

/** Encodes a batch with the id of its release, and with its index in that release as its sequence number. */
export function encodeReleased(
  { fields, records }: ReleasedBatch,
  release: number,
  sequence: number,
): BatchBytes {
  const extensions = { ...fields.extensions, release };
  const header = encodeBatchHeader({ ...fields, extensions, sequence, lowestAwaited: sequence }, records);
  return [header, records];
}

/** A transaction's records stay as they were sent, compressed or not. */
export function releasedPart(batch: Batch, target: PartitionRef): ReleasedBatch {
  const { transaction, ...extensions } = batch.extensions;
  return { target, records: batch.records, fields: { ...fieldsOf(batch), kind: 'data', extensions } };
}

/** A transaction's batch is released whole, so the id of its first number identifies it, before and after. */
export function partIdOf({ producerId, firstNumber }: Batch): string {
  return messageId(producerId, firstNumber);
}

/** Returns a gap batch, which tells consumers that damage destroyed this many staged messages. */
export function releasedGap(messages: number, target: PartitionRef): ReleasedBatch {
  const extensions = { span: messages, reason: 'damage' } as const;
  const fields = {
    version: 1,
    kind: 'gap',
    recordCount: 0,
    producerId: 0,
    firstNumber: 0,
    extensions,
  } as const;
  return { target, records: Buffer.alloc(0), fields };
}

/**
 * Groups due messages into batches by partition and producer. The batches have no key generation, because a delayed
 * message is not ordered with the other messages of its key.
 */
export class DueBatchBuilder {
  bytes = 0;
  readonly #groups: DueBatch[] = [];
  readonly #open = new Map<string, DueBatch>();

  readonly add = (page: Buffer, position: number): undefined => {
    const target = entryTarget(page, position);
    const producerId = entryProducerId(page, position);
    const { number } = entryKey(page, position);
    const firstNumber = number - (number % NUMBERS_PER_BATCH);
    const bytes = entryEnd(page, position) - position - ENTRY_BODY;
    const version = entryVersion(page, position);
    const name = `${version} ${target[0]} ${target[1]} ${producerId} ${firstNumber}`;
    let group = this.#open.get(name);
    if (!group || group.bytes + bytes > FULL_BYTES) {
      group = { version, target, producerId, firstNumber, entries: [], bytes: 0 };
      this.#open.set(name, group);
      this.#groups.push(group);
    }
    group.entries.push([page, position]);
    group.bytes += bytes;
    this.bytes += ENTRY_BODY + bytes;
  };

  batches(): ReleasedBatch[] {
    return this.#groups.map((group) => (group.version === 1 ? releasedVersion1(group) : releasedDue(group)));
  }
}

function releasedDue({ target, producerId, entries, bytes }: DueBatch): ReleasedBatch {
  const writer = new RecordWriter(bytes);
  let hasTags = false;
  for (const [page, position] of entries) {
    writer.copy(page, position + ENTRY_RECORD, entryCreatedAtMs(page, position));
    hasTags ||= tagPosition(page, position + ENTRY_RECORD) >= 0;
  }
  const numbers = entries.map(([page, position]) => entryKey(page, position).number);
  const firstNumber = numbers.reduce((lowest, number) => Math.min(lowest, number));
  const { records, recordCount, baseTimestampMs, maxTimestampMs } = writer;
  const table = encodeRecordTable(numbers, firstNumber);
  const extensions = hasTags ? ({ tags: true } as const) : undefined;
  const fields = { recordCount, producerId, firstNumber, extensions, table, baseTimestampMs, maxTimestampMs };
  return { target, records, fields };
}

/** What a producer of 0.1.0 has sent stays in version 1, which replicas and consumers of 0.1.0 can read. */
function releasedVersion1({ target, producerId, firstNumber, entries, bytes }: DueBatch): ReleasedBatch {
  const records = Buffer.allocUnsafe(bytes);
  let at = 0;
  let flags = 0;
  for (const [page, position] of entries) {
    const length = page.copy(records, at, position + ENTRY_BODY, entryEnd(page, position));
    records.writeUInt32LE(entryKey(page, position).number - firstNumber, at + version1.NUMBER);
    flags |= records.readUInt8(at + version1.FLAGS);
    at += length;
  }
  const extensions = flags & version1.HAS_TAG ? ({ tags: true } as const) : undefined;
  const fields = { version: 1, recordCount: entries.length, producerId, firstNumber, extensions };
  return { target, records, fields };
}
