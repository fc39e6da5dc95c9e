import { ignoreDiskFull } from '../disk/disk.ts';
import type { LocalLog } from '../local-log.ts';
import type { PartitionLog, SegmentInfo } from '../partition-log.ts';
import type { Segment } from '../segment/segment.ts';

export interface RetentionPolicy {
  action: 'delete' | 'archive';
  ageMs: number;
  compress?: boolean;
  /** A partition keeps at least this many bytes, unless they expire by age. */
  retentionBytes?: number;
  /** No message from this offset on expires. */
  keepFrom?: number;
}

/** Messages expire only with their whole segment, so a segment spans at most a quarter of the retention's age or size. */
export const SEGMENTS_PER_RETENTION = 4;

export function compressesArchives({ action, compress }: RetentionPolicy): boolean {
  return action === 'archive' && compress === true;
}

/** Deletes or archives the log's expired segments. Deleting needs no free space. */
export async function applyRetention(log: LocalLog, policy: RetentionPolicy, nowMs: number): Promise<void> {
  const active = log.activeSegment;
  // The active segment never expires, so a quiet partition must roll for its messages to expire.
  const ageMs = nowMs - active.plausibleTimeMs(active.firstTimeMs);
  if (active.sizeBytes > 0 && ageMs >= policy.ageMs / SEGMENTS_PER_RETENTION) log.roll();
  const endOffset = Math.min(endOfExpired(log, policy, nowMs), policy.keepFrom ?? log.endOffset);
  let firstKept = log.segmentAt(endOffset) ?? log.firstSegment;
  if (policy.action === 'archive') firstKept = await flushBefore(log, firstKept);
  if (firstKept !== log.firstSegment) {
    const fromOffset = log.startOffset;
    log.expireBefore(firstKept.baseOffset);
    log.storage.logger.info(
      { partition: log.key, fromOffset, toOffset: log.startOffset, action: policy.action },
      'Messages have reached the end of their retention',
    );
  }
  await disposeOfExpired(log, policy.action);
}

/** Returns the base offset of the first segment that has not expired by its age or by the log's size. */
export function endOfExpired(log: PartitionLog, policy: RetentionPolicy, nowMs: number): number {
  const { ageMs, retentionBytes = Number.POSITIVE_INFINITY } = policy;
  let laterBytes = log.sizeBytes;
  const firstKept = log.segments.find((segment) => {
    laterBytes -= segment.sizeBytes;
    return nowMs - segment.plausibleTimeMs(segment.lastTimeMs) < ageMs && laterBytes < retentionBytes;
  });
  return ((firstKept ?? log.segments.at(-1)) as SegmentInfo).baseOffset;
}

/** Deletes the segments that lie wholly below `offset`. */
export async function trimLog(log: LocalLog, offset: number): Promise<void> {
  if (offset === log.durableEnd && offset === log.endOffset) log.roll();
  const firstKept = log.segmentAt(Math.min(offset, log.durableEnd));
  if (firstKept) log.expireBefore(firstKept.baseOffset);
  await disposeOfExpired(log, 'delete');
}

async function disposeOfExpired(log: LocalLog, action: RetentionPolicy['action']): Promise<void> {
  if (log.expiredSegments.size === 0) return;
  // The new start offset is stored first, or a recovery would take the missing files for damage and write them again.
  log.storage.bounds.update(log);
  await log.storage.bounds.flush().catch(ignoreDiskFull);
  for (const segment of [...log.expiredSegments]) {
    await segment.dispose(action);
    // A group commit that waits for disk space may still need the segment's batches for the journal.
    if (segment.unwritten.bytes === 0) log.forgetExpired(segment);
  }
}

/** Flushes the segments before `end`. Returns the first one whose file is still incomplete, or else `end`. */
async function flushBefore(log: LocalLog, end: Segment): Promise<Segment> {
  for (const segment of log.segments.slice(0, log.segments.indexOf(end))) {
    await segment.flush(segment.durableBytes).catch(ignoreDiskFull);
    if (segment.unwritten.bytes > 0) return segment;
  }
  return end;
}
