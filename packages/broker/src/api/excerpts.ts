import {
  Batch,
  encodeBatchHeader,
  HAS_TAG,
  readRecordHeaders,
  readRecordText,
  recordEnd,
} from '@metaq/common/records';
import type { HeaderFilter } from '../security/principal.ts';

/** Says which records of a batch a reader gets. */
export interface Selection {
  /** Records with other tags are left out if that saves enough bytes. */
  tags?: ReadonlySet<string | undefined> | undefined;
  /** Records whose headers this function refuses are always left out. */
  isAllowed?: HeaderFilter | undefined;
}

/** Consecutive records of a batch, by their offsets and their byte positions. Ends are exclusive. */
interface RecordRange {
  startOffset: number;
  endOffset: number;
  start: number;
  end: number;
}

/** Sending fewer unwanted bytes than this costs less than splitting the batch around them. */
const MIN_CUT_BYTES = 256;

/**
 * Returns smaller batches, called excerpts, that hold every selected record of `batch` from `offset` on.
 *
 * A producer puts what it sends in one turn into one batch, whatever the tags, and to cut its batches smaller would
 * slow every writer for the sake of some readers. So a batch is cut here, on its way out, if that saves a quarter.
 * A compressed batch must have been unpacked, and its excerpts are not compressed.
 */
export function excerptsOf(batch: Batch, offset: number, selection: Selection): Buffer[] {
  const { records } = batch;
  const { ranges, hasForbidden } = findRanges(records, batch.baseOffset, offset, selection);
  const bytes = ranges.reduce((sum, { start, end }) => sum + batch.headerBytes + end - start, 0);
  if (!hasForbidden && bytes > 0.75 * batch.bytes.length) return [batch.bytes];
  return ranges.map((range) => excerpt(batch, range, records.subarray(range.start, range.end)));
}

function findRanges(
  records: Buffer,
  baseOffset: number,
  fromOffset: number,
  { tags, isAllowed }: Selection,
): { ranges: RecordRange[]; hasForbidden: boolean } {
  const ranges: RecordRange[] = [];
  let lastForbidden = -1;
  for (let start = 0, offset = baseOffset; start < records.length; offset++) {
    const end = recordEnd(records, start);
    if (isAllowed && !isAllowed(readRecordHeaders(records, start))) lastForbidden = start;
    else if (offset >= fromOffset && (!tags || tags.has(readRecordText(records, start, HAS_TAG)))) {
      const last = ranges.at(-1);
      if (last && lastForbidden < last.end && start - last.end < MIN_CUT_BYTES) {
        last.end = end;
        last.endOffset = offset + 1;
      } else ranges.push({ startOffset: offset, endOffset: offset + 1, start, end });
    }
    start = end;
  }
  return { ranges, hasForbidden: lastForbidden >= 0 };
}

/** The messages of an excerpt keep their offsets, ids and timestamps. */
function excerpt(batch: Batch, { startOffset, endOffset }: RecordRange, records: Buffer): Buffer {
  const { producerId, firstNumber, sequence, lowestAwaited, epoch, appendTimeMs } = batch;
  const { tags, span, unpacked, ...extensions } = batch.extensions;
  const recordCount = endOffset - startOffset;
  const fields = { recordCount, producerId, firstNumber, sequence, lowestAwaited, extensions };
  const cut = new Batch(Buffer.concat([encodeBatchHeader(fields, records), records]));
  cut.stamp({ baseOffset: startOffset, epoch, appendTimeMs });
  return cut.bytes;
}
