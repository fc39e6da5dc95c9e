import { join } from 'node:path';
import { Mutex } from '@metaq/common/async';
import { MIB } from '@metaq/common/protocol';
import { isDiskFull } from './disk/disk.ts';
import { ReserveFile } from './disk/reserve-file.ts';
import type { PartitionLog } from './partition-log.ts';
import type { Storage } from './storage.ts';

const REVIEW_MS = 1000;
const MAX_MARGIN_BYTES = 8 * MIB;
const MAX_RESERVE_BYTES = 64 * MIB;
/** The reserve is given up in steps, so that a program that takes all free space gets little of it. */
const STEP_BYTES = 2 * MIB;

/**
 * Keeps room on the disk for work that has to write before it can free space: releasing what is staged, and
 * compressing archives. That room is a copy of all that is staged, what waits in the cache, and a margin.
 * Producers are refused when they would take it, and its first part is held in a reserve file against other
 * programs. A store that has no such work keeps no room, since deleting needs none.
 */
export class FreeSpace {
  /** Set it while any topic compresses its archives. */
  compressesArchives = false;
  readonly #storage: Storage;
  readonly #folder: string;
  readonly #logs: () => readonly PartitionLog[];
  readonly #reserve: ReserveFile;
  readonly #mutex = new Mutex();
  readonly #timer: NodeJS.Timeout;
  /** At the last review: the free space with the reserve, less the cache. And how much of it nothing needs. */
  #measured = { availableBytes: Number.POSITIVE_INFINITY, spareBytes: Number.POSITIVE_INFINITY };
  /** Since the last review. */
  #appendedBytes = 0;
  #wantedReserveBytes = 0;
  #isKeepingRoom = false;
  #wasLow = false;
  #nextReview: Promise<void> | undefined;
  #isClosed = false;

  constructor(storage: Storage, folder: string, logs: () => readonly PartitionLog[]) {
    this.#storage = storage;
    this.#folder = folder;
    this.#logs = logs;
    this.#reserve = new ReserveFile(storage.disk, join(folder, 'reserve'));
    this.#mutex.run(() => this.#reserve.load()).catch(this.#warn);
    this.#timer = setInterval(() => void this.review(), REVIEW_MS).unref();
    void this.review();
  }

  /** Whether only the room that is kept is left. */
  get isLow(): boolean {
    return this.#wasLow || this.spareBytes < 0;
  }

  /** About how much can still be written, with the reserve. */
  get availableBytes(): number {
    return this.#measured.availableBytes - this.#appendedBytes;
  }

  /** About how much is left for producers. A batch counts twice, since it may be staged or journalled. */
  get spareBytes(): number {
    return this.#measured.spareBytes - 2 * this.#appendedBytes;
  }

  noteAppended(log: PartitionLog, bytes: number): void {
    this.#appendedBytes += bytes;
    const isFirstStaged = !this.#isKeepingRoom && log.spec.isStaging;
    if (isFirstStaged) this.#isKeepingRoom = true;
    if (isFirstStaged || (!this.#wasLow && 4 * this.#appendedBytes > this.#measured.spareBytes))
      void this.review();
  }

  /** Measures the disk, and fills the reserve if there is room. Never rejects. */
  review(): Promise<void> {
    this.#nextReview ??= this.#mutex
      .run(async () => {
        this.#nextReview = undefined;
        if (!this.#isClosed) await this.#review();
      })
      .catch(this.#warn);
    return this.#nextReview;
  }

  /** For a write that has found the disk full. Frees some of the reserve, and says whether there was any. */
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
    const { disk, cache } = this.#storage;
    const stagedBytes = this.#stagedBytes();
    const cachedBytes = cache.bytes;
    const countedBytes = this.#appendedBytes;
    this.#isKeepingRoom = stagedBytes > 0 || this.compressesArchives;
    const space = this.#isKeepingRoom ? await disk.space(this.#folder) : undefined;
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

    // Once low, it stays so until there is some room to spare, or each batch would change its state.
    let isLow = spareBytes < (this.#wasLow ? marginBytes / 2 : 0);
    try {
      if (!isLow) await this.#reserve.growTo(this.#wantedReserveBytes);
    } catch (error) {
      // A quota does not show in the free space.
      if (isDiskFull(error)) isLow = true;
      else this.#warn(error);
    }
    this.#setLow(isLow);
  }

  #stagedBytes(): number {
    let bytes = 0;
    for (const { spec, segments } of this.#logs())
      if (spec.isStaging) for (const { sizeBytes } of segments) bytes += sizeBytes;
    return bytes;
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
