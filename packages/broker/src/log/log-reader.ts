import type { Gap } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Admit } from './large-reads.ts';
import type { Hole, PartitionLog, ReadResult } from './partition-log.ts';
import type { Segment } from './segment/segment.ts';
import { NO_TIMESTAMP } from './segment/segment-index.ts';
import { type BatchChunk, readChunk } from './segment/segment-scan.ts';
import { findMaxTimestamp, findOffset, findTime, findTimestamp } from './segment/segment-search.ts';
import type { Storage } from './storage.ts';

/** A reader needs these members of its log. It reports the damage that it finds, and the log records it. */
export interface ReadableLog extends PartitionLog {
  readonly storage: Storage;
  /** Retention has removed the batches below this offset. */
  readonly firstStoredOffset: number;
  readonly segments: readonly Segment[];
  segmentAt(offset: number): Segment | undefined;
  addHole(fromOffset: number, toOffset: number, isUnreadable: boolean): Hole;
  clearUnreadable(offset: number): void;
}

/** This many consumers at different offsets can continue reading without a search of the index. */
const MAX_CURSORS = 32;
const NOTHING = Buffer.alloc(0);

/**
 * Implements the reads of one log. It owns a cache of the file positions at which recent reads ended, so the log
 * replaces its reader whenever stored batches are truncated or moved.
 */
export class LogReader {
  readonly #log: ReadableLog;
  readonly #rewriteCount: number;
  /** Maps the next offset of each recent read to its file position. The oldest entry comes first. */
  readonly #cursors = new Map<number, { segment: Segment; position: number }>();

  constructor(log: ReadableLog) {
    this.#log = log;
    this.#rewriteCount = log.rewriteCount;
  }

  async read(offset: number, endOffset: number, maxBytes: number, admit?: Admit): Promise<ReadResult> {
    const log = this.#log;
    let chunk: BatchChunk | undefined;
    let isUnreadable = false;
    let segment = log.segmentAt(offset);
    for (
      ;
      segment && offset >= log.firstStoredOffset;
      segment = log.segments[log.segments.indexOf(segment) + 1]
    ) {
      const { failedPages } = segment;
      chunk = await this.#chunkFrom(segment, offset, maxBytes, admit);
      isUnreadable ||= segment.failedPages > failedPages;
      if (chunk || log.rewriteCount !== this.#rewriteCount) break;
    }
    if (log.rewriteCount !== this.#rewriteCount)
      return { batches: [], bytes: NOTHING, buffer: NOTHING, nextOffset: offset };
    // Retention may have deleted the file during the read, which is not damage.
    if (offset < log.firstStoredOffset) return gapResult(offset, log.firstStoredOffset, 'retention');

    const first = chunk?.batches[0];
    if (!segment || !chunk || !first || first.baseOffset > offset) {
      const hole = log.addHole(offset, first?.baseOffset ?? endOffset, isUnreadable);
      log.storage.observer.onDamage(log);
      return { ...gapResult(offset, Math.min(hole.toOffset, endOffset), 'damage'), hole };
    }
    if (log.holes.length > 0) log.clearUnreadable(offset);
    if (first.kind === 'gap') return gapResult(offset, first.endOffset, first.extensions.reason ?? 'damage');
    return this.#resultOf(segment, chunk, endOffset);
  }

  inspect<T>(offset: number, endOffset: number, use: (read: ReadResult) => T): Promise<T> {
    const { inspections, pool } = this.#log.storage;
    return inspections.run(async (admit) => {
      const read = await this.read(offset, endOffset, 0, admit);
      const result = use(read);
      pool.give(read.buffer);
      return result;
    });
  }

  async offsetAt(timeMs: number, endOffset: number): Promise<number> {
    const reachesTime = (segment: Segment): boolean => segment.plausibleTimeMs(segment.lastTimeMs) >= timeMs;
    for (const segment of this.#log.segments.filter(reachesTime)) {
      const found = await findTime(segment, timeMs);
      if (found) return Math.min(Math.max(found.baseOffset, this.#log.startOffset), endOffset);
    }
    return endOffset;
  }

  async findTimestamp(timestampMs: number, fromOffset: number): Promise<number | undefined> {
    for (const segment of this.#segmentsFrom(fromOffset)) {
      const found =
        segment.maxTimestampMs >= timestampMs && (await findTimestamp(segment, timestampMs, fromOffset));
      if (found) return found.baseOffset;
    }
    return undefined;
  }

  async maxTimestamp(fromOffset: number, endOffset: number): Promise<number> {
    let highest = NO_TIMESTAMP;
    for (const segment of this.#segmentsFrom(fromOffset).sort(
      (a, b) => b.maxTimestampMs - a.maxTimestampMs,
    )) {
      if (segment.maxTimestampMs > highest && segment.baseOffset < endOffset)
        highest = Math.max(highest, await findMaxTimestamp(segment, fromOffset, endOffset));
    }
    return highest;
  }

  bytesFrom(offset: number): number | undefined {
    const segments = this.#segmentsFrom(offset);
    const position = this.#knownPosition(segments[0] as Segment, offset);
    return position === undefined
      ? undefined
      : segments.reduce((sum, each) => sum + each.sizeBytes, -position);
  }

  #segmentsFrom(offset: number): Segment[] {
    const { segments } = this.#log;
    return segments.slice(
      Math.max(
        0,
        segments.findLastIndex(({ baseOffset }) => baseOffset <= offset),
      ),
    );
  }

  #knownPosition(segment: Segment, offset: number): number | undefined {
    if (offset <= segment.baseOffset) return 0;
    const cursor = this.#cursors.get(offset);
    return cursor?.segment === segment ? cursor.position : undefined;
  }

  async #chunkFrom(
    segment: Segment,
    offset: number,
    maxBytes: number,
    admit?: Admit,
  ): Promise<BatchChunk | undefined> {
    const position = this.#knownPosition(segment, offset);
    if (position !== undefined) {
      const chunk = await readChunk(segment, position, segment.sizeBytes, maxBytes, admit);
      // After damage, the search for a batch header may have found an old batch inside a message's value.
      if (!chunk || chunk.batches[0].endOffset > offset) return chunk;
    }
    const found = await findOffset(segment, offset);
    if (!found) return undefined;
    // If this read has to wait for memory, its next attempt needs no second search.
    if (found.baseOffset <= offset) this.#remember(offset, segment, found.position);
    return readChunk(segment, found.position, segment.sizeBytes, maxBytes, admit);
  }

  #remember(offset: number, segment: Segment, position: number): void {
    this.#cursors.set(offset, { segment, position });
    if (this.#cursors.size > MAX_CURSORS) this.#cursors.delete(this.#cursors.keys().next().value as number);
  }

  #resultOf(segment: Segment, chunk: BatchChunk, endOffset: number): ReadResult {
    const beyond = chunk.batches.findIndex((batch) => batch.baseOffset >= endOffset || batch.kind === 'gap');
    const batches = beyond < 0 ? chunk.batches : chunk.batches.slice(0, beyond);
    let length = 0;
    for (const { bytes } of batches) length += bytes.length;
    const nextOffset = (batches[batches.length - 1] as Batch).endOffset;

    this.#remember(nextOffset, segment, chunk.position + length);
    return { batches, bytes: chunk.buffer.subarray(0, length), buffer: chunk.buffer, nextOffset };
  }
}

export function gapResult(fromOffset: number, toOffset: number, reason: Gap['reason']): ReadResult {
  const gap = { fromOffset, toOffset, reason };
  return { batches: [], bytes: NOTHING, buffer: NOTHING, nextOffset: toOffset, gap };
}
