import { KIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { type DiskFile, ignoreDiskFull, isSystemError, readAll } from '../disk/disk.ts';
import type { Storage } from '../storage.ts';

/** This is below every timestamp that a search can ask for. */
export const NO_TIMESTAMP = -1;

const SPACING_BYTES = 64 * KIB;
const ROW_BYTES = 24;
/** While the segment still grows, fewer entries than this are not worth a write. */
const ENTRIES_PER_WRITE = 16;

export interface IndexEntry {
  offset: number;
  timeMs: number;
  position: number;
  /** No earlier record of the segment has a later timestamp. It is infinite where version 0.1.0 wrote the entry. */
  maxTimestampMs: number;
}

/**
 * A segment's sparse index has rows of three f64s. An entry's first row holds a batch's offset, append time and position.
 * Its second holds the offset, the highest timestamp of the records before it, and the negated position. The index is
 * never synced and is only a hint. A search verifies the batch that an entry points at, and rebuilds an index that is wrong.
 */
export class SegmentIndex {
  readonly #storage: Storage;
  readonly #path: string;
  #unsaved: IndexEntry[] = [];
  #lastPosition = 0;

  constructor(storage: Storage, path: string) {
    this.#storage = storage;
    this.#path = path;
  }

  /** Is called for every batch in order, and keeps an entry for about one batch in each 64 KiB. */
  add(batch: Batch, position: number, maxTimestampMs: number): void {
    if (Math.abs(position - this.#lastPosition) < SPACING_BYTES || batch.kind === 'gap') return;
    this.#lastPosition = position;
    this.#unsaved.push({ offset: batch.baseOffset, timeMs: batch.appendTimeMs, position, maxTimestampMs });
  }

  /** Returns the entry with the highest position among those that `fits` accepts. */
  async last(fits: (entry: IndexEntry) => boolean): Promise<IndexEntry | undefined> {
    const entries = [...this.#unsaved];
    const bytes = await this.#storage.files.use(this.#path, 'existing', readAll).catch((error) => {
      // A search does without an index that is missing or unreadable.
      if (isSystemError(error)) return Buffer.alloc(0);
      throw error;
    });
    for (let at = 0; at + ROW_BYTES <= bytes.length; at += ROW_BYTES) {
      const position = bytes.readDoubleLE(at + 16);
      if (!Number.isSafeInteger(position) || position <= 0) continue;
      const second = at + ROW_BYTES;
      const hasSecond = second + ROW_BYTES <= bytes.length && bytes.readDoubleLE(second + 16) === -position;
      const maxTimestampMs = hasSecond ? bytes.readDoubleLE(second + 8) : Number.POSITIVE_INFINITY;
      entries.push({
        offset: bytes.readDoubleLE(at),
        timeMs: bytes.readDoubleLE(at + 8),
        position,
        maxTimestampMs,
      });
    }
    let best: IndexEntry | undefined;
    for (const entry of entries) if (entry.position > (best?.position ?? 0) && fits(entry)) best = entry;
    return best;
  }

  isWorthSaving(isFinal: boolean): boolean {
    return this.#unsaved.length >= (isFinal ? 1 : ENTRIES_PER_WRITE);
  }

  /** Writes the entries of batches below `endPosition`, unless the disk is full. */
  async save(endPosition: number): Promise<void> {
    const entries = new Set(this.#unsaved.filter(({ position }) => position < endPosition));
    if (entries.size === 0) return;
    const bytes = Buffer.allocUnsafe(entries.size * 2 * ROW_BYTES);
    let at = 0;
    for (const { offset, timeMs, position, maxTimestampMs } of entries) {
      for (const field of [offset, timeMs, position, offset, maxTimestampMs, -position])
        at = bytes.writeDoubleLE(field, at);
    }
    const write = async (file: DiskFile): Promise<void> => {
      const size = await file.size();
      await file.write([bytes], size - (size % ROW_BYTES));
      this.#unsaved = this.#unsaved.filter((entry) => !entries.has(entry));
    };
    await this.#storage.files.use(this.#path, 'create', write).catch(ignoreDiskFull);
  }

  async remove(): Promise<void> {
    this.#unsaved = [];
    await this.#storage.files.forget(this.#path);
    await this.#storage.disk.remove(this.#path);
  }
}

/** Returns the highest timestamp among a batch's records. */
export function maxTimestampOf(batch: Batch): number {
  return batch.kind === 'data' ? batch.maxTimestampMs : NO_TIMESTAMP;
}
