import type { Gap } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Admit } from './large-reads.ts';
import type { Hole, PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import { type Run, readRun } from './segment-scan.ts';
import { findOffset, findTime } from './segment-search.ts';

/** Batches or else a gap. It has neither if the log was truncated during the read. */
export interface ReadResult {
  /** Whole and verified. The first may start below the offset that was asked for. */
  batches: readonly Batch[];
  bytes: Buffer;
  /** The caller gives it back to the pool once it has finished with the batches. */
  buffer: Buffer;
  nextOffset: number;
  gap?: Gap;
  /** With a gap that is damage to this disk, and that another replica may yet fill. */
  hole?: Hole;
}

/** Enough for this many readers at different places to go on without the index. */
const MAX_CURSORS = 32;
const NOTHING = Buffer.alloc(0);

/** Reads one partition's batches. */
export class LogReader {
  readonly #log: PartitionLog;
  /** Where recent reads ended, by the offset that follows. The oldest comes first. */
  readonly #cursors = new Map<number, { segment: Segment; position: number }>();

  constructor(log: PartitionLog) {
    this.#log = log;
  }

  /** What lies from `offset` on, and below `endOffset`, which is above it. `admit` is asked about a batch over `maxBytes`. */
  async read(offset: number, endOffset: number, maxBytes: number, admit?: Admit): Promise<ReadResult> {
    const log = this.#log;
    let run: Run | undefined;
    let isUnreadable = false;
    let segment = log.segmentAt(offset);
    for (; segment && offset >= log.startOffset; segment = log.segments[log.segments.indexOf(segment) + 1]) {
      const { failedPages } = segment;
      run = await this.#runFrom(segment, offset, maxBytes, admit);
      isUnreadable ||= segment.failedPages > failedPages;
      if (run || log.reader !== this) break;
    }
    if (log.reader !== this) return { batches: [], bytes: NOTHING, buffer: NOTHING, nextOffset: offset };
    // Retention may have taken the file during the read, and that is no damage.
    if (offset < log.startOffset)
      return gapSlice({ fromOffset: offset, toOffset: log.startOffset, reason: 'retention' });

    const first = run?.batches[0];
    if (!segment || !run || !first || first.baseOffset > offset) {
      const hole = log.noteHole(offset, first?.baseOffset ?? endOffset);
      hole.isUnreadable = isUnreadable;
      log.storage.observer.onDamage(log);
      return {
        ...gapSlice({ fromOffset: offset, toOffset: Math.min(hole.toOffset, endOffset), reason: 'damage' }),
        hole,
      };
    }
    // The disk's errors have passed.
    if (log.holes.length > 0)
      log.holes = log.holes.filter((hole) => !(hole.isUnreadable && hole.fromOffset === offset));
    if (first.kind !== 'gap') return this.#slice(segment, run, endOffset);
    return gapSlice({
      fromOffset: offset,
      toOffset: first.endOffset,
      reason: first.extensions.reason ?? 'damage',
    });
  }

  /** Shows `use` the batch that holds `offset`, or the gap there. It is valid only during the call. */
  inspect<T>(offset: number, endOffset: number, use: (slice: ReadResult) => T): Promise<T> {
    const { inspections, pool } = this.#log.storage;
    return inspections.run(async (admit) => {
      const slice = await this.read(offset, endOffset, 0, admit);
      const result = use(slice);
      pool.give(slice.buffer);
      return result;
    });
  }

  /** The offset of the first message appended at `timeMs` or later, or else `endOffset`. */
  async offsetAt(timeMs: number, endOffset: number): Promise<number> {
    const reachesTime = (segment: Segment): boolean => segment.plausibleTimeMs(segment.lastTimeMs) >= timeMs;
    for (const segment of this.#log.segments.filter(reachesTime)) {
      const found = await findTime(segment, timeMs);
      if (found) return Math.min(Math.max(found.baseOffset, this.#log.startOffset), endOffset);
    }
    return endOffset;
  }

  async #runFrom(
    segment: Segment,
    offset: number,
    maxBytes: number,
    admit?: Admit,
  ): Promise<Run | undefined> {
    const cursor = offset <= segment.baseOffset ? { segment, position: 0 } : this.#cursors.get(offset);
    if (cursor?.segment === segment) {
      const run = await readRun(segment, cursor.position, segment.sizeBytes, maxBytes, admit);
      // After damage, the search for a stamp may have found an old batch inside a message.
      if (!run || run.batches[0].endOffset > offset) return run;
    }
    const found = await findOffset(segment, offset);
    if (!found) return undefined;
    // A read that has to wait for memory then needs no second search.
    if (found.baseOffset <= offset) this.#remember(offset, segment, found.position);
    return readRun(segment, found.position, segment.sizeBytes, maxBytes, admit);
  }

  #remember(offset: number, segment: Segment, position: number): void {
    this.#cursors.set(offset, { segment, position });
    if (this.#cursors.size > MAX_CURSORS) this.#cursors.delete(this.#cursors.keys().next().value as number);
  }

  #slice(segment: Segment, run: Run, endOffset: number): ReadResult {
    const beyond = run.batches.findIndex((batch) => batch.baseOffset >= endOffset || batch.kind === 'gap');
    const batches = beyond < 0 ? run.batches : run.batches.slice(0, beyond);
    let length = 0;
    for (const { bytes } of batches) length += bytes.length;
    const nextOffset = (batches[batches.length - 1] as Batch).endOffset;

    this.#remember(nextOffset, segment, run.position + length);
    return { batches, bytes: run.buffer.subarray(0, length), buffer: run.buffer, nextOffset };
  }
}

function gapSlice(gap: Gap): ReadResult {
  return { batches: [], bytes: NOTHING, buffer: NOTHING, nextOffset: gap.toOffset, gap };
}
