import {
  Batch,
  encodeBatchHeader,
  HAS_TAG,
  readRecordHeaders,
  readRecordText,
  recordEnd,
} from '@metaq/common/records';
import type { HeaderFilter } from '../security/principal.ts';

/** Which records a reader gets. */
export interface Selection {
  /** Records with other tags are left out where that pays. */
  tags?: ReadonlySet<string | undefined> | undefined;
  /** Records that this refuses are always left out. */
  isAllowed?: HeaderFilter | undefined;
}

/** Records that follow each other in a batch. Ends are exclusive. */
interface Run {
  startOffset: number;
  endOffset: number;
  start: number;
  end: number;
}

/** Fewer unwanted bytes than this cost less to send than a further batch does. */
const MIN_CUT_BYTES = 256;

/**
 * The bytes of stamped batches that hold every record of `batch`, from `offset` on, that is selected.
 *
 * A producer puts what it sends in one turn into one batch, whatever the tags, and to cut its batches smaller would
 * slow every writer for the sake of some readers. So a batch is cut here, on its way out, where that saves a quarter.
 * A compressed one must have been unpacked, and its excerpts are not compressed.
 */
export function excerptsOf(batch: Batch, offset: number, selection: Selection): Buffer[] {
  const { records } = batch;
  const { runs, hasForbidden } = findRuns(records, batch.baseOffset, offset, selection);
  const bytes = runs.reduce((sum, { start, end }) => sum + batch.headerBytes + end - start, 0);
  if (!hasForbidden && bytes > 0.75 * batch.bytes.length) return [batch.bytes];
  return runs.map((run) => excerpt(batch, run, records.subarray(run.start, run.end)));
}

function findRuns(
  records: Buffer,
  baseOffset: number,
  fromOffset: number,
  { tags, isAllowed }: Selection,
): { runs: Run[]; hasForbidden: boolean } {
  const runs: Run[] = [];
  let lastForbidden = -1;
  for (let start = 0, offset = baseOffset; start < records.length; offset++) {
    const end = recordEnd(records, start);
    if (isAllowed && !isAllowed(readRecordHeaders(records, start))) lastForbidden = start;
    else if (offset >= fromOffset && (!tags || tags.has(readRecordText(records, start, HAS_TAG)))) {
      const last = runs.at(-1);
      if (last && lastForbidden < last.end && start - last.end < MIN_CUT_BYTES) {
        last.end = end;
        last.endOffset = offset + 1;
      } else runs.push({ startOffset: offset, endOffset: offset + 1, start, end });
    }
    start = end;
  }
  return { runs, hasForbidden: lastForbidden >= 0 };
}

/** Its messages keep their offsets, ids and timestamps. */
function excerpt(batch: Batch, { startOffset, endOffset }: Run, records: Buffer): Buffer {
  const { producerId, firstNumber, sequence, lowestAwaited, epoch, appendTimeMs } = batch;
  const { tags, span, unpacked, ...extensions } = batch.extensions;
  const recordCount = endOffset - startOffset;
  const fields = { recordCount, producerId, firstNumber, sequence, lowestAwaited, extensions };
  const cut = new Batch(Buffer.concat([encodeBatchHeader(fields, records), records]));
  cut.stamp({ baseOffset: startOffset, epoch, appendTimeMs });
  return cut.bytes;
}
