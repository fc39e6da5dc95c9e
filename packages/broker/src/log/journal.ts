/**
 * Each half of the journal is a series of rounds, and each round has an entry for each of its batches.
 *
 * A round:  0  u32  checksum of the rest, seeded with the round before it
 *           4  u32  length of the round        8  f64  cycle       16  entries
 * An entry: 0  u48  topic id                   6  u16  partition index
 *           8  f64  base offset of the segment 16  f64  position there    24  the batch
 */
import { join } from 'node:path';
import { KIB } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { type DiskFile, ifMissing, makeDurableFolder, withFile } from './disk/disk.ts';
import type { AppendedBatch } from './local-log.ts';
import type { Storage } from './storage.ts';

export const ROUND_HEADER_BYTES = 16;
export const ENTRY_HEADER_BYTES = 24;

// Overwriting syncs faster than appending, which has to sync the file's size too. So a half is padded as it grows.
// The padding is small, because a round waits for it to be written.
const GROWTH_BYTES = 128 * KIB;

/**
 * The journal is a write-ahead log that lets one sync cover many partitions. It has two halves, `journal.0` and
 * `journal.1`. Each cycle overwrites one half, while a checkpoint moves the other half's batches into their segments.
 */
export class Journal {
  readonly #storage: Storage;
  readonly #folder: string;
  readonly #halves: { file: DiskFile; size: number }[] = [];
  #cycle: number;
  #position = 0;
  #lastChecksum = 0;

  constructor(storage: Storage, cycle: number) {
    this.#storage = storage;
    this.#folder = storage.journalFolder ?? storage.folder;
    this.#cycle = cycle;
  }

  /** Counts the bytes that the current cycle has written. */
  get usedBytes(): number {
    return this.#position;
  }

  /** Switches to the other half. A finished checkpoint must cover all the batches in that half. */
  startCycle(): number {
    this.#position = 0;
    this.#lastChecksum = 0;
    return ++this.#cycle;
  }

  /** Writes one round, which is durable once this resolves. After a failure the same round may be written again. */
  async write(batches: readonly AppendedBatch[], batchBytes: number): Promise<void> {
    const half = this.#halves[this.#cycle % 2] ?? (await this.#openHalf());
    const length = ROUND_HEADER_BYTES + batches.length * ENTRY_HEADER_BYTES + batchBytes;
    const end = this.#position + length;
    const padding = end > half.size && length < GROWTH_BYTES / 2 ? GROWTH_BYTES : 0;

    const buffer = this.#storage.pool.take(length + padding);
    const checksum = this.#encode(buffer.subarray(0, length), batches);
    buffer.fill(0, length, length + padding);
    await half.file.write([buffer.subarray(0, length + padding)], this.#position);
    this.#storage.pool.give(buffer);

    half.size = Math.max(half.size, end + padding);
    this.#position = end;
    this.#lastChecksum = checksum;
  }

  /** Truncates the unused half, which a finished checkpoint must cover. Resolves to whether that freed any space. */
  async emptyOtherHalf(): Promise<boolean> {
    const other = this.#cycle + 1;
    const half = this.#halves[other % 2];
    if (half) half.size = 0;
    return withFile(this.#storage.disk, halfPath(this.#folder, other), 'existing', async (file) => {
      if ((await file.size()) === 0) return false;
      await file.truncate(0);
      return true;
    }).catch(ifMissing(false));
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#halves.splice(0).map((half) => half.file.close()));
  }

  #encode(round: Buffer, batches: readonly AppendedBatch[]): number {
    round.writeUInt32LE(round.length, 4);
    let at = round.writeDoubleLE(this.#cycle, 8);
    for (const { bytes, position, segment, log } of batches) {
      at = round.writeUIntLE(log.spec.topicId, at, 6);
      at = round.writeUInt16LE(log.spec.index, at);
      at = round.writeDoubleLE(segment.baseOffset, at);
      at = round.writeDoubleLE(position, at);
      round.set(bytes, at);
      at += bytes.length;
    }
    const checksum = crc32(round.subarray(4), this.#lastChecksum);
    round.writeUInt32LE(checksum, 0);
    return checksum;
  }

  async #openHalf(): Promise<{ file: DiskFile; size: number }> {
    const { disk } = this.#storage;
    await makeDurableFolder(disk, this.#folder);
    const file = await disk.open(halfPath(this.#folder, this.#cycle), 'write-through');
    const half = { file, size: 0 };
    this.#halves[this.#cycle % 2] = half;
    await disk.syncFolder(this.#folder);
    half.size = await file.size();
    return half;
  }
}

export function halfPath(folder: string, cycle: number): string {
  return join(folder, `journal.${cycle % 2}`);
}
