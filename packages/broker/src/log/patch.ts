import type { Batch } from '@metaq/common/protocol';
import type { Hole, PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import { findOffset } from './segment-search.ts';

/** Writes another replica's copy of batches over the start of a hole. Resolves to whether the hole has changed. */
export async function patchHole(log: PartitionLog, hole: Hole, offered: readonly Batch[]): Promise<boolean> {
  const fromOffset = offered[0]?.baseOffset ?? 0;
  const segment = log.segmentAt(fromOffset);
  if (!segment || !log.holes.includes(hole)) return false;
  const position = await positionOf(segment, fromOffset);
  if (position === undefined) {
    // The batch before is damaged too, and only from an intact one can a position be counted.
    const hasGrown = hole.fromOffset >= fromOffset;
    hole.fromOffset = Math.min(hole.fromOffset, fromOffset - 1);
    return hasGrown;
  }

  // Replicas roll their segments at different offsets.
  const batches = offered.filter((batch) => log.segmentAt(batch.baseOffset) === segment);
  const { endOffset } = batches[batches.length - 1] as Batch;
  let end = position;
  const placed = batches.map(({ bytes }) => {
    end += bytes.length;
    return { bytes, position: end - bytes.length };
  });
  const next = await findOffset(segment, endOffset);
  if (end > (next?.position ?? (segment === log.active ? segment.sizeBytes : end))) return false;

  await segment.writeDurably(placed);
  segment.sizeBytes = Math.max(segment.sizeBytes, end);
  segment.durableBytes = Math.max(segment.durableBytes, end);
  for (const batch of batches) log.producers.record(batch);
  hole.fromOffset = endOffset;
  if (endOffset >= hole.toOffset) log.holes = log.holes.filter((other) => other !== hole);
  log.storage.logger.info(
    { partition: log.key, fromOffset, toOffset: endOffset },
    'Repaired messages from another replica',
  );
  return true;
}

async function positionOf(segment: Segment, offset: number): Promise<number | undefined> {
  if (offset === segment.baseOffset) return 0;
  const before = await findOffset(segment, offset - 1);
  return before?.endOffset === offset ? before.endPosition : undefined;
}
