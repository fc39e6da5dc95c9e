/** Keeps a time that was given as a number, such as `Date.now()`, from being taken for an offset. */
import {
  type FetchRequest,
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  timeInNumber,
} from '@metaq/common/protocol';

export interface PartitionExtent {
  ref: PartitionRef;
  endOffset: number;
  fetch(request: FetchRequest): Promise<{ reply: ReplyOf<'fetch'> }>;
}

/** No partition has held this many messages, so a longer gap is the jump that offsets make after an accepted loss. */
const MAX_REAL_GAP = 2 ** 42;

/** Throws if `offset` looks like a time, and none of these partitions has ever reached that offset. */
export async function refuseTimeAsOffset(
  offset: number,
  partitions: Iterable<PartitionExtent>,
): Promise<void> {
  const time = timeInNumber(offset);
  if (time === undefined) return;
  for (const partition of partitions) if (await hasReached(partition, offset)) return;
  throw new MetaqError(
    'OFFSET_OUT_OF_RANGE',
    `No message has had the offset ${offset}, and that number looks like a time. ` +
      `If you mean a time, write it as ${time}, or pass a Date.`,
  );
}

async function hasReached({ ref, endOffset, fetch }: PartitionExtent, offset: number): Promise<boolean> {
  if (offset > endOffset) return false;
  if (endOffset - offset <= MAX_REAL_GAP) return true;
  const { reply } = await fetch({
    partitions: [[...ref, offset]],
    maxBytes: 1,
    partitionMaxBytes: 1,
    waitMs: 0,
  });
  const [fetched] = reply.partitions;
  if (fetched === undefined || fetched.length === 2) return false;
  const gap = fetched[5];
  return gap === undefined || gap.toOffset - offset <= MAX_REAL_GAP;
}
