/** Finds committed records by their own timestamps. Those are set by producers, and need not rise with the offsets. */
import { Batch, readCreatedAt, recordEnd, unpackBatchOffThread } from '@metaq/common/records';
import type { PartitionLog } from '../log/partition-log.ts';
import { checkNotRepairing } from './fetch.ts';

export interface TimestampedOffset {
  offset: number;
  timestampMs: number;
}

/** Finds the first record that has this timestamp or a later one. */
export async function findFirstFrom(
  log: PartitionLog,
  timestampMs: number,
  endOffset = log.highWatermark,
): Promise<TimestampedOffset | undefined> {
  // The first batch that the index finds has the record, unless that record lies below the log's start.
  for (let offset = log.startOffset; offset < endOffset; ) {
    const baseOffset = (await log.findTimestamp(timestampMs, offset)) ?? endOffset;
    if (baseOffset >= endOffset) break;
    const { records, nextOffset } = await readTimestamps(log, Math.max(baseOffset, offset));
    const found = records.find((record) => record.timestampMs >= timestampMs);
    if (found) return found;
    offset = nextOffset;
  }
  return undefined;
}

/** Finds the first of the records that have the highest timestamp. */
export async function findHighestTimestamp(log: PartitionLog): Promise<TimestampedOffset | undefined> {
  const { startOffset, highWatermark } = log;
  if (startOffset >= highWatermark) return undefined;
  // The log may start inside a batch, whose header then also counts the deleted records.
  const { records, nextOffset } = await readTimestamps(log, startOffset);
  const ofTheRest = await log.maxTimestamp(nextOffset, highWatermark);
  const highest = records.reduce((max, { timestampMs }) => Math.max(max, timestampMs), ofTheRest);
  return findFirstFrom(log, highest, highWatermark);
}

/** Reads the timestamps from `offset` to the end of its batch. */
async function readTimestamps(
  log: PartitionLog,
  offset: number,
): Promise<{ records: TimestampedOffset[]; nextOffset: number }> {
  const { stored, nextOffset } = await log.inspect(
    offset,
    offset + 1,
    ({ batches: [first], nextOffset, hole }) => {
      checkNotRepairing(log, hole);
      return { stored: first?.kind === 'data' && new Batch(Buffer.from(first.bytes)), nextOffset };
    },
  );
  const found: TimestampedOffset[] = [];
  if (!stored) return { records: found, nextOffset: Math.max(nextOffset, offset + 1) };
  const batch = await unpackBatchOffThread(stored);
  const { records, baseOffset, endOffset } = batch;
  // A record without a timestamp is never found, as in Kafka.
  const times = { baseTimestampMs: batch.baseTimestampMs, appendTimeMs: -1 };
  for (let at = baseOffset, position = 0; at < endOffset; at++, position = recordEnd(records, position))
    if (at >= offset) found.push({ offset: at, timestampMs: readCreatedAt(times, records, position) });
  return { records: found, nextOffset };
}
