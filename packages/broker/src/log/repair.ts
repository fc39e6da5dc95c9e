import type { Batch } from '@metaq/common/records';
import type { LocalLog } from './local-log.ts';
import type { Hole } from './partition-log.ts';
import type { Segment } from './segment/segment.ts';
import { dropOutdatedIndex, findOffset } from './segment/segment-search.ts';

/** Writes another replica's copy of batches over the start of a hole. Resolves to whether the hole has changed. */
export async function patchHole(log: LocalLog, hole: Hole, offered: readonly Batch[]): Promise<boolean> {
  const fromOffset = offered[0]?.baseOffset ?? 0;
  const segment = log.segmentAt(fromOffset);
  if (!segment || !log.holes.includes(hole)) return false;
  const position = await positionOf(segment, fromOffset);
  if (position === undefined) {
    // The previous batch is damaged too. The hole must include it, since positions are counted from an intact batch.
    const grows = log.holes.includes(hole) && hole.fromOffset >= fromOffset;
    if (grows) log.addHole(fromOffset - 1, hole.toOffset);
    return grows;
  }

  // Replicas roll their segments at different offsets, so the offered batches may belong to several segments here.
  const batches = offered.filter((batch) => log.segmentAt(batch.baseOffset) === segment);
  const { endOffset } = batches[batches.length - 1] as Batch;
  const bytes = Buffer.concat(batches.map((batch) => batch.bytes));
  const end = position + bytes.length;
  const next = await findOffset(segment, endOffset);
  if (end > (next?.position ?? (segment === log.activeSegment ? segment.sizeBytes : end))) return false;

  await segment.writeDurably([{ bytes, position }]);
  log.fillHole(hole, batches, segment, end);
  await dropOutdatedIndex(segment, batches, position);
  const fields = { partition: log.key, fromOffset, toOffset: endOffset };
  if (offered[0]?.kind === 'gap') log.storage.logger.error(fields, 'No replica has these damaged messages');
  else log.storage.logger.info(fields, 'Repaired messages from another replica');
  return true;
}

async function positionOf(segment: Segment, offset: number): Promise<number | undefined> {
  if (offset === segment.baseOffset) return 0;
  const before = await findOffset(segment, offset - 1);
  return before?.endOffset === offset ? before.endPosition : undefined;
}
