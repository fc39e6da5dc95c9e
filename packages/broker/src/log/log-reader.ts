import type { Gap } from '@metaq/common/protocol';
import type { PartitionLog } from './partition-log.ts';
import type { Segment } from './segment.ts';
import { type Run, readRun } from './segment-scan.ts';
import { findOffset, findTime } from './segment-search.ts';

export interface Slice {
  /** Whole, verified batches. The first may start below the offset that was asked for. */
  bytes: Buffer;
  /** The caller gives it back to the pool once it has finished with `bytes`. */
  buffer: Buffer;
  nextOffset: number;
  /** What is missing before the batches. */
  gap?: Gap;
}

/** Enough for this many readers at different places to go on without the index. */
const MAX_CURSORS = 32;
const NOTHING = Buffer.alloc(0);

/** Serves one partition's durable batches. */
export class LogReader {
  readonly #log: PartitionLog;
  /** Where recent reads ended, by the offset that follows. The oldest comes first. */
  readonly #cursors = new Map<number, { segment: Segment; position: number }>();
  #reportedGapEnd: number | undefined;

  constructor(log: PartitionLog) {
    this.#log = log;
  }

  /** What lies from `offset` up to `endOffset`, which is above it and durable. Always a batch or a gap. */
  async read(offset: number, endOffset: number, maxBytes: number): Promise<Slice> {
    const { segments } = this.#log;
    let segment = segments.findLast(({ baseOffset }) => baseOffset <= offset);
    while (segment && segment.baseOffset < endOffset) {
      const run = await this.#runFrom(segment, offset, maxBytes);
      // Retention may have taken the file meanwhile, and that is no damage.
      if (offset < this.#log.startOffset) break;
      if (run && run.batches[0].baseOffset < endOffset) return this.#slice(segment, run, offset, endOffset);
      segment = segments[segments.indexOf(segment) + 1];
    }
    const gap =
      offset < this.#log.startOffset ? this.#gapBeforeStart(offset) : this.#damage(offset, endOffset);
    return { bytes: NOTHING, buffer: NOTHING, nextOffset: gap.toOffset, gap };
  }

  /** The offset of the first message appended at `timeMs` or later, or else `endOffset`. */
  async offsetAt(timeMs: number, endOffset: number): Promise<number> {
    for (const segment of this.#log.segments.filter(({ lastTimeMs }) => lastTimeMs >= timeMs)) {
      const found = await findTime(segment, timeMs);
      if (found) return Math.min(found.baseOffset, endOffset);
    }
    return endOffset;
  }

  async #runFrom(segment: Segment, offset: number, maxBytes: number): Promise<Run | undefined> {
    const cursor = offset <= segment.baseOffset ? { segment, position: 0 } : this.#cursors.get(offset);
    if (cursor?.segment === segment) {
      const run = await readRun(segment, cursor.position, segment.durableBytes, maxBytes);
      // After damage, the search for a stamp may have found an old batch inside a message.
      if (!run || run.batches[0].endOffset > offset) return run;
    }
    const found = await findOffset(segment, offset);
    return found && readRun(segment, found.position, segment.durableBytes, maxBytes);
  }

  #slice(segment: Segment, { position, batches, buffer }: Run, offset: number, endOffset: number): Slice {
    let length = 0;
    let nextOffset = offset;
    for (const batch of batches) {
      if (batch.baseOffset >= endOffset) break;
      length += batch.bytes.length;
      nextOffset = batch.endOffset;
    }
    this.#cursors.set(nextOffset, { segment, position: position + length });
    if (this.#cursors.size > MAX_CURSORS) this.#cursors.delete(this.#cursors.keys().next().value as number);

    const { baseOffset } = batches[0];
    const gap = baseOffset > offset ? this.#damage(offset, baseOffset) : undefined;
    return { bytes: buffer.subarray(0, length), buffer, nextOffset, gap };
  }

  #gapBeforeStart(fromOffset: number): Gap {
    const { spec, startOffset } = this.#log;
    return fromOffset < spec.firstOffset
      ? { fromOffset, toOffset: spec.firstOffset, reason: 'damage' }
      : { fromOffset, toOffset: startOffset, reason: 'retention' };
  }

  #damage(fromOffset: number, toOffset: number): Gap {
    if (toOffset !== this.#reportedGapEnd) reportDamage(this.#log, fromOffset, toOffset);
    this.#reportedGapEnd = toOffset;
    return { fromOffset, toOffset, reason: 'damage' };
  }
}

export function reportDamage({ spec, storage }: PartitionLog, fromOffset: number, toOffset: number): void {
  storage.logger.error(
    { partition: spec.name, folder: spec.folder, fromOffset, toOffset },
    'Stored messages are damaged or missing. Consumers are told of the gap, and go on after it',
  );
}
