import { epochAt } from '../../packages/broker/src/replication/core/history.ts';
import type {
  Entry,
  EpochHistory,
  Hole,
  ReplicaLog,
} from '../../packages/broker/src/replication/core/world.ts';

export function gapOf(baseOffset: number, endOffset: number, epoch: number, isRetention = false) {
  return { baseOffset, endOffset, epoch, kind: 'gap', isRetention };
}

/** Stands for a `PartitionLog` and its files. */
export class ModelLog implements ReplicaLog {
  readonly key: string;
  /** By offset, the entry that was stored there. Every copy of a batch is the same object. */
  readonly cells: Entry[] = [];
  /** Offsets that cannot be read, whether or not anybody has noticed. */
  readonly damaged = new Set<number>();
  epochs: EpochHistory = [];
  holes: Hole[] = [];
  startOffset = 0;
  endOffset = 0;
  durableEnd = 0;
  highWatermark = 0;
  committedAtMs = 0;
  /** No crash takes the high watermark below this. */
  storedHighWatermark = 0;
  floorOffset = 0;
  /** A floor that has been lifted may come back with a restart. */
  storedFloor = 0;
  cuts = 0;

  constructor(key: string) {
    this.key = key;
  }

  setLost(hole: Hole, isLost: boolean) {
    Object.assign(hole, { isLost });
  }

  /** As a snapshot of the running disk would hold it. */
  copy() {
    const copy = Object.assign(new ModelLog(this.key), this, {
      cells: [...this.cells],
      damaged: new Set(this.damaged),
      epochs: [...this.epochs],
      holes: this.holes.map((hole) => ({ ...hole, isLost: false })),
    });
    copy.dropFrom(this.durableEnd);
    return copy;
  }

  append(entry: Entry & { isRetention?: boolean }) {
    if (entry.baseOffset !== this.endOffset) throw new Error(`An append leaves ${this.key} out of order`);
    const epoch = this.epochs.at(-1)?.[0] ?? 0;
    if (entry.epoch < epoch) throw new Error(`The epochs of ${this.key} go backwards`);
    if (entry.epoch > epoch) this.epochs.push([entry.epoch, this.endOffset]);
    while (this.endOffset < entry.endOffset) this.cells[this.endOffset++] = entry;
    if (entry.isRetention) this.startOffset = this.endOffset;
  }

  dropFrom(offset: number) {
    this.cuts++;
    this.cells.length = offset;
    this.endOffset = offset;
    this.durableEnd = Math.min(this.durableEnd, offset);
    this.highWatermark = Math.min(this.highWatermark, offset);
    this.storedHighWatermark = Math.min(this.storedHighWatermark, offset);
    this.startOffset = Math.min(this.startOffset, offset);
    this.epochs = this.epochs.filter(([, startOffset]) => startOffset < offset);
    this.holes = this.holes.filter(({ toOffset }) => toOffset <= offset);
    for (const at of this.damaged) if (at >= offset) this.damaged.delete(at);
  }

  dropBefore(offset: number) {
    this.startOffset = offset;
    this.holes = this.holes.filter(({ toOffset }) => toOffset > offset);
    for (const hole of this.holes) hole.fromOffset = Math.max(hole.fromOffset, offset);
    for (const at of this.damaged) if (at < offset) this.damaged.delete(at);
  }

  hasIntact(entry: Entry) {
    const at = entry.baseOffset;
    return this.cells[at] === entry && at < this.durableEnd && !this.damaged.has(at);
  }

  /** The hole that a read at `offset` runs into, if any. */
  findHole(offset: number) {
    if (offset < this.startOffset || !this.damaged.has(offset)) return undefined;
    let toOffset = offset;
    while (this.damaged.has(toOffset)) toOffset++;
    let hole = this.holes.find((known) => known.toOffset === toOffset);
    if (!hole) {
      hole = { fromOffset: offset, toOffset, isLost: false };
      this.holes.push(hole);
    }
    hole.fromOffset = Math.min(hole.fromOffset, offset);
    return hole;
  }

  read(offset: number, maxEntries: number) {
    const entries: Entry[] = [];
    const isExpired = offset < this.startOffset;
    if (isExpired || this.cells[offset].kind === 'gap') {
      const end = isExpired ? this.startOffset : Math.min(this.cells[offset].endOffset, this.endOffset);
      for (let at = offset; at < end; at = entries[entries.length - 1].endOffset) {
        const { epoch, endOffset } = epochAt(this, at);
        entries.push(gapOf(at, Math.min(endOffset, end), epoch, isExpired));
      }
      return entries;
    }
    for (let at = offset; at < this.endOffset && entries.length < maxEntries; at = this.cells[at].endOffset) {
      if (this.damaged.has(at) || this.cells[at].kind === 'gap') break;
      entries.push(this.cells[at]);
    }
    return entries;
  }

  patch(hole: Hole, entries: readonly Entry[]) {
    const fromOffset = entries[0].baseOffset;
    if (fromOffset < this.startOffset || !this.holes.includes(hole)) return false;
    if (fromOffset > this.startOffset && this.damaged.has(fromOffset - 1)) {
      const hasGrown = hole.fromOffset >= fromOffset;
      hole.fromOffset = Math.min(hole.fromOffset, fromOffset - 1);
      return hasGrown;
    }
    for (const entry of entries) {
      if (this.cells[entry.baseOffset]?.epoch !== entry.epoch) throw new Error('A repair changes a batch');
      for (let at = entry.baseOffset; at < entry.endOffset; at++) {
        this.cells[at] = entry;
        this.damaged.delete(at);
      }
      hole.fromOffset = entry.endOffset;
    }
    if (hole.fromOffset >= hole.toOffset) this.holes = this.holes.filter((other) => other !== hole);
    return true;
  }
}
