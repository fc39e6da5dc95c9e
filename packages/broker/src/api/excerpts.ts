import {
  type Batch,
  encodeBatch,
  fieldsOf,
  readableBatch,
  readOffsetDelta,
  readRecordHeaders,
  readRecordTag,
  recordEnd,
  version1,
} from '@metaq/common/records';
import type { HeaderFilter } from '../security/principal.ts';

/** Says which records of a batch a reader gets. */
export interface Selection {
  /** Records with other tags are left out if that saves enough bytes. */
  tags?: ReadonlySet<string | undefined> | undefined;
  /** Records whose headers this function refuses are always left out. */
  isAllowed?: HeaderFilter | undefined;
}

/** Consecutive records of a batch, by their indexes in it and their byte positions. Ends are exclusive. */
interface RecordRange {
  startIndex: number;
  endIndex: number;
  start: number;
  end: number;
}

/** Sending fewer unwanted bytes than this costs less than cutting them out. */
const MIN_CUT_BYTES = 256;

/**
 * Returns smaller batches, called excerpts, that hold every selected record of `batch` from `offset` on.
 *
 * A producer puts what it sends in one turn into one batch, whatever the tags, and to cut its batches smaller would
 * slow every writer for the sake of some readers. So a batch is cut here, on its way out, if that saves a quarter.
 * `records` are the batch's own, decompressed, and the excerpts are not compressed.
 */
export function excerptsOf(batch: Batch, records: Buffer, offset: number, selection: Selection): Buffer[] {
  const { ranges, hasForbidden } = findRanges(readableBatch(batch, records), offset, selection);
  if (ranges.length === 0) return [];
  const headersBytes = batch.recordsPosition * (batch.version === 1 ? ranges.length : 1);
  const bytes = ranges.reduce((sum, { start, end }) => sum + end - start, headersBytes);
  if (!hasForbidden && bytes > 0.75 * batch.bytes.length) return [batch.bytes];
  return batch.version === 1 ? version1Excerpts(batch, records, ranges) : [excerpt(batch, records, ranges)];
}

function findRanges(
  { records, baseOffset }: Batch,
  fromOffset: number,
  { tags, isAllowed }: Selection,
): { ranges: RecordRange[]; hasForbidden: boolean } {
  const ranges: RecordRange[] = [];
  let lastForbidden = -1;
  for (let start = 0, index = 0; start < records.length; index++) {
    const end = recordEnd(records, start);
    if (isAllowed && !isAllowed(readRecordHeaders(records, start))) lastForbidden = start;
    else if (
      (baseOffset >= fromOffset || baseOffset + readOffsetDelta(records, start) >= fromOffset) &&
      (!tags || tags.has(readRecordTag(records, start)))
    ) {
      const last = ranges.at(-1);
      if (last && lastForbidden < last.end && start - last.end < MIN_CUT_BYTES) {
        last.end = end;
        last.endIndex = index + 1;
      } else ranges.push({ startIndex: index, endIndex: index + 1, start, end });
    }
    start = end;
  }
  return { ranges, hasForbidden: lastForbidden >= 0 };
}

/** The excerpt takes up the offsets of the whole batch, and its messages keep their offsets, ids and times. */
function excerpt(batch: Batch, records: Buffer, ranges: RecordRange[]): Buffer {
  const { kafkaHeader, ...fields } = fieldsOf(batch);
  const { tags, unpacked, ...extensions } = batch.extensions;
  const span = batch.endOffset - batch.baseOffset;
  const recordCount = ranges.reduce((sum, { startIndex, endIndex }) => sum + endIndex - startIndex, 0);
  const kept = Buffer.concat(ranges.map(({ start, end }) => records.subarray(start, end)));
  return encodeBatch(
    { ...fields, codec: 'none', recordCount, extensions: { ...extensions, span } },
    kept,
    batch,
  ).bytes;
}

/** These stay in version 1, which a consumer of 0.1.0 can read. That version has no gaps, so each range is a batch. */
function version1Excerpts(batch: Batch, records: Buffer, ranges: RecordRange[]): Buffer[] {
  const { baseOffset, epoch, appendTimeMs } = batch;
  const { tags, unpacked, ...extensions } = batch.extensions;
  const fields = { ...fieldsOf(batch), codec: 'none', extensions } as const;
  const positions = version1.positionsIn(records);
  return ranges.map(({ startIndex, endIndex }) => {
    const kept = records.subarray(positions[startIndex], positions[endIndex]);
    const stamp = { baseOffset: baseOffset + startIndex, epoch, appendTimeMs };
    return encodeBatch({ ...fields, recordCount: endIndex - startIndex }, kept, stamp).bytes;
  });
}
