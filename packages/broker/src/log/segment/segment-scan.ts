/** Reads whole, verified batches from a segment, and skips any bytes that are not such a batch. */
import { KIB, MIB } from '@metaq/common/protocol';
import { type Batch, intactBatchAt, MIN_BATCH_BYTES, stampedLengthAt } from '@metaq/common/records';
import { type Admit, ReadNotAdmittedError } from '../large-reads.ts';
import type { Segment } from './segment.ts';

/** A chunk is a series of intact batches that are consecutive in both position and offset. */
export interface BatchChunk {
  position: number;
  batches: [Batch, ...Batch[]];
  /** The batches start at this buffer's first byte. The caller returns the buffer to the pool. */
  buffer: Buffer;
}

const SEARCH_BYTES = 64 * KIB;

/** Reads the first chunk from `start` on. It exceeds `maxBytes` only if it is one large batch that `admit` allows. */
export async function readChunk(
  segment: Segment,
  start: number,
  end: number,
  maxBytes: number,
  admit?: Admit,
): Promise<BatchChunk | undefined> {
  const { pool } = segment.storage;
  let wantedBytes = Math.max(maxBytes, MIN_BATCH_BYTES);
  for (let position = start; end - position >= MIN_BATCH_BYTES; ) {
    const length = Math.min(wantedBytes, end - position);
    const buffer = pool.take(length);
    const bytes = buffer.subarray(0, length);
    await segment.read(bytes, position);
    const batches = leadingBatches(bytes);
    if (batches.length > 0) return { position, batches: batches as BatchChunk['batches'], buffer };

    const claimed = stampedLengthAt(bytes, 0);
    const isCutShort = claimed !== undefined && claimed > length && position + claimed <= end;
    if (isCutShort) {
      wantedBytes = claimed;
    } else {
      // An intact header says where its damaged batch ends. Otherwise only a search can find the next batch.
      position += claimed ?? distanceToNextStamp(bytes);
      wantedBytes = Math.max(maxBytes, SEARCH_BYTES);
    }
    pool.give(buffer);
    if (isCutShort && admit?.(claimed) === false) throw new ReadNotAdmittedError(claimed);
  }
  return undefined;
}

/** Passes each intact batch to `visit`, until that returns false. A batch is valid only during its call. */
export async function scan(
  segment: Segment,
  { start, end, chunkBytes = MIB }: { start: number; end: number; chunkBytes?: number },
  visit: (batch: Batch, position: number) => boolean | Promise<boolean>,
): Promise<void> {
  let position = start;
  const visitChunk = async (admit?: Admit): Promise<boolean> => {
    const chunk = await readChunk(segment, position, end, chunkBytes, admit);
    if (!chunk) return false;
    position = chunk.position;
    let goesOn = true;
    for (const batch of chunk.batches) {
      const verdict = visit(batch, position);
      goesOn = typeof verdict === 'boolean' ? verdict : await verdict;
      if (!goesOn) break;
      position += batch.bytes.length;
    }
    segment.storage.pool.give(chunk.buffer);
    return goesOn;
  };
  while (await segment.storage.scans.run(visitChunk));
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

/** Returns the distance to the next intact batch header, or to where one could still begin if `bytes` holds none. */
function distanceToNextStamp(bytes: Buffer): number {
  let distance = 1;
  while (distance + MIN_BATCH_BYTES <= bytes.length && stampedLengthAt(bytes, distance) === undefined)
    distance++;
  return distance;
}
