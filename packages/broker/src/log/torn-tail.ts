/**
 * Tells damage from a torn write, for bad bytes that no end note covers. A torn write was never acknowledged, and is cut
 * without a gap. It may be followed by whole batches of its own round, so a later batch alone proves nothing.
 */
import { Batch, MIN_BATCH_BYTES, stampedLengthAt } from '@metaq/common/records';
import { sizeOf } from './file-cut.ts';
import type { PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import { scan } from './segment-scan.ts';

export interface Tail {
  isDamaged: boolean;
  /** The base offset of the first whole batch after the bad bytes. */
  nextOffset: number | undefined;
}

const SECTOR_BYTES = 512;
const EMPTY_SECTOR = Buffer.alloc(SECTOR_BYTES);

/** Looks at what the active segment's file, and then the files of `later`, hold beyond the end of `log`. */
export async function examineTail(log: PartitionLog, later: readonly Segment[]): Promise<Tail> {
  const { nextOffset, isAcknowledged } = await readLaterBatches(log, later);
  return { nextOffset, isDamaged: isAcknowledged || (await isAltered(log, nextOffset !== undefined)) };
}

/**
 * A batch says which of its producer's earlier batches had been answered when it was sent. If one of those lies beyond
 * the log's end, then the round with the bad bytes had been synced.
 */
async function readLaterBatches(
  log: PartitionLog,
  later: readonly Segment[],
): Promise<{ nextOffset: number | undefined; isAcknowledged: boolean }> {
  let nextOffset: number | undefined;
  let isAcknowledged = false;
  /** By producer id: its first sequence that the log lacks. */
  const firstMissing = new Map<number, number>();
  const visit = ({ baseOffset, producerId, sequence, lowestAwaited, kind, extensions }: Batch): boolean => {
    if (baseOffset <= log.endOffset) return true;
    nextOffset ??= baseOffset;
    if (kind !== 'data' || extensions.release !== undefined) return true;
    const last = log.producers.lastSequenceOf(producerId);
    const missing = firstMissing.get(producerId) ?? (last === undefined ? sequence : last + 1);
    firstMissing.set(producerId, missing);
    isAcknowledged = lowestAwaited > missing;
    return !isAcknowledged;
  };
  for (const segment of [log.active, ...later])
    if (!isAcknowledged) await scan(segment, { start: segment.sizeBytes, end: await sizeOf(segment) }, visit);
  return { nextOffset, isAcknowledged };
}

/**
 * Whether the batch at the log's end was written whole and has changed since. A power cut leaves each sector old or new,
 * and a segment's old bytes are zeros. So a torn batch is cut short by the end of the file, or has an empty sector.
 */
async function isAltered({ active, endOffset }: PartitionLog, isFollowed: boolean): Promise<boolean> {
  const position = active.sizeBytes;
  const tailBytes = (await sizeOf(active)) - position;
  if (tailBytes < MIN_BATCH_BYTES) return false;
  const header = Buffer.alloc(MIN_BATCH_BYTES);
  await active.read(header, position);
  const length = stampedLengthAt(header, 0);
  const isNext = new Batch(header).baseOffset === endOffset;
  if (length !== undefined)
    return isNext && length <= tailBytes && !(await hasEmptySector(active, position, length));
  // Bytes that show no sign of the next batch are no evidence of its offsets.
  const isBatch = isFollowed || isNext || header.readUInt32LE(4) === tailBytes;
  return isBatch && !(await hasEmptySector(active, position, MIN_BATCH_BYTES));
}

/** Whether one of the sectors that hold these bytes has only zeros from `position` on. */
async function hasEmptySector(segment: Segment, position: number, length: number): Promise<boolean> {
  const bytes = Buffer.alloc(Math.ceil((position + length) / SECTOR_BYTES) * SECTOR_BYTES - position);
  await segment.read(bytes, position);
  for (let end = bytes.length; end > 0; end -= SECTOR_BYTES) {
    const part = bytes.subarray(Math.max(0, end - SECTOR_BYTES), end);
    if (part.equals(EMPTY_SECTOR.subarray(0, part.length))) return true;
  }
  return false;
}
