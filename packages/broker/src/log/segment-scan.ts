/** Reads whole, verified batches out of a segment, and passes over whatever is not one. */
import { KIB, MIB } from '@metaq/common/protocol';
import { type Batch, intactBatchAt, MIN_BATCH_BYTES, stampedLengthAt } from '@metaq/common/records';
import { type Admit, NotAdmitted } from './large-reads.ts';
import type { Segment } from './segment.ts';

/** Intact batches that follow each other in both position and offset. */
export interface Run {
  position: number;
  batches: [Batch, ...Batch[]];
  /** Holds the batches from its first byte on. The caller gives it back to the pool. */
  buffer: Buffer;
}

const SEARCH_BYTES = 64 * KIB;

/** The first run from `start` on. It is longer than `maxBytes` only if its one batch is, and `admit` agrees. */
export async function readRun(
  segment: Segment,
  start: number,
  end: number,
  maxBytes: number,
  admit?: Admit,
): Promise<Run | undefined> {
  const { pool } = segment.storage;
  let wantedBytes = Math.max(maxBytes, MIN_BATCH_BYTES);
  for (let position = start; end - position >= MIN_BATCH_BYTES; ) {
    const length = Math.min(wantedBytes, end - position);
    const buffer = pool.take(length);
    const bytes = buffer.subarray(0, length);
    await segment.read(bytes, position);
    const batches = leadingBatches(bytes);
    if (batches.length > 0) return { position, batches: batches as Run['batches'], buffer };

    const claimed = stampedLengthAt(bytes, 0);
    const isCutShort = claimed !== undefined && claimed > length && position + claimed <= end;
    if (isCutShort) {
      wantedBytes = claimed;
    } else {
      // An intact stamp says where its damaged batch ends. Without one, only a search can find the next.
      position += claimed ?? distanceToNextStamp(bytes);
      wantedBytes = Math.max(maxBytes, SEARCH_BYTES);
    }
    pool.give(buffer);
    if (isCutShort && admit?.(claimed) === false) throw new NotAdmitted(claimed);
  }
  return undefined;
}

/** Shows `visit` each intact batch, valid only during the call, until it returns false. */
export async function scan(
  segment: Segment,
  { start, end, chunkBytes = MIB }: { start: number; end: number; chunkBytes?: number },
  visit: (batch: Batch, position: number) => boolean | Promise<boolean>,
): Promise<void> {
  let position = start;
  /** Says whether to go on. */
  const visitRun = async (admit?: Admit): Promise<boolean> => {
    const run = await readRun(segment, position, end, chunkBytes, admit);
    if (!run) return false;
    position = run.position;
    let goesOn = true;
    for (const batch of run.batches) {
      const verdict = visit(batch, position);
      goesOn = typeof verdict === 'boolean' ? verdict : await verdict;
      if (!goesOn) break;
      position += batch.bytes.length;
    }
    segment.storage.pool.give(run.buffer);
    return goesOn;
  };
  while (await segment.storage.scans.run(visitRun));
}

function leadingBatches(bytes: Buffer): Batch[] {
  const batches: Batch[] = [];
  let position = 0;
  let batch = intactBatchAt(bytes, 0);
  while (batch) {
    batches.push(batch);
    position += batch.bytes.length;
    const next = intactBatchAt(bytes, position);
    batch = next?.baseOffset === batch.endOffset ? next : undefined;
  }
  return batches;
}

/** Or to where one could still begin, if `bytes` holds none. */
function distanceToNextStamp(bytes: Buffer): number {
  let distance = 1;
  while (distance + MIN_BATCH_BYTES <= bytes.length && stampedLengthAt(bytes, distance) === undefined)
    distance++;
  return distance;
}
