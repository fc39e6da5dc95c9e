import type { PartitionLog } from '../partition-log.ts';
import type { Segment } from '../segment.ts';

/**
 * Ends a log that has left its store. To whoever still holds it, retention seems to have taken all of it, and
 * every batch counts as committed, so that nobody waits for a replica that has discarded it too.
 */
export function retireLog(log: PartitionLog): Segment[] {
  log.isDiscarded = true;
  log.highWatermark = Number.MAX_SAFE_INTEGER;
  log.roll();
  const segments = [...log.expired.splice(0), ...log.dropBefore(log.endOffset)];
  log.wakeWatchers();
  return segments;
}

/** Needs no free space. */
export async function discardSegments(segments: readonly Segment[]): Promise<void> {
  for (const segment of segments) {
    await segment.abandon();
    await segment.detach();
    await segment.storage.disk.remove(segment.path);
  }
}
