/**
 * A page: the body of a batch of delayed messages, sorted by due time and then by number. Each entry takes
 * up one offset, and has all that is needed to release it by itself. Little-endian.
 *
 *  0  f64 due time           16  f64 producer id    30  u16 partition index
 *  8  f64 message number     24  u48 topic id       32  u32 length of the entry from here
 *
 * From a batch of version 2, the entry goes on with the byte 0xff, the creation time as an f64, and the record. From a
 * batch of version 1, the record starts at byte 32: it begins with that same length, and its next byte is never 0xff.
 */
import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import { type Batch, MAX_DELAY_MS, readCreatedAt, recordEnd, version1 } from '@metaq/common/records';

const NUMBER = 8;
const PRODUCER_ID = 16;
const TOPIC_ID = 24;
const INDEX = 30;
export const ENTRY_BODY = 32;
const MARK = 36;
const CREATED_AT = 37;
export const ENTRY_RECORD = 45;

const VERSION_2_MARK = 0xff;

/** A due time may exceed the longest delay by this much, in case the producer's clock is ahead. */
const SKEW_MS = 86_400_000;

/** The sort key of a delayed message: its due time, and then its number within its producer. */
export interface DueKey {
  dueMs: number;
  number: number;
}

export function entryKey(page: Buffer, position: number): DueKey {
  return { dueMs: page.readDoubleLE(position), number: page.readDoubleLE(position + NUMBER) };
}

export function entryProducerId(page: Buffer, position: number): number {
  return page.readDoubleLE(position + PRODUCER_ID);
}

export function entryTarget(page: Buffer, position: number): PartitionRef {
  return [page.readUIntLE(position + TOPIC_ID, 6), page.readUInt16LE(position + INDEX)];
}

export function entryEnd(page: Buffer, position: number): number {
  return position + ENTRY_BODY + page.readUInt32LE(position + ENTRY_BODY);
}

/** Returns the version of the batch that the entry came from. */
export function entryVersion(page: Buffer, position: number): number {
  return page[position + MARK] === VERSION_2_MARK ? 2 : 1;
}

export function entryCreatedAtMs(page: Buffer, position: number): number {
  return page.readDoubleLE(position + CREATED_AT);
}

/** A delayed message, and where its record is in its batch. */
interface DelayedRecord extends DueKey {
  start: number;
  end: number;
}

/** Sorts the messages of a producer's batch, which has been validated, into a page. */
export function pageOf(
  batch: Batch,
  [topicId, index]: PartitionRef,
  nowMs: number,
): { bytes: Buffer; lastDueMs: number } {
  const { version, producerId, records } = batch;
  const entries = version === 1 ? delayedVersion1Records(batch) : delayedRecords(batch);
  if (!entries.every(({ dueMs }) => dueMs <= nowMs + MAX_DELAY_MS + SKEW_MS))
    throw new MetaqError('MALFORMED_BATCH', "A message is not due within a year, by the broker's clock.");
  entries.sort((a, b) => a.dueMs - b.dueMs || a.number - b.number);

  const recordAt = version === 1 ? ENTRY_BODY : ENTRY_RECORD;
  const times = { baseTimestampMs: version === 1 ? -1 : batch.baseTimestampMs, appendTimeMs: nowMs };
  const page = Buffer.allocUnsafe(entries.reduce((sum, { start, end }) => sum + recordAt + end - start, 0));
  let at = 0;
  for (const { dueMs, number, start, end } of entries) {
    page.writeDoubleLE(dueMs, at);
    page.writeDoubleLE(number, at + NUMBER);
    page.writeDoubleLE(producerId, at + PRODUCER_ID);
    page.writeUIntLE(topicId, at + TOPIC_ID, 6);
    page.writeUInt16LE(index, at + INDEX);
    if (version !== 1) {
      page[at + MARK] = VERSION_2_MARK;
      page.writeDoubleLE(
        Math.min(readCreatedAt(times, records, start), Number.MAX_SAFE_INTEGER),
        at + CREATED_AT,
      );
    }
    const bytes = recordAt + records.copy(page, at + recordAt, start, end);
    page.writeUInt32LE(bytes - ENTRY_BODY, at + ENTRY_BODY);
    at += bytes;
  }
  return { bytes: page, lastDueMs: (entries.at(-1) as DueKey).dueMs };
}

function delayedRecords(batch: Batch): DelayedRecord[] {
  const { records, table } = batch;
  const entries: DelayedRecord[] = [];
  for (let start = 0, end = 0; start < records.length; start = end) {
    end = recordEnd(records, start);
    entries.push({
      dueMs: table.dueMsAt(entries.length),
      number: batch.numberAt(entries.length),
      start,
      end,
    });
  }
  return entries;
}

function delayedVersion1Records({ records, firstNumber }: Batch): DelayedRecord[] {
  const positions = version1.positionsIn(records);
  return positions.slice(0, -1).map((start, index) => {
    const end = (positions[index + 1] as number) - version1.DUE_BYTES;
    const number = firstNumber + records.readUInt32LE(start + version1.NUMBER);
    return { dueMs: records.readDoubleLE(end), number, start, end };
  });
}
