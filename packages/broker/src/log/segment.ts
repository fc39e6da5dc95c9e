import { join } from 'node:path';
import { Mutex } from '@metaq/common/async';
import { KIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { type DiskFile, ifMissing, isSystemError, makeDurableFolder } from './disk/disk.ts';
import { Extents, type Placed } from './extents.ts';
import { SegmentIndex } from './segment-index.ts';
import type { PartitionSpec, Storage } from './storage.ts';

export type SegmentState = [baseOffset: number, sizeBytes: number, firstTimeMs: number, lastTimeMs: number];

const NAME_DIGITS = 20;
const PAGE_BYTES = 4 * KIB;
/** With more failed pages than this and no second's rest between them, the whole disk is failing, and no repair would help. */
const MAX_FAILED_PAGES = 4096;
/** The clocks of two replicas may differ by this much, and their timestamps are still taken as they are. */
const MAX_SKEW_MS = 60_000;

/** Whether a timestamp is so far past `nowMs` that the clock which gave it must have been wrong. */
export function isFarAhead(timeMs: number, nowMs: number): boolean {
  return timeMs > nowMs + MAX_SKEW_MS;
}

/** The base offset of the segment that a file name stands for, if any. */
export function baseOffsetOf(fileName: string): number | undefined {
  return /^\d{20}\.log$/.test(fileName) ? Number(fileName.slice(0, NAME_DIGITS)) : undefined;
}

/** The path of a segment's files, without their extension. */
export function fileStemOf(folder: string, baseOffset: number): string {
  return join(folder, String(baseOffset).padStart(NAME_DIGITS, '0'));
}

/** One append-only file of batches, together with the batches that are waiting to be written to it. */
export class Segment {
  readonly storage: Storage;
  readonly partition: PartitionSpec;
  readonly baseOffset: number;
  readonly path: string;
  readonly index: SegmentIndex;
  /** Everything appended. */
  sizeBytes: number;
  /** What a power cut cannot take back, whether this file or the journal holds it. */
  durableBytes: number;
  firstTimeMs: number;
  lastTimeMs: number;
  /** How often a page that the disk could not read has been passed off as zeros. */
  failedPages = 0;
  /** The batches that are not in the file yet. */
  readonly waiting: Extents;
  /** A round, a checkpoint and retention take turns at writing them. */
  readonly #persisting = new Mutex();
  /** Whether the file's name is known to be durable. */
  #isLinked = false;
  #isAbandoned = false;
  /** The count of failed pages when the present series of failures began, and the time of its latest. */
  #failures = { countBefore: 0, latestMs: 0 };
  /** On the monotonic clock: when it last grew, or else when the store was opened. */
  #grownAtMs = performance.now();

  constructor(storage: Storage, partition: PartitionSpec, state: SegmentState) {
    this.storage = storage;
    this.partition = partition;
    [this.baseOffset, this.sizeBytes, this.firstTimeMs, this.lastTimeMs] = state;
    this.durableBytes = this.sizeBytes;
    this.waiting = new Extents(storage.cache);
    const stem = fileStemOf(partition.folder, this.baseOffset);
    this.path = `${stem}.log`;
    this.index = new SegmentIndex(storage, `${stem}.index`);
  }

  get state(): SegmentState {
    return [this.baseOffset, this.sizeBytes, this.firstTimeMs, this.lastTimeMs];
  }

  get hasWaiting(): boolean {
    return this.waiting.bytes > 0;
  }

  /** One of its timestamps, or if that lies in the future, the latest time at which it can have been written. */
  plausibleTimeMs(timeMs: number): number {
    const latestMs = this.storage.clock.nowMs() - Math.floor(performance.now() - this.#grownAtMs);
    return isFarAhead(timeMs, latestMs) ? latestMs : timeMs;
  }

  /** Makes `batch`, which lies at `position`, the segment's last. */
  extend(batch: Batch, position: number): void {
    const { appendTimeMs } = batch;
    // An empty segment has the time of the one before it. A gap may have no time of its own.
    const startsOver = this.sizeBytes === 0 && appendTimeMs > 0 && isFarAhead(this.lastTimeMs, appendTimeMs);
    this.lastTimeMs = startsOver ? appendTimeMs : Math.max(this.lastTimeMs, appendTimeMs);
    if (this.sizeBytes === 0) this.firstTimeMs = this.lastTimeMs;
    this.#grownAtMs = performance.now();
    this.sizeBytes = position + batch.bytes.length;
    this.index.add(batch, position);
  }

  /** Fills `target` from memory and the file. Bytes that the file lacks read as zeros, and so as damage. */
  async read(target: Buffer, position: number): Promise<void> {
    const end = position + target.length;
    const holes: [start: number, end: number][] = [];
    let at = position;
    // All copying comes before the first await, after which a waiting batch may have been released.
    for (const { bytes, position: start } of this.waiting.within(position, end)) {
      if (start > at) holes.push([at, start]);
      target.set(bytes, start - position);
      at = start + bytes.length;
    }
    if (at < end) holes.push([at, end]);

    for (const [start, stop] of holes) {
      const hole = target.subarray(start - position, stop - position);
      const filled = await this.storage.files
        .use(this.path, 'existing', (file) => this.#readFile(file, hole, start))
        .catch(ifMissing(0));
      hole.fill(0, filled);
    }
  }

  /** Writes and syncs the batches that wait below `endPosition`. */
  persist(endPosition: number): Promise<void> {
    return this.#persisting.run(async () => {
      const batches = this.waiting.within(0, endPosition);
      if (batches.length === 0) return;
      if (!this.#isAbandoned) await this.writeDurably(batches);
      this.waiting.dropBelow(endPosition);
    });
  }

  /** For a segment that has expired: what waits for it, now or later, is dropped and not written. */
  abandon(): Promise<void> {
    this.#isAbandoned = true;
    return this.persist(this.durableBytes);
  }

  async writeDurably(batches: readonly Placed[]): Promise<void> {
    const { disk, files } = this.storage;
    if (!this.#isLinked) await makeDurableFolder(disk, this.partition.folder);
    await files.use(this.path, 'create', async (file) => {
      for (const { parts, position } of contiguousRuns(batches)) await file.write(parts, position);
      await file.sync();
    });
    if (!this.#isLinked) await disk.syncFolder(this.partition.folder);
    this.#isLinked = true;
  }

  /** Closes the file and removes the index, so that the file can be removed or renamed. */
  async detach(): Promise<void> {
    await this.index.remove();
    await this.storage.files.forget(this.path);
  }

  /** With other replicas, pages that the disk cannot read come as zeros, so that they are repaired like damage. */
  async #readFile(file: DiskFile, target: Buffer, position: number): Promise<number> {
    try {
      return await file.read(target, position);
    } catch (error) {
      // A recovery reads beyond the durable bytes, and would cut zeros off as a torn tail.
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

  /** Gives how much was read, which is nothing, or else throws the error. */
  #onFailedPage(error: unknown): number {
    const nowMs = performance.now();
    if (nowMs - this.#failures.latestMs > 1000) this.#failures.countBefore = this.failedPages;
    if (this.failedPages - this.#failures.countBefore >= MAX_FAILED_PAGES) throw error;
    this.#failures.latestMs = nowMs;
    this.failedPages++;
    return 0;
  }
}

function contiguousRuns(batches: readonly Placed[]): { parts: Buffer[]; position: number }[] {
  const runs: { parts: Buffer[]; position: number }[] = [];
  let end: number | undefined;
  for (const { bytes, position } of batches) {
    if (position === end) runs.at(-1)?.parts.push(bytes);
    else runs.push({ parts: [bytes], position });
    end = position + bytes.length;
  }
  return runs;
}
