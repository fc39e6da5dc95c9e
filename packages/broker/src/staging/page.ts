/**
 * A page: the body of a batch of delayed messages, sorted by due time and then by number. Each entry takes
 * up one offset, and has all that is needed to release it by itself. Little-endian.
 *
 *  0  f64 due time           16  f64 producer id    30  u16 partition index
 *  8  f64 message number     24  u48 topic id       32  the record
 */
import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import {
  type Batch,
  DUE_BYTES,
  MAX_DELAY_MS,
  readDueMs,
  readRecordNumber,
  recordEnd,
} from '@metaq/common/records';

const NUMBER = 8;
const PRODUCER_ID = 16;
const TOPIC_ID = 24;
const INDEX = 30;
export const ENTRY_RECORD = 32;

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
  return recordEnd(page, position + ENTRY_RECORD);
}

/** Sorts a producer's validated `records` into a page. Each of those records ends in its due time. */
export function pageOf(
  batch: Batch,
  records: Buffer,
  [topicId, index]: PartitionRef,
  nowMs: number,
): { bytes: Buffer; lastDueMs: number } {
  const { producerId, firstNumber, recordCount } = batch;
  const latestMs = nowMs + MAX_DELAY_MS + SKEW_MS;
  const entries: (DueKey & { position: number })[] = [];
  for (let position = 0; position < records.length; position = recordEnd(records, position)) {
    const dueMs = readDueMs(records, position);
    if (dueMs === undefined || !(dueMs <= latestMs))
      throw new MetaqError('MALFORMED_BATCH', "A message is not due within a year, by the broker's clock.");
    entries.push({ dueMs, number: firstNumber + readRecordNumber(records, position), position });
  }
  entries.sort((a, b) => a.dueMs - b.dueMs || a.number - b.number);

  const page = Buffer.allocUnsafe(records.length + recordCount * (ENTRY_RECORD - DUE_BYTES));
  let at = 0;
  for (const { dueMs, number, position } of entries) {
    page.writeDoubleLE(dueMs, at);
    page.writeDoubleLE(number, at + NUMBER);
    page.writeDoubleLE(producerId, at + PRODUCER_ID);
    page.writeUIntLE(topicId, at + TOPIC_ID, 6);
    page.writeUInt16LE(index, at + INDEX);
    const bytes = records.copy(page, at + ENTRY_RECORD, position, recordEnd(records, position) - DUE_BYTES);
    page.writeUInt32LE(bytes, at + ENTRY_RECORD);
    at += ENTRY_RECORD + bytes;
  }
  return { bytes: page, lastDueMs: (entries.at(-1) as DueKey).dueMs };
}
