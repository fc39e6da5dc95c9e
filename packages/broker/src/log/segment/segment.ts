import { join } from 'node:path';
import { Mutex } from '@metaq/common/async';
import { KIB, MIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { isFarAhead } from '../../clock.ts';
import { type DiskFile, ifMissing, isSystemError, makeDurableFolder } from '../disk/disk.ts';
import type { PartitionSpec, SegmentInfo } from '../partition-log.ts';
import type { Storage } from '../storage.ts';
import { maxTimestampOf, NO_TIMESTAMP, SegmentIndex } from './segment-index.ts';
import { type PositionedBytes, WriteBuffer } from './write-buffer.ts';

/** Version 0.1.0 stored no `maxTimestampMs`. The timestamps of its records are their append times. */
export type SegmentState = [
  baseOffset: number,
  sizeBytes: number,
  firstTimeMs: number,
  lastTimeMs: number,
  maxTimestampMs?: number,
];

const NAME_DIGITS = 20;
const PAGE_BYTES = 4 * KIB;
const ZEROS_BYTES = 4 * MIB;
/** If this many pages fail without a second's pause, the whole disk is failing, and no repair would help. */
const MAX_FAILED_PAGES = 4096;

/** Returns the base offset in a segment's file name, or `undefined` for any other file. */
export function baseOffsetOf(fileName: string): number | undefined {
  return /^\d{20}\.log$/.test(fileName) ? Number(fileName.slice(0, NAME_DIGITS)) : undefined;
}

/** Returns the path of a segment's files, without their extension. */
export function fileStemOf(folder: string, baseOffset: number): string {
  return join(folder, String(baseOffset).padStart(NAME_DIGITS, '0'));
}

/** A segment is one append-only file of batches. It owns the file, its index, and the batches not yet written to it. */
export class Segment implements SegmentInfo {
  readonly storage: Storage;
  readonly baseOffset: number;
  readonly path: string;
  readonly index: SegmentIndex;
  readonly unwritten: WriteBuffer;
  /** Counts all appended bytes, including those that are not in the file yet. */
  sizeBytes: number;
  /** Counts the bytes that are synced, either in the segment's file or in the journal. */
  durableBytes: number;
  firstTimeMs: number;
  lastTimeMs: number;
  /** No record has a later timestamp. After a truncation, or damage, there may be none that has this one. */
  maxTimestampMs: number;
  /** Counts how often a page that the disk could not read was returned as zeros. */
  failedPages = 0;
  readonly #folder: string;
  /** A group commit, a checkpoint and retention may all want to flush at the same time. */
  readonly #flushing = new Mutex();
  /** Whether the file's directory entry is known to be durable. */
  #isLinked = false;
  #isDisposed = false;
  /** Holds `failedPages` as it was when the present series of failures began, and the time of the latest failure. */
  #failures = { countBefore: 0, latestMs: 0 };
  /** The monotonic time of the last append, or of the store's opening if there has been no append since. */
  #grownAtMs = performance.now();

  constructor(storage: Storage, { folder }: PartitionSpec, state: SegmentState) {
    this.storage = storage;
    this.#folder = folder;
    [this.baseOffset, this.sizeBytes, this.firstTimeMs, this.lastTimeMs] = state;
    this.maxTimestampMs = state[4] ?? (this.sizeBytes > 0 ? this.lastTimeMs : NO_TIMESTAMP);
    this.durableBytes = this.sizeBytes;
    this.unwritten = new WriteBuffer(storage.cache);
    const stem = fileStemOf(folder, this.baseOffset);
    this.path = `${stem}.log`;
    this.index = new SegmentIndex(storage, `${stem}.index`);
  }

  get state(): SegmentState {
    return [this.baseOffset, this.sizeBytes, this.firstTimeMs, this.lastTimeMs, this.maxTimestampMs];
  }

  plausibleTimeMs(timeMs: number): number {
    const latestMs = this.storage.clock.nowMs() - Math.floor(performance.now() - this.#grownAtMs);
    return isFarAhead(timeMs, latestMs) ? latestMs : timeMs;
  }

  /** Makes `batch`, which lies at `position`, the segment's last batch. */
  extend(batch: Batch, position: number): void {
    const { appendTimeMs } = batch;
    // An empty segment has the time of the segment before it. A gap batch may have no time of its own.
    const startsOver = this.sizeBytes === 0 && appendTimeMs > 0 && isFarAhead(this.lastTimeMs, appendTimeMs);
    this.lastTimeMs = startsOver ? appendTimeMs : Math.max(this.lastTimeMs, appendTimeMs);
    if (this.sizeBytes === 0) this.firstTimeMs = this.lastTimeMs;
    this.#grownAtMs = performance.now();
    this.sizeBytes = position + batch.bytes.length;
    this.index.add(batch, position, this.maxTimestampMs);
    this.coverTimestamps(batch);
  }

  coverTimestamps(batch: Batch): void {
    this.maxTimestampMs = Math.max(this.maxTimestampMs, maxTimestampOf(batch));
  }

  /** Records that the bytes below `endPosition` are synced. A repair may have written them beyond the known size. */
  markDurable(endPosition: number): void {
    this.sizeBytes = Math.max(this.sizeBytes, endPosition);
    this.durableBytes = Math.max(this.durableBytes, endPosition);
  }

  /** Forgets the bytes from `sizeBytes` on. They stay in the file until `cutFile` is called. */
  resize(sizeBytes: number): void {
    this.sizeBytes = this.durableBytes = sizeBytes;
  }

  /** Fills `target` from memory and from the file. Bytes that the file lacks read as zeros, and so count as damage. */
  async read(target: Buffer, position: number): Promise<void> {
    const end = position + target.length;
    const fileRanges: [start: number, end: number][] = [];
    let at = position;
    // All copying comes before the first await, after which an unwritten batch's memory may have been released.
    for (const { bytes, position: start } of this.unwritten.within(position, end)) {
      if (start > at) fileRanges.push([at, start]);
      target.set(bytes, start - position);
      at = start + bytes.length;
    }
    if (at < end) fileRanges.push([at, end]);

    for (const [start, stop] of fileRanges) {
      const part = target.subarray(start - position, stop - position);
      const filled = await this.storage.files
        .use(this.path, 'existing', (file) => this.#readFile(file, part, start))
        .catch(ifMissing(0));
      part.fill(0, filled);
    }
  }

  fileBytes(): Promise<number> {
    return this.storage.files.use(this.path, 'existing', (file) => file.size()).catch(ifMissing(0));
  }

  /** Writes and syncs the unwritten batches below `endPosition`. A disposed segment drops them instead. */
  flush(endPosition: number): Promise<void> {
    return this.#flushing.run(async () => {
      const batches = this.unwritten.within(0, endPosition);
      if (batches.length === 0) return;
      if (!this.#isDisposed) await this.writeDurably(batches);
      this.unwritten.dropBelow(endPosition);
    });
  }

  async writeDurably(batches: readonly PositionedBytes[]): Promise<void> {
    const { disk, files } = this.storage;
    if (!this.#isLinked) await makeDurableFolder(disk, this.#folder);
    await files.use(this.path, 'create', async (file) => {
      for (const { parts, position } of contiguousWrites(batches)) await file.write(parts, position);
      await file.sync();
    });
    if (!this.#isLinked) await disk.syncFolder(this.#folder);
    this.#isLinked = true;
  }

  /**
   * Cuts the file at `position`, after overwriting the rest with synced zeros. Otherwise, if the process died right
   * after the cut, recovery would see nothing to cut, and a later power cut could bring the old bytes back.
   */
  async cutFile(position = this.sizeBytes): Promise<void> {
    const extraBytes = (await this.fileBytes()) - position;
    if (extraBytes <= 0) return;
    await this.storage.files.use(this.path, 'existing', async (file) => {
      const zeros = Buffer.alloc(Math.min(extraBytes, ZEROS_BYTES));
      for (let done = 0; done < extraBytes; done += zeros.length)
        await file.write([zeros.subarray(0, extraBytes - done)], position + done);
      await file.sync();
      await file.truncate(position);
    });
  }

  /** Deletes a segment beyond the log's end in such a way that a power cut cannot bring its batches back. */
  async erase(): Promise<void> {
    await this.cutFile(0);
    await this.dispose('delete');
  }

  /** Deletes the segment's file or renames it to an archive, and drops its unwritten batches. It needs no free space. */
  async dispose(action: 'delete' | 'archive'): Promise<void> {
    const { disk, files } = this.storage;
    this.#isDisposed = true;
    await this.flush(this.durableBytes);
    await this.index.remove();
    await files.forget(this.path);
    if (action === 'delete') await disk.remove(this.path);
    else await disk.rename(this.path, this.path.replace(/\.log$/, '.arc')).catch(ifMissing(undefined));
  }

  /** If there are other replicas, pages that the disk cannot read come as zeros, so that they are repaired like damage. */
  async #readFile(file: DiskFile, target: Buffer, position: number): Promise<number> {
    try {
      return await file.read(target, position);
    } catch (error) {
      // A recovery reads beyond the durable bytes, and would mistake zeros there for a torn write.
      if (!isSystemError(error) || !this.storage.observer.hasPeers || position >= this.durableBytes)
        throw error;
    }
    for (let at = 0; at < target.length; ) {
      const page = target.subarray(at, at + PAGE_BYTES - ((position + at) % PAGE_BYTES));
      page.fill(0, await file.read(page, position + at).catch((error) => this.#onFailedPage(error)));
      at += page.length;
    }
    return target.length;
  }

  /** Returns 0 as the number of bytes read, or throws the error if too many pages have failed. */
  #onFailedPage(error: unknown): number {
    const nowMs = performance.now();
    if (nowMs - this.#failures.latestMs > 1000) this.#failures.countBefore = this.failedPages;
    if (this.failedPages - this.#failures.countBefore >= MAX_FAILED_PAGES) throw error;
    this.#failures.latestMs = nowMs;
    this.failedPages++;
    return 0;
  }
}

function contiguousWrites(batches: readonly PositionedBytes[]): { parts: Buffer[]; position: number }[] {
  const writes: { parts: Buffer[]; position: number }[] = [];
  let end: number | undefined;
  for (const { bytes, position } of batches) {
    if (position === end) writes.at(-1)?.parts.push(bytes);
    else writes.push({ parts: [bytes], position });
    end = position + bytes.length;
  }
  return writes;
}
