/** Reads a range of one partition in either direction, with little in memory at a time. */
import type { ClusterClient } from '@metaq/common/client';
import { fromWireError, type Gap, KIB, MetaqError, MIB } from '@metaq/common/protocol';
import { type Batch, intactBatchAt } from '@metaq/common/records';
import type { PartitionLocation } from './nodes.ts';
import { askLeader } from './requests.ts';

/**
 * The range of offsets that one batch or one gap of lost messages covers. A batch may be a marker, which holds no
 * messages. A range with neither holds dead letters that the user has no right to read.
 */
export interface LogExtent {
  startOffset: number;
  endOffset: number;
  batch?: Batch;
  gap?: Gap;
}

/** Fetches at least one extent. The first contains `offset`, and if it is a gap it begins at `offset`. */
export type ReadLog = (offset: number, maxBytes: number) => Promise<LogExtent[]>;

/** Most scans end within a few messages, so fetches start small and grow. */
const FIRST_FETCH_BYTES = 64 * KIB;
const MAX_FETCH_BYTES = MIB;
const MAX_WINDOW_BYTES = 8 * MIB;

export function logReader(
  cluster: ClusterClient,
  location: PartitionLocation,
  signal?: AbortSignal,
): ReadLog {
  const { brokerId, topicId, index } = location;
  return async (offset, maxBytes) => {
    if (signal?.aborted) throw signal.reason;
    const { reply, body } = await askLeader(cluster, brokerId, 'fetch', {
      partitions: [[topicId, index, offset]],
      maxBytes,
      partitionMaxBytes: maxBytes,
      waitMs: 0,
    });
    const [fetched] = reply.partitions;
    if (fetched?.length === 2) throw fromWireError(fetched[1]);
    const gap = fetched?.[5];
    const extents: LogExtent[] = gap ? [{ startOffset: offset, endOffset: gap.toOffset, gap }] : [];
    const passTo = (endOffset: number): void => {
      const startOffset = extents.at(-1)?.endOffset ?? offset;
      if (startOffset < endOffset) extents.push({ startOffset, endOffset });
    };
    for (let position = 0; position < body.length; ) {
      const batch = intactBatchAt(body, position);
      if (!batch)
        throw new MetaqError('CORRUPT_BATCH', `A batch from broker ${brokerId} fails its checksum.`);
      passTo(batch.baseOffset);
      extents.push({ startOffset: batch.baseOffset, endOffset: batch.endOffset, batch });
      position += batch.bytes.length;
    }
    if (fetched) passTo(fetched[2]);
    if (extents.length > 0 && extents.every(({ endOffset }) => endOffset > offset)) return extents;
    throw new MetaqError('BROKER_UNAVAILABLE', `Broker ${brokerId} is waiting for its other replicas.`);
  };
}

/** Yields the extents from `start` up to `end`. The first and the last may reach beyond that range. */
export async function* scanForwards(read: ReadLog, start: number, end: number): AsyncGenerator<LogExtent[]> {
  for (let offset = start, maxBytes = FIRST_FETCH_BYTES; offset < end; ) {
    const extents = await read(offset, maxBytes);
    yield extents.filter(({ startOffset }) => startOffset < end);
    offset = (extents.at(-1) as LogExtent).endOffset;
    maxBytes = Math.min(4 * maxBytes, MAX_FETCH_BYTES);
  }
}

/**
 * Yields the extents in reverse. A log can only be fetched forwards, so this reads a window of offsets before `end` and
 * then steps back. The window widens while it holds few bytes, and narrows when it would hold too many.
 */
export async function* scanBackwards(read: ReadLog, start: number, end: number): AsyncGenerator<LogExtent[]> {
  for (let before = end, width = 32; before > start; ) {
    const window: LogExtent[] = [];
    let bytes = 0;
    for await (const extents of scanForwards(read, Math.max(start, before - width), before)) {
      for (const extent of extents) {
        window.push(extent);
        bytes += extent.batch?.bytes.length ?? 0;
      }
      if (bytes > MAX_WINDOW_BYTES) break;
    }
    const unread = before - (window.at(-1) as LogExtent).endOffset;
    if (unread > 0) {
      width = Math.ceil(unread / 2);
      continue;
    }
    const first = window[0] as LogExtent;
    if (first.gap) first.startOffset = await startOfGap(read, start, first);
    yield window.reverse();
    before = first.startOffset;
    if (bytes < MAX_FETCH_BYTES) width *= 4;
  }
}

/** Finds where a gap starts by binary search, since brokers report only its end and it can span 2^46 offsets. */
async function startOfGap(read: ReadLog, start: number, gap: LogExtent): Promise<number> {
  let [low, high] = [start, gap.startOffset];
  while (low < high) {
    const middle = low + Math.floor((high - low) / 2);
    const [found] = (await read(middle, 1)) as [LogExtent];
    if (found.gap && found.endOffset >= gap.endOffset) high = middle;
    else low = found.endOffset;
  }
  return high;
}
