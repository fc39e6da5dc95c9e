import { isDiskFull } from '../disk/disk.ts';
import type { EndNotes } from '../end-notes.ts';
import type { PartitionLog } from '../partition-log.ts';
import type { Segment } from '../segment.ts';
import { archiveSegment } from './archive.ts';

export interface RetentionPolicy {
  action: 'delete' | 'archive';
  ageMs: number;
  compress?: boolean;
  /** At least this much is kept, if it is young enough. */
  retentionBytes?: number;
  /** Nothing from this offset on expires. */
  keepFrom?: number;
}

type Sized = Pick<Segment, 'sizeBytes' | 'firstTimeMs' | 'lastTimeMs'>;

/** A message goes only with its whole segment, so a segment spans at most this share of the age or the size. */
export const SEGMENTS_PER_RETENTION = 4;

/** Whether to close the active segment, so that a quiet partition's messages expire too. */
export function isDueToRoll(
  { sizeBytes, firstTimeMs }: Sized,
  { ageMs }: RetentionPolicy,
  nowMs: number,
): boolean {
  return sizeBytes > 0 && nowMs - firstTimeMs >= ageMs / SEGMENTS_PER_RETENTION;
}

/** How many of the oldest segments have expired. The last, which is active, never has. */
export function countExpired(segments: readonly Sized[], policy: RetentionPolicy, nowMs: number): number {
  const { ageMs, retentionBytes = Number.POSITIVE_INFINITY } = policy;
  let laterBytes = segments.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  return segments.findIndex(({ sizeBytes, lastTimeMs }, index) => {
    laterBytes -= sizeBytes;
    return index === segments.length - 1 || (nowMs - lastTimeMs < ageMs && laterBytes < retentionBytes);
  });
}

export function compressesArchives({ action, compress }: RetentionPolicy): boolean {
  return action === 'archive' && compress === true;
}

/** Deletes or archives what has expired. Deleting needs no free space. */
export async function applyRetention(
  log: PartitionLog,
  notes: EndNotes,
  policy: RetentionPolicy,
  nowMs: number,
): Promise<void> {
  if (isDueToRoll(sizeAndTimesOf(log.active), policy, nowMs)) log.roll();
  const endOffset = Math.min(endOfExpired(log, policy, nowMs), policy.keepFrom ?? log.endOffset);
  let count = Math.max(
    0,
    log.segments.findLastIndex(({ baseOffset }) => baseOffset <= endOffset),
  );
  if (policy.action === 'archive') count = await completeFiles(log.segments.slice(0, count));
  if (count > 0) {
    const fromOffset = log.startOffset;
    log.expired.push(...log.dropBefore((log.segments[count] as Segment).baseOffset));
    log.storage.logger.info(
      { partition: log.spec.name, fromOffset, toOffset: log.startOffset, action: policy.action },
      'Messages have reached the end of their retention',
    );
  }
  await disposeOfExpired(log, notes, policy);
}

/** The base offset of the first segment that has not expired by its age or by the log's size. */
export function endOfExpired(log: PartitionLog, policy: RetentionPolicy, nowMs: number): number {
  return (log.segments[countExpired(log.segments.map(sizeAndTimesOf), policy, nowMs)] as Segment).baseOffset;
}

function sizeAndTimesOf(segment: Segment): Sized {
  return {
    sizeBytes: segment.sizeBytes,
    firstTimeMs: segment.plausibleTimeMs(segment.firstTimeMs),
    lastTimeMs: segment.plausibleTimeMs(segment.lastTimeMs),
  };
}

/** Deletes the segments that hold nothing from `offset` on. */
export async function trimLog(log: PartitionLog, notes: EndNotes, offset: number): Promise<void> {
  if (offset === log.durableEnd && offset === log.endOffset) log.roll();
  const first = log.segmentAt(Math.min(offset, log.durableEnd));
  if (first) log.expired.push(...log.dropBefore(first.baseOffset));
  await disposeOfExpired(log, notes, { action: 'delete' });
}

async function disposeOfExpired(
  log: PartitionLog,
  notes: EndNotes,
  policy: Pick<RetentionPolicy, 'action'>,
): Promise<void> {
  if (log.expired.length === 0) return;

  // First, or a recovery would take the missing files for damage, and the journal would write them again.
  notes.note(log);
  await notes.flush().catch((error) => {
    if (!isDiskFull(error)) throw error;
  });
  for (const segment of [...log.expired]) {
    await segment.abandon();
    await segment.detach();
    await (policy.action === 'archive' ? archiveSegment(segment) : log.storage.disk.remove(segment.path));
    // A round that a full disk holds up may still need its batches, for the journal.
    if (!segment.hasWaiting) log.expired.splice(log.expired.indexOf(segment), 1);
  }
}

/** Writes out what waits for these segments, and says how many of them, from the first, are complete. */
async function completeFiles(segments: readonly Segment[]): Promise<number> {
  for (const [index, segment] of segments.entries()) {
    await segment.persist(segment.durableBytes).catch((error) => {
      if (!isDiskFull(error)) throw error;
    });
    if (segment.hasWaiting) return index;
  }
  return segments.length;
}
