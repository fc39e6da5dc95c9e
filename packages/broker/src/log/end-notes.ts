/**
 * Notes each partition's start, durable end and high watermark between checkpoints, in fixed slots of one file. A
 * note may be late or lost, but never early. So bad bytes below a noted end are damage, not a torn tail.
 *
 * A slot: 0  u32 checksum of the rest    4  u48 topic id    10  u16 partition index
 *        12  u32 one more than the distance from the high watermark to the end, or 0 if that is not known
 *        16  f64 start offset           24  f64 end offset
 */
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from '@metaq/common/async';
import { crc32 } from '@node-rs/crc32';
import { type DiskFile, readAll } from './disk/disk.ts';
import type { PartitionLog } from './partition-log.ts';
import { keyOf, type Storage } from './storage.ts';

export interface Note {
  startOffset: number;
  endOffset: number;
  highWatermark: number;
}

const SLOT_BYTES = 32;
const MAX_DISTANCE = 2 ** 32 - 2;
/** Under load, rounds that end within this time share a write. */
const PAUSE_MS = 50;

export class EndNotes {
  /** What the file held when it was opened, by partition key. `keepOnly` empties it. */
  readonly found = new Map<string, Note>();
  readonly #storage: Storage;
  readonly #file: DiskFile;
  /** The position of each partition's slot, by partition key. */
  readonly #slots = new Map<string, number>();
  /** The positions of the slots below `#usedBytes` that no partition has. */
  readonly #freeSlots: number[] = [];
  readonly #changed = new Set<PartitionLog>();
  #image: Buffer;
  #usedBytes: number;
  /** The part of the image that differs from the file. */
  #dirty: { start: number; end: number } | undefined;
  readonly #writing = new Mutex();
  #isDraining = false;

  static async open(storage: Storage, path: string): Promise<EndNotes> {
    const file = await storage.disk.open(path, 'create');
    try {
      await storage.disk.syncFolder(dirname(path));
      return new EndNotes(storage, file, await readAll(file));
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  private constructor(storage: Storage, file: DiskFile, image: Buffer) {
    this.#storage = storage;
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
      // A power cut can bring back a slot that had been freed.
      this.#free(key);
      this.#slots.set(key, at);
      const [distance, endOffset] = [slot.readUInt32LE(12) - 1, slot.readDoubleLE(24)];
      const highWatermark = distance < 0 ? 0 : endOffset - distance;
      this.found.set(key, { startOffset: slot.readDoubleLE(16), endOffset, highWatermark });
    }
  }

  /** Writes the log's bounds soon, and waits for nothing. */
  note(log: PartitionLog): void {
    if (log.isDiscarded) return;
    this.#changed.add(log);
    if (!this.#isDraining) void this.#drain();
  }

  /** Ends a recovery, and frees the slots of all partitions but these. */
  keepOnly(logs: readonly PartitionLog[]): void {
    const kept = new Set(logs.map(({ spec }) => keyOf(spec)));
    for (const key of this.#slots.keys()) if (!kept.has(key)) this.#free(key);
    this.found.clear();
  }

  /** Frees the slot of a partition whose topic has been deleted. */
  forget(log: PartitionLog): void {
    this.#changed.delete(log);
    this.#free(keyOf(log.spec));
  }

  /** Writes and syncs every note. */
  async flush(): Promise<void> {
    await this.#write();
    await this.#file.sync();
  }

  async close(): Promise<void> {
    await this.#write().finally(() => this.#file.close());
  }

  async #drain(): Promise<void> {
    this.#isDraining = true;
    // After the round's other notes, and after its replies.
    await new Promise(setImmediate);
    while (this.#changed.size > 0) {
      // A note that is lost costs only evidence.
      await this.#write().catch((err) =>
        this.#storage.logger.debug({ err }, 'Could not write the end notes'),
      );
      await sleep(PAUSE_MS, undefined, { ref: false });
    }
    this.#isDraining = false;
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
    slot.writeDoubleLE(log.firstSegment.baseOffset, 16);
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
