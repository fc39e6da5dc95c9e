/**
 * The file `ends` has a slot of 32 bytes for each partition:
 *
 *      0  u32 checksum of the rest    4  u48 topic id    10  u16 partition index
 *     12  u32 one more than the distance from the high watermark to the end, or 0 if that is not known
 *     16  f64 start offset           24  f64 end offset
 */
import { join } from 'node:path';
import { CoalescedTask, Mutex, nextTurn, sleep } from '@metaq/common/async';
import type { Logger } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { type Disk, type DiskFile, readAll } from './disk/disk.ts';
import { keyOf, type PartitionId, type PartitionLog } from './partition-log.ts';

export interface LogBounds {
  startOffset: number;
  endOffset: number;
  highWatermark: number;
}

const SLOT_BYTES = 32;
const MAX_DISTANCE = 2 ** 32 - 2;
/** Under load, the updates that come within this time share one write. */
const PAUSE_MS = 50;

/**
 * Records each log's start offset, durable end and high watermark between checkpoints. An update may be late or lost,
 * but is never early. So bad bytes below a recorded end are damage, and not a torn write.
 */
export class LogBoundsFile {
  /** Holds the bounds that the file had when it was opened, by partition key, until `keepOnly` ends the recovery. */
  readonly stored = new Map<string, LogBounds>();
  readonly #file: DiskFile;
  /** Maps each partition key to the position of its slot. */
  readonly #slots = new Map<string, number>();
  /** Lists the positions of the unused slots below `#usedBytes`. */
  readonly #freeSlots: number[] = [];
  readonly #changed = new Set<PartitionLog>();
  #image: Buffer;
  #usedBytes: number;
  /** This range of the in-memory image differs from the file. */
  #dirty: { start: number; end: number } | undefined;
  readonly #writing = new Mutex();
  readonly #backgroundWrite: CoalescedTask;

  static async open(disk: Disk, folder: string, logger: Logger): Promise<LogBoundsFile> {
    const file = await disk.open(join(folder, 'ends'), 'create');
    try {
      await disk.syncFolder(folder);
      return new LogBoundsFile(file, await readAll(file), logger);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  private constructor(file: DiskFile, image: Buffer, logger: Logger) {
    this.#backgroundWrite = new CoalescedTask(async () => {
      // The write waits for the other updates of the same group commit, and for that commit's replies.
      await nextTurn();
      // A lost update costs only evidence for a recovery, so a failure is not fatal.
      await this.#write().catch((err) => logger.debug({ err }, "Could not write the logs' bounds"));
      await sleep(PAUSE_MS, { ref: false });
    });
    this.#file = file;
    this.#image = image;
    this.#usedBytes = image.length - (image.length % SLOT_BYTES);
    for (let at = 0; at < this.#usedBytes; at += SLOT_BYTES) {
      const slot = image.subarray(at, at + SLOT_BYTES);
      if (crc32(slot.subarray(4)) !== slot.readUInt32LE(0)) {
        this.#freeSlots.push(at);
        continue;
      }
      const key = keyOf({ topicId: slot.readUIntLE(4, 6), index: slot.readUInt16LE(10) });
      // A partition may have two slots, because a power cut can bring back a slot that had been freed.
      this.#free(key);
      this.#slots.set(key, at);
      const [distance, endOffset] = [slot.readUInt32LE(12) - 1, slot.readDoubleLE(24)];
      const highWatermark = distance < 0 ? 0 : endOffset - distance;
      this.stored.set(key, { startOffset: slot.readDoubleLE(16), endOffset, highWatermark });
    }
  }

  /** Schedules a write of the log's bounds. The write is not synced. */
  update(log: PartitionLog): void {
    if (log.isDiscarded) return;
    this.#changed.add(log);
    void this.#backgroundWrite.run();
  }

  /** Ends a recovery, and frees the slots of all partitions but these. */
  keepOnly(partitions: readonly PartitionId[]): void {
    const kept = new Set(partitions.map(keyOf));
    for (const key of this.#slots.keys()) if (!kept.has(key)) this.#free(key);
    this.stored.clear();
  }

  forget(log: PartitionLog): void {
    this.#changed.delete(log);
    this.#free(keyOf(log.spec));
  }

  /** Writes and syncs all pending updates. */
  async flush(): Promise<void> {
    await this.#write();
    await this.#file.sync();
  }

  async close(): Promise<void> {
    await this.#write().finally(() => this.#file.close());
  }

  #write(): Promise<void> {
    return this.#writing.run(async () => {
      for (const log of this.#changed) this.#fillSlot(log);
      this.#changed.clear();
      if (!this.#dirty) return;
      const { start, end } = this.#dirty;
      this.#dirty = undefined;
      await this.#file.write([this.#image.subarray(start, end)], start).catch((error) => {
        this.#markDirty(start, end);
        throw error;
      });
    });
  }

  #fillSlot(log: PartitionLog): void {
    const key = keyOf(log.spec);
    const at = this.#slots.get(key) ?? this.#assignSlot(key);
    const slot = this.#image.subarray(at, at + SLOT_BYTES);
    slot.writeUIntLE(log.spec.topicId, 4, 6);
    slot.writeUInt16LE(log.spec.index, 10);
    const endOffset = Math.max(log.durableEnd, log.floorOffset);
    const distance = endOffset - log.highWatermark;
    slot.writeUInt32LE(distance <= MAX_DISTANCE ? distance + 1 : 0, 12);
    slot.writeDoubleLE(log.segments[0]?.baseOffset ?? 0, 16);
    slot.writeDoubleLE(endOffset, 24);
    slot.writeUInt32LE(crc32(slot.subarray(4)), 0);
    this.#markDirty(at, at + SLOT_BYTES);
  }

  #free(key: string): void {
    const at = this.#slots.get(key);
    if (at === undefined) return;
    this.#slots.delete(key);
    this.#freeSlots.push(at);
    this.#image.fill(0, at, at + SLOT_BYTES);
    this.#markDirty(at, at + SLOT_BYTES);
  }

  #markDirty(start: number, end: number): void {
    const dirty = this.#dirty ?? { start, end };
    this.#dirty = { start: Math.min(dirty.start, start), end: Math.max(dirty.end, end) };
  }

  #assignSlot(key: string): number {
    const at = this.#freeSlots.pop() ?? this.#usedBytes;
    this.#slots.set(key, at);
    this.#usedBytes = Math.max(this.#usedBytes, at + SLOT_BYTES);
    if (this.#usedBytes > this.#image.length) this.#image = Buffer.concat([this.#image], 2 * this.#usedBytes);
    return at;
  }
}
