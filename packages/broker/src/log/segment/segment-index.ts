import { KIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { type DiskFile, ignoreDiskFull, isSystemError, readAll } from '../disk/disk.ts';
import type { Storage } from '../storage.ts';

const SPACING_BYTES = 64 * KIB;
const ENTRY_BYTES = 24;
/** While the segment still grows, fewer entries than this are not worth a write. */
const ENTRIES_PER_WRITE = 16;

export interface IndexEntry {
  offset: number;
  timeMs: number;
  position: number;
}

/**
 * A segment's sparse index has entries of three f64s: a batch's offset, append time and position. It is never synced
 * and is only a hint. A search verifies the batch that an entry points at, and rebuilds an index that is wrong.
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
  add(batch: Batch, position: number): void {
    if (Math.abs(position - this.#lastPosition) < SPACING_BYTES || batch.kind === 'gap') return;
    this.#lastPosition = position;
    this.#unsaved.push({ offset: batch.baseOffset, timeMs: batch.appendTimeMs, position });
  }

  /** Returns the entry with the highest position among those that `fits` accepts. */
  async last(fits: (entry: IndexEntry) => boolean): Promise<IndexEntry | undefined> {
    const entries = [...this.#unsaved];
    const bytes = await this.#storage.files.use(this.#path, 'existing', readAll).catch((error) => {
      // A search does without an index that is missing or unreadable.
      if (isSystemError(error)) return Buffer.alloc(0);
      throw error;
    });
    for (let at = 0; at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
      const position = bytes.readDoubleLE(at + 16);
      if (!Number.isSafeInteger(position)) continue;
      entries.push({ offset: bytes.readDoubleLE(at), timeMs: bytes.readDoubleLE(at + 8), position });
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
    const bytes = Buffer.allocUnsafe(entries.size * ENTRY_BYTES);
    let at = 0;
    for (const { offset, timeMs, position } of entries) {
      for (const field of [offset, timeMs, position]) at = bytes.writeDoubleLE(field, at);
    }
    const write = async (file: DiskFile): Promise<void> => {
      const size = await file.size();
      await file.write([bytes], size - (size % ENTRY_BYTES));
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
