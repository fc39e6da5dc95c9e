import { ifMissing } from './disk/disk.ts';
import type { EndNotes } from './end-notes.ts';
import { cutFile, discardFile } from './file-cut.ts';
import type { PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import { findOffset } from './segment-search.ts';

export interface Truncation {
  readonly log: PartitionLog;
  readonly offset: number;
}

/** Cuts logs back. A crash at any step leaves each log whole, and somewhere between its old end and its new one. */
export async function truncateLogs(
  cuts: readonly Truncation[],
  notes: EndNotes,
  checkpoint: () => Promise<void>,
): Promise<void> {
  // Afterwards nothing of these logs is in the cache or the journal.
  await checkpoint();
  const dropped: Segment[] = [];
  for (const { log, offset } of cuts) {
    log.storage.logger.warn(
      { partition: log.key, fromOffset: offset, toOffset: log.endOffset },
      'Dropping messages that the leader does not have',
    );
    const segment = log.segmentAt(offset);
    const position = segment ? ((await findOffset(segment, offset))?.position ?? segment.sizeBytes) : 0;
    dropped.push(...log.dropFrom(offset, position));
    await log.active.index.remove();
    // An index that a power cut brought back would be evidence of the offsets that were cut.
    await log.storage.disk.syncFolder(log.spec.folder).catch(ifMissing(undefined));
    notes.note(log);
  }
  // Both first, or a recovery would take the missing bytes for damage.
  await notes.flush();
  await checkpoint();
  for (const segment of dropped.reverse()) await discardFile(segment);
  for (const { log } of cuts) await cutFile(log.active);
}
