/**
 * The store's internal logs. They belong to no topic, so clients and retention never see them, and every
 * replica has the same ones, so they are replicated like partitions.
 *
 * The first takes staged batches as they come, and notes of what became of them. Each of the others is a
 * tier of the schedule, and holds delayed messages in runs that are sorted by due time.
 */
import { join } from 'node:path';
import { MIB } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { OpenStore } from '../log/open-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { PartitionSpec } from '../log/storage.ts';

/** No topic has this id. */
const STAGING_ID = 0;
/** Small, since space comes back only when a whole segment has been released. */
const SEGMENT_BYTES = 8 * MIB;
/** A producer counts once for each partition that it sends delayed messages to. */
const MAX_SENDERS = 100_000;

export const TIERS = [0, 1, 2, 3] as const;

/** It is made when something is first staged. */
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
    maxProducers: MAX_SENDERS,
    isStaging: true,
  }));
}

export function stagingLog(store: OpenStore, tier: number): PartitionLog {
  return store.log(STAGING_ID, tier) as PartitionLog;
}

export function isStagingLog({ spec }: PartitionLog): boolean {
  return spec.topicId === STAGING_ID;
}

/** A copy of the batch that holds `offset`, unless it cannot be read. */
export async function batchAt(log: PartitionLog, offset: number): Promise<Batch | undefined> {
  const { batches, buffer } = await log.read(offset, offset + 1, 0);
  const batch = batches[0] && new Batch(Buffer.from(batches[0].bytes));
  log.pool.give(buffer);
  return batch;
}
