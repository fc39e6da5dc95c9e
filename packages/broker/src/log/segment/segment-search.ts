/** Finds a batch in a segment by offset, by append time or by its records' timestamps, with the index as a hint. */
import { KIB, MIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Segment } from './segment.ts';
import { type IndexEntry, maxTimestampOf, NO_TIMESTAMP } from './segment-index.ts';
import { scan } from './segment-scan.ts';

export interface BatchPosition {
  position: number;
  endPosition: number;
  baseOffset: number;
  endOffset: number;
}

interface SearchTarget {
  isAtOrAfter(entry: IndexEntry): boolean;
  isReachedBy(batch: Batch): boolean;
}

/** A crash loses only a few index entries. If a search has to scan more than this, the index is rebuilt. */
const MAX_WALK_BYTES = 8 * MIB;

const rebuilds = new WeakMap<Segment, Promise<void>>();

/** Finds the first intact batch that ends after `offset`. */
export function findOffset(segment: Segment, offset: number): Promise<BatchPosition | undefined> {
  return find(segment, {
    isAtOrAfter: (entry) => offset >= entry.offset,
    isReachedBy: (batch) => batch.endOffset > offset,
  });
}

/** Finds the first intact batch that was appended at `timeMs` or later. */
export function findTime(segment: Segment, timeMs: number): Promise<BatchPosition | undefined> {
  return find(segment, {
    isAtOrAfter: (entry) => timeMs > entry.timeMs,
    isReachedBy: (batch) => batch.appendTimeMs >= timeMs,
  });
}

/** Finds the first intact batch that ends after `fromOffset`, and has a record with `timestampMs` or a later timestamp. */
export function findTimestamp(
  segment: Segment,
  timestampMs: number,
  fromOffset: number,
): Promise<BatchPosition | undefined> {
  return find(segment, {
    isAtOrAfter: (entry) => timestampMs > entry.maxTimestampMs || fromOffset >= entry.offset,
    isReachedBy: (batch) => maxTimestampOf(batch) >= timestampMs && batch.endOffset > fromOffset,
  });
}

/** Returns the highest timestamp in the batches that overlap a range of offsets. */
export async function findMaxTimestamp(
  segment: Segment,
  fromOffset: number,
  endOffset: number,
): Promise<number> {
  const highestFrom = async (start: number, highest: number): Promise<number> => {
    await scan(segment, { start, end: segment.sizeBytes }, (batch) => {
      if (batch.baseOffset >= endOffset) return false;
      if (batch.endOffset > fromOffset) highest = Math.max(highest, maxTimestampOf(batch));
      return true;
    });
    return highest;
  };
  const isInRange = async (timestampMs: number): Promise<boolean> =>
    ((await findTimestamp(segment, timestampMs, fromOffset))?.baseOffset ?? endOffset) < endOffset;

  // The segment and its index each give an upper bound, which is the answer unless its record lies outside the range.
  const { maxTimestampMs } = segment;
  if (await isInRange(maxTimestampMs)) return maxTimestampMs;
  const hint = await segment.index.last(
    (entry) => entry.offset <= endOffset && entry.maxTimestampMs <= maxTimestampMs,
  );
  const bound = await highestFrom(hint?.position ?? 0, hint?.maxTimestampMs ?? NO_TIMESTAMP);
  return !hint || (await isInRange(bound)) ? bound : highestFrom(0, NO_TIMESTAMP);
}

async function find(segment: Segment, target: SearchTarget): Promise<BatchPosition | undefined> {
  const end = segment.sizeBytes;
  const hintFor = () => segment.index.last((entry) => entry.position < end && target.isAtOrAfter(entry));

  const first = await walk(segment, target, await hintFor(), end, MAX_WALK_BYTES);
  if (first !== 'bad-index') return first;
  if (!rebuilds.has(segment)) rebuilds.set(segment, rebuildIndex(segment));
  await rebuilds.get(segment);

  const second = await walk(segment, target, await hintFor(), end, Number.POSITIVE_INFINITY);
  if (second !== 'bad-index') return second;
  // The batch that the index entry points at has been damaged since the rebuild.
  rebuilds.delete(segment);
  return find(segment, target);
}

async function walk(
  segment: Segment,
  target: SearchTarget,
  hint: IndexEntry | undefined,
  end: number,
  maxBytes: number,
): Promise<BatchPosition | undefined | 'bad-index'> {
  const start = hint?.position ?? 0;
  let isConfirmed = hint === undefined;
  let result: BatchPosition | undefined | 'bad-index';
  await scan(segment, { start, end, chunkBytes: 128 * KIB }, (batch, position) => {
    const { baseOffset, endOffset, appendTimeMs } = batch;
    if (position === start && baseOffset === hint?.offset && appendTimeMs === hint.timeMs) isConfirmed = true;
    if (!isConfirmed) return false;
    const endPosition = position + batch.bytes.length;
    if (target.isReachedBy(batch)) result = { position, endPosition, baseOffset, endOffset };
    else if (position - start > maxBytes) result = 'bad-index';
    return result === undefined;
  });
  return isConfirmed ? result : 'bad-index';
}

/** Removes the index if it lacks the timestamps of batches that a repair has put back at `position`. */
export async function dropOutdatedIndex(
  segment: Segment,
  batches: readonly Batch[],
  position: number,
): Promise<void> {
  const highest = batches.reduce((max, batch) => Math.max(max, maxTimestampOf(batch)), NO_TIMESTAMP);
  if (!(await segment.index.last((entry) => entry.position > position && entry.maxTimestampMs < highest)))
    return;
  await segment.index.remove();
  rebuilds.delete(segment);
}

async function rebuildIndex(segment: Segment): Promise<void> {
  const { index, durableBytes: end } = segment;
  segment.storage.logger.warn({ file: segment.path }, 'Rebuilding the index of a segment');
  try {
    await index.remove();
    let maxTimestampMs = NO_TIMESTAMP;
    await scan(segment, { start: 0, end }, (batch, position) => {
      index.add(batch, position, maxTimestampMs);
      maxTimestampMs = Math.max(maxTimestampMs, maxTimestampOf(batch));
      return true;
    });
    await index.save(end);
  } catch (error) {
    rebuilds.delete(segment);
    throw error;
  }
}
