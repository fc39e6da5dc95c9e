/**
 * A segment's sparse index: entries of three f64s, which are an offset, an append time and the position
 * of that batch. It is never synced and only ever a hint: a search checks the batch that it points at,
 * and rebuilds an index that is wrong or too thin.
 */
import { KIB } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { isDiskFull, isSystemError, readAll } from './disk/disk.ts';
import type { Storage } from './storage.ts';

const SPACING_BYTES = 64 * KIB;
const ENTRY_BYTES = 24;
/** Fewer than these are not worth a write, while the segment still grows. */
const ENTRIES_PER_WRITE = 16;

export interface IndexEntry {
  offset: number;
  timeMs: number;
  position: number;
}

export class SegmentIndex {
  readonly #storage: Storage;
  readonly #path: string;
  #unsaved: IndexEntry[] = [];
  #lastPosition = 0;

  constructor(storage: Storage, path: string) {
    this.#storage = storage;
    this.#path = path;
  }

  /** Told of every batch in turn, it keeps a few. */
  add(batch: Batch, position: number): void {
    if (Math.abs(position - this.#lastPosition) < SPACING_BYTES || batch.kind === 'gap') return;
    this.#lastPosition = position;
    this.#unsaved.push({ offset: batch.baseOffset, timeMs: batch.appendTimeMs, position });
  }

  /** Of the entries that `fits` accepts, the one furthest into the segment. */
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
    try {
      await this.#storage.files.use(this.#path, 'create', async (file) => {
        const size = await file.size();
        await file.write([bytes], size - (size % ENTRY_BYTES));
      });
      this.#unsaved = this.#unsaved.filter((entry) => !entries.has(entry));
    } catch (error) {
      if (!isDiskFull(error)) throw error;
    }
  }

  async remove(): Promise<void> {
    this.#unsaved = [];
    await this.#storage.files.forget(this.#path);
    await this.#storage.disk.remove(this.#path);
  }
}
