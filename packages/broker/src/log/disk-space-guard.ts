import { join } from 'node:path';
import { CoalescedTask, Mutex } from '@metaq/common/async';
import { MIB } from '@metaq/common/protocol';
import { isDiskFull } from './disk/disk.ts';
import { DiskReserveFile } from './disk/reserve-file.ts';
import type { PartitionLog } from './partition-log.ts';
import type { Storage } from './storage.ts';

const REVIEW_MS = 1000;
const MAX_MARGIN_BYTES = 8 * MIB;
const MAX_RESERVE_BYTES = 64 * MIB;
/** The reserve file is released in steps, so that another program that takes all free space gets little of it. */
const STEP_BYTES = 2 * MIB;
/** Compressing one piece of an archive needs this much space. */
const COMPRESSION_BYTES = 2 * MIB;

/**
 * Keeps disk space free for work that must write before it can delete: releasing staged messages and compressing
 * archives. It keeps room for a copy of the staging logs, the write cache and a margin, and producers are refused once
 * they would use that room. A reserve file protects part of the room from other programs. A store without such work
 * keeps no room, since deleting needs none.
 */
export class DiskSpaceGuard {
  /** The retention schedule sets this while any topic compresses its archives. */
  compressesArchives = false;
  readonly #storage: Storage;
  readonly #logs: () => readonly PartitionLog[];
  readonly #reserve: DiskReserveFile;
  readonly #mutex = new Mutex();
  readonly #timer: NodeJS.Timeout;
  /** Holds the values of `availableBytes` and `spareBytes` at the last measurement. */
  #measured = { availableBytes: Number.POSITIVE_INFINITY, spareBytes: Number.POSITIVE_INFINITY };
  /** Counts the bytes appended since the last measurement. */
  #appendedBytes = 0;
  #wantedReserveBytes = 0;
  #isKeepingRoom = false;
  #wasLow = false;
  readonly #reviews = new CoalescedTask(() => this.#mutex.run(() => this.#review()).catch(this.#warn));
  #isClosed = false;

  constructor(storage: Storage, logs: () => readonly PartitionLog[]) {
    this.#storage = storage;
    this.#logs = logs;
    this.#reserve = new DiskReserveFile(storage.disk, join(storage.folder, 'reserve'));
    this.#mutex.run(() => this.#reserve.load()).catch(this.#warn);
    this.#timer = setInterval(() => void this.review(), REVIEW_MS).unref();
    void this.review();
  }

  /** Whether producers must be refused, because only the room that is kept for releases and archives is left. */
  get isLow(): boolean {
    return this.#wasLow || this.spareBytes < 0;
  }

  /** Estimates how much can still be written, including the reserve file's space and excluding the write cache. */
  get availableBytes(): number {
    return this.#measured.availableBytes - this.#appendedBytes;
  }

  /** Estimates the space left for producers. A batch counts twice, since it may also be staged or journalled. */
  get spareBytes(): number {
    return this.#measured.spareBytes - 2 * this.#appendedBytes;
  }

  /**
   * Returns whether batches may be journalled, and so stay in the write cache until a checkpoint. An archive needs its
   * segment's complete file, so the reserve must cover the cache, or a full disk could stop archiving for good.
   */
  allowsJournal(): boolean {
    // The journal holds a second copy of each batch, for which a nearly full disk has no room.
    if (this.isLow) return false;
    if (!this.compressesArchives || this.#storage.cache.bytes + COMPRESSION_BYTES <= this.#reserve.bytes)
      return true;
    // The review enlarges the reserve for later rounds.
    void this.review();
    return false;
  }

  countAppend(log: PartitionLog, bytes: number): void {
    this.#appendedBytes += bytes;
    const isFirstStaged = !this.#isKeepingRoom && log.spec.isStaging;
    if (isFirstStaged) this.#isKeepingRoom = true;
    if (isFirstStaged || (!this.#wasLow && 4 * this.#appendedBytes > this.#measured.spareBytes))
      void this.review();
  }

  /** Measures the disk, and fills the reserve file if there is room. It never rejects. */
  review(): Promise<void> {
    return this.#reviews.run();
  }

  /** Shrinks the reserve file for a write that has found the disk full. Resolves to whether that freed any space. */
  useReserve(): Promise<boolean> {
    return this.#mutex.run(async () => {
      if (this.#reserve.bytes === 0) return false;
      await this.#reserve.shrinkBy(STEP_BYTES);
      if (this.#reserve.bytes < this.#wantedReserveBytes) this.#setLow(true);
      return true;
    });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#timer);
    await this.review();
  }

  async #review(): Promise<void> {
    if (this.#isClosed) return;
    const { disk, cache, folder } = this.#storage;
    const stagedBytes = this.#stagedBytes();
    const cachedBytes = cache.bytes;
    const countedBytes = this.#appendedBytes;
    this.#isKeepingRoom = stagedBytes > 0 || this.compressesArchives;
    const space = this.#isKeepingRoom ? await disk.space(folder) : undefined;
    const { sizeBytes = 0, freeBytes = Number.POSITIVE_INFINITY } = space ?? {};
    const marginBytes = Math.min(MAX_MARGIN_BYTES, sizeBytes / 16);
    const availableBytes = freeBytes + this.#reserve.bytes - cachedBytes;
    const spareBytes = availableBytes - stagedBytes - marginBytes;
    this.#measured = { availableBytes, spareBytes };
    this.#appendedBytes -= countedBytes;
    this.#wantedReserveBytes = Math.min(
      stagedBytes + cachedBytes + marginBytes,
      MAX_RESERVE_BYTES,
      sizeBytes / 8,
    );

    // Space stays low until there is some room to spare, or the state would flip with every batch.
    let isLow = spareBytes < (this.#wasLow ? marginBytes / 2 : 0);
    try {
      if (!isLow) await this.#reserve.growTo(this.#wantedReserveBytes);
    } catch (error) {
      // A quota does not show in the measured free space, so a failed write is the only sign of it.
      if (isDiskFull(error)) isLow = true;
      else this.#warn(error);
    }
    this.#setLow(isLow);
  }

  #stagedBytes(): number {
    return this.#logs().reduce((sum, log) => sum + (log.spec.isStaging ? log.sizeBytes : 0), 0);
  }

  #setLow(isLow: boolean): void {
    if (isLow === this.#wasLow) return;
    this.#wasLow = isLow;
    const { logger } = this.#storage;
    if (!isLow) logger.info({}, 'The disk has space again');
    else {
      logger.error(
        { stagedBytes: this.#stagedBytes() },
        'The disk is full, but for the room that is kept for releases and archives. Messages are refused until it has space',
      );
    }
  }

  readonly #warn = (err: unknown): void =>
    this.#storage.logger.warn({ err }, 'Could not measure or reserve disk space');
}
