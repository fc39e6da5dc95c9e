import type { Batch } from '@metaq/common/records';
import { LogReader } from './log-reader.ts';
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
  for (const batch of batches) {
    correctEpochs(log, batch);
    // What follows a gap lies nearer to the segment's start than readers remember.
    if (batch.kind === 'gap') log.reader = new LogReader(log);
    else log.producers.record(batch);
    if (batch.kind === 'gap' || batch.kind === 'seal')
      log.emptyOffsets.add(batch.baseOffset, batch.endOffset);
  }
  hole.fromOffset = endOffset;
  if (endOffset >= hole.toOffset) log.holes = log.holes.filter((other) => other !== hole);
  const fields = { partition: log.key, fromOffset, toOffset: endOffset };
  if (offered[0]?.kind === 'gap') log.storage.logger.error(fields, 'No replica has these damaged messages');
  else log.storage.logger.info(fields, 'Repaired messages from another replica');
  return true;
}

/** A recovery gives a hole the epoch of the batch after it. The hole's own batches may be older. */
function correctEpochs(log: PartitionLog, { epoch, baseOffset, endOffset }: Batch): void {
  const index = log.epochs.findLastIndex(([, startOffset]) => startOffset <= baseOffset);
  const [assumed = epoch, startOffset = 0] = log.epochs[index] ?? [];
  if (assumed <= epoch) return;
  log.epochs[index] = [assumed, endOffset];
  if (log.epochs[index - 1]?.[0] !== epoch) log.epochs.splice(index, 0, [epoch, startOffset]);
}

async function positionOf(segment: Segment, offset: number): Promise<number | undefined> {
  if (offset === segment.baseOffset) return 0;
  const before = await findOffset(segment, offset - 1);
  return before?.endOffset === offset ? before.endPosition : undefined;
}
