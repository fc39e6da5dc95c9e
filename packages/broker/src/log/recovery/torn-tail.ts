/**
 * Tells damage from a torn write, for bad bytes beyond the log's recorded end. A torn write was never acknowledged, and
 * is cut without a gap. Whole batches of the same round may follow it, so a later batch alone proves nothing.
 */
import { Batch, MIN_BATCH_BYTES, stampedLengthAt } from '@metaq/common/records';
import type { LocalLog } from '../local-log.ts';
import type { Segment } from '../segment/segment.ts';
import { scan } from '../segment/segment-scan.ts';

export interface TailDiagnosis {
  isDamaged: boolean;
  /** This is the base offset of the first intact batch after the bad bytes, if there is one. */
  nextOffset: number | undefined;
}

const SECTOR_BYTES = 512;
const EMPTY_SECTOR = Buffer.alloc(SECTOR_BYTES);

/** Examines the bytes beyond the log's end, in the active segment's file and then in the files of `later`. */
export async function examineTail(log: LocalLog, later: readonly Segment[]): Promise<TailDiagnosis> {
  const { nextOffset, isAcknowledged } = await readLaterBatches(log, later);
  return { nextOffset, isDamaged: isAcknowledged || (await isAltered(log, nextOffset !== undefined)) };
}

/**
 * A batch says which of its producer's earlier batches had been answered when it was sent. If one of those lies beyond
 * the log's end, then the round with the bad bytes had been synced.
 */
async function readLaterBatches(
  log: LocalLog,
  later: readonly Segment[],
): Promise<{ nextOffset: number | undefined; isAcknowledged: boolean }> {
  let nextOffset: number | undefined;
  let isAcknowledged = false;
  /** Maps each producer id to the first of its sequence numbers that the log lacks. */
  const firstMissing = new Map<number, number>();
  const visit = (batch: Batch): boolean => {
    const { baseOffset, producerId, sequence, lowestAwaited, kind, extensions } = batch;
    if (baseOffset <= log.endOffset) return true;
    nextOffset ??= baseOffset;
    // A Kafka producer does not say what it has had answered.
    if (kind !== 'data' || batch.isFromKafka || extensions.release !== undefined) return true;
    const last = log.producers.lastSequenceOf(producerId);
    const missing = firstMissing.get(producerId) ?? (last === undefined ? sequence : last + 1);
    firstMissing.set(producerId, missing);
    isAcknowledged = lowestAwaited > missing;
    return !isAcknowledged;
  };
  for (const segment of [log.activeSegment, ...later])
    if (!isAcknowledged)
      await scan(segment, { start: segment.sizeBytes, end: await segment.fileBytes() }, visit);
  return { nextOffset, isAcknowledged };
}

/**
 * Whether the batch at the log's end was written whole and has changed since. A power cut leaves each sector old or new,
 * and a segment's old bytes are zeros. So a torn batch is cut short by the end of the file, or has an empty sector.
 */
async function isAltered(
  { activeSegment: active, endOffset }: LocalLog,
  isFollowed: boolean,
): Promise<boolean> {
  const position = active.sizeBytes;
  const tailBytes = (await active.fileBytes()) - position;
  if (tailBytes < MIN_BATCH_BYTES) return false;
  const header = Buffer.alloc(MIN_BATCH_BYTES);
  await active.read(header, position);
  const length = stampedLengthAt(header, 0);
  const isNext = new Batch(header).baseOffset === endOffset;
  if (length !== undefined)
    return isNext && length <= tailBytes && !(await hasEmptySector(active, position, length));
  // Bytes that do not look like the next batch are no evidence that its offsets were used.
  const isBatch = isFollowed || isNext || header.readUInt32LE(4) === tailBytes;
  return isBatch && !(await hasEmptySector(active, position, MIN_BATCH_BYTES));
}

/** Resolves to whether any of the sectors that hold these bytes has only zeros from `position` on. */
async function hasEmptySector(segment: Segment, position: number, length: number): Promise<boolean> {
  const bytes = Buffer.alloc(Math.ceil((position + length) / SECTOR_BYTES) * SECTOR_BYTES - position);
  await segment.read(bytes, position);
  for (let end = bytes.length; end > 0; end -= SECTOR_BYTES) {
    const part = bytes.subarray(Math.max(0, end - SECTOR_BYTES), end);
    if (part.equals(EMPTY_SECTOR.subarray(0, part.length))) return true;
  }
  return false;
}
