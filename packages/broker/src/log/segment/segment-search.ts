/** Finds a batch in a segment by offset or by time, with the index as a hint. */
import { KIB, MIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Segment } from './segment.ts';
import type { IndexEntry } from './segment-index.ts';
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

async function rebuildIndex(segment: Segment): Promise<void> {
  const { index, durableBytes: end } = segment;
  segment.storage.logger.warn({ file: segment.path }, 'Rebuilding the index of a segment');
  try {
    await index.remove();
    await scan(segment, { start: 0, end }, (batch, position) => {
      index.add(batch, position);
      return true;
    });
    await index.save(end);
  } catch (error) {
    rebuilds.delete(segment);
    throw error;
  }
}
