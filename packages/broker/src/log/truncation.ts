import { ifMissing } from './disk/disk.ts';
import type { LocalLog } from './local-log.ts';
import type { PartitionLog } from './partition-log.ts';
import type { Segment } from './segment/segment.ts';
import { findOffset } from './segment/segment-search.ts';
import type { Storage } from './storage.ts';

export interface Truncation<Log = PartitionLog> {
  readonly log: Log;
  readonly offset: number;
}

/** Truncates logs. A crash at any step leaves each log whole, with an end between its old end and its new one. */
export async function truncateLogs(
  { disk, logger, bounds }: Storage,
  truncations: readonly Truncation<LocalLog>[],
  checkpoint: () => Promise<void>,
): Promise<void> {
  // After this checkpoint, no batch of these logs is left in the write cache or the journal.
  await checkpoint();
  const dropped: Segment[] = [];
  for (const { log, offset } of truncations) {
    const fields = { partition: log.key, fromOffset: offset, toOffset: log.endOffset };
    logger.warn(fields, 'Dropping messages that the leader does not have');
    const segment = log.segmentAt(offset);
    const position = segment ? ((await findOffset(segment, offset))?.position ?? segment.sizeBytes) : 0;
    dropped.push(...log.truncate(offset, position));
    await log.activeSegment.index.remove();
    // If a power cut brought the index back, recovery would take its entries as evidence of lost messages.
    await disk.syncFolder(log.spec.folder).catch(ifMissing(undefined));
    bounds.update(log);
  }
  // The new ends are stored before the files are cut, or a recovery would take the missing bytes for damage.
  await bounds.flush();
  await checkpoint();
  for (const segment of dropped.reverse()) await segment.erase();
  for (const { log } of truncations) await log.activeSegment.cutFile();
}
