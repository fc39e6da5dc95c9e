/**
 * The journal lets one sync cover many partitions. It has two halves, `journal.0` and `journal.1`. Each
 * cycle overwrites one of them from its start, while a checkpoint empties the other into the segments.
 *
 * A round:  0  u32  checksum of the rest, seeded with the round before it
 *           4  u32  length of the round        8  f64  cycle       16  entries
 * An entry: 0  u48  topic id                   6  u16  partition index
 *           8  f64  base offset of the segment 16  f64  position there    24  the batch
 */
import { join } from 'node:path';
import { Batch, KIB } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { type Disk, type DiskFile, ifMissing, makeDurableFolder, readAll, withFile } from './disk/disk.ts';
import type { Placed } from './extents.ts';
import type { Appended } from './partition-log.ts';
import type { PartitionId, Storage } from './storage.ts';

export interface JournalEntry extends PartitionId, Placed {
  readonly segmentBase: number;
}

export interface Replay {
  /** In the order in which they were written. */
  entries: JournalEntry[];
  /** The highest cycle found, or 0. */
  lastCycle: number;
}

const ROUND_HEADER_BYTES = 16;
const ENTRY_HEADER_BYTES = 24;

// Overwriting syncs faster than appending, which has to sync the file's size too. So a half grows in steps,
// which are small because a round waits for each.
const GROWTH_BYTES = 128 * KIB;

export class Journal {
  readonly #storage: Storage;
  readonly #folder: string;
  readonly #halves: { file: DiskFile; size: number }[] = [];
  #cycle: number;
  #position = 0;
  #lastChecksum = 0;

  constructor(storage: Storage, folder: string, cycle: number) {
    this.#storage = storage;
    this.#folder = folder;
    this.#cycle = cycle;
  }

  /** What the current cycle has written. */
  get usedBytes(): number {
    return this.#position;
  }

  /** Moves to the other half, whose content a finished checkpoint must have made needless. */
  startCycle(): number {
    this.#position = 0;
    this.#lastChecksum = 0;
    return ++this.#cycle;
  }

  /** Durable once it resolves. After a failure the same round may be written again. */
  async write(batches: readonly Appended[], batchBytes: number): Promise<void> {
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

  async close(): Promise<void> {
    for (const half of this.#halves.splice(0)) await half?.file.close();
  }

  #encode(round: Buffer, batches: readonly Appended[]): number {
    round.writeUInt32LE(round.length, 4);
    let at = round.writeDoubleLE(this.#cycle, 8);
    for (const { bytes, position, segment } of batches) {
      at = round.writeUIntLE(segment.partition.topicId, at, 6);
      at = round.writeUInt16LE(segment.partition.index, at);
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

/** Reads every whole round of `firstCycle` or later, and makes sure that they are durable. */
export async function replayJournal(disk: Disk, folder: string, firstCycle: number): Promise<Replay> {
  const halves: Replay[] = [];
  for (const parity of [0, 1]) {
    const half = await withFile(disk, halfPath(folder, parity), 'existing', (file) =>
      replayHalf(file, firstCycle),
    ).catch(ifMissing(undefined));
    if (half) halves.push(half);
  }
  halves.sort((a, b) => a.lastCycle - b.lastCycle);
  return { entries: halves.flatMap(({ entries }) => entries), lastCycle: halves.at(-1)?.lastCycle ?? 0 };
}

async function replayHalf(file: DiskFile, firstCycle: number): Promise<Replay | undefined> {
  const header = Buffer.alloc(ROUND_HEADER_BYTES);
  await file.read(header, 0);
  const cycle = header.readDoubleLE(8);
  if (!(cycle >= firstCycle)) return undefined;

  const bytes = await readAll(file);
  const entries: JournalEntry[] = [];
  let last: { round: Buffer; position: number } | undefined;
  for (let position = 0; position + ROUND_HEADER_BYTES <= bytes.length; ) {
    const round = bytes.subarray(position, position + bytes.readUInt32LE(position + 4));
    if (round.length < ROUND_HEADER_BYTES || round.readDoubleLE(8) !== cycle) break;
    if (crc32(round.subarray(4), last?.round.readUInt32LE(0) ?? 0) !== round.readUInt32LE(0)) break;
    decodeRound(round, entries);
    last = { round, position };
    position += round.length;
  }
  if (!last) return undefined;
  // Each round was synced before the next began. The last may be readable and yet not on the disk.
  await file.write([last.round], last.position);
  await file.sync();
  return { entries, lastCycle: cycle };
}

function decodeRound(round: Buffer, entries: JournalEntry[]): void {
  for (let at = ROUND_HEADER_BYTES; at < round.length; ) {
    const { bytes } = Batch.at(round, at + ENTRY_HEADER_BYTES) as Batch;
    entries.push({
      topicId: round.readUIntLE(at, 6),
      index: round.readUInt16LE(at + 6),
      segmentBase: round.readDoubleLE(at + 8),
      position: round.readDoubleLE(at + 16),
      bytes,
    });
    at += ENTRY_HEADER_BYTES + bytes.length;
  }
}

function halfPath(folder: string, cycle: number): string {
  return join(folder, `journal.${cycle % 2}`);
}
