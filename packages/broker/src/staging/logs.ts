/**
 * The staging logs are internal: they belong to no topic, so clients and retention never see them, but they are
 * replicated like partitions.
 *
 * Tier 0 is the event log. It holds batches as they arrive, and events that record their releases and merges. Tiers 1 to
 * 3 hold delayed messages in runs that are sorted by due time.
 */
import { join } from 'node:path';
import { MIB, type PartitionRef } from '@metaq/common/protocol';
import { Batch, type BatchFields } from '@metaq/common/records';
import { crc32 } from '@node-rs/crc32';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { PartitionLog, PartitionSpec } from '../log/partition-log.ts';

/** The topic id of the staging logs. No real topic has it. */
const STAGING_ID = 0;
/** Segments are small, because disk space is freed only when everything in a segment has been released. */
const SEGMENT_BYTES = 8 * MIB;
/** The most series of sequence numbers that the event log remembers. A producer has up to two for each partition. */
const MAX_SEQUENCE_SERIES = 100_000;

export const TIERS = [0, 1, 2, 3] as const;

/** Returns the folder of the staging logs, which is created when the first batch is staged. */
export function stagingFolder(dataFolder: string): string {
  return join(dataFolder, 'staging');
}

export function stagingSpecs(dataFolder: string): PartitionSpec[] {
  return TIERS.map((index) => ({
    topicId: STAGING_ID,
    index,
    name: `staging ${index}`,
    folder: join(stagingFolder(dataFolder), String(index)),
    segmentBytes: SEGMENT_BYTES,
    maxProducers: MAX_SEQUENCE_SERIES,
    isStaging: true,
  }));
}

export function stagingLog(store: OpenLogStore, tier: number): PartitionLog {
  return store.log(STAGING_ID, tier) as PartitionLog;
}

/** Returns a copy of the batch that contains `offset`, or undefined if it cannot be read. */
export async function batchAt(log: PartitionLog, offset: number): Promise<Batch | undefined> {
  const { batches, buffer } = await log.read(offset, offset + 1, 0);
  const batch = batches[0] && new Batch(Buffer.from(batches[0].bytes));
  log.pool.give(buffer);
  return batch;
}

/**
 * Returns the fields by which the first staging log detects retries of a producer's batch. A producer has one series
 * of sequence numbers for each partition's delayed batches and one for its transactional ones. They all share this
 * log, so each series gets a producer id of its own, which is never 0. A transactional batch of version 0.1.0 has none.
 */
export function sequencingOf(
  { producerId, sequence, lowestAwaited, extensions: { transaction } }: Batch,
  [topicId, index]: PartitionRef,
): Pick<BatchFields, 'producerId' | 'sequence' | 'lowestAwaited'> | undefined {
  if (transaction && !transaction[4]) return undefined;
  const scattered = (Math.floor(producerId / 2 ** 32) % 2 ** 20) * 2 ** 32 + crc32(String(producerId));
  const series = (topicId % 2 ** 35) * 2 ** 16 + (transaction ? 2 ** 15 : 0) + index;
  return { producerId: 1 + scattered + series, sequence, lowestAwaited };
}
