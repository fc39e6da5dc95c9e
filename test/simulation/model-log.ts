import type {
  EpochHistory,
  Hole,
  LogBatch,
  ReplicaLog,
} from '../../packages/broker/src/replication/core/environment.ts';
import { epochAt } from '../../packages/broker/src/replication/core/history.ts';

export function gapOf(baseOffset: number, endOffset: number, epoch: number, isRetention = false) {
  return { baseOffset, endOffset, epoch, kind: 'gap', isRetention };
}

/** Stands for a `PartitionLog` and its files. */
export class ModelLog implements ReplicaLog {
  readonly key: string;
  /** By offset, the entry that was stored there. Every copy of a batch is the same object. */
  readonly cells: LogBatch[] = [];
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

  append(batch: LogBatch & { isRetention?: boolean }) {
    if (batch.baseOffset !== this.endOffset) throw new Error(`An append leaves ${this.key} out of order`);
    const epoch = this.epochs.at(-1)?.[0] ?? 0;
    if (batch.epoch < epoch) throw new Error(`The epochs of ${this.key} go backwards`);
    if (batch.epoch > epoch) this.epochs.push([batch.epoch, this.endOffset]);
    while (this.endOffset < batch.endOffset) this.cells[this.endOffset++] = batch;
    if (batch.isRetention) this.startOffset = this.endOffset;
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

  hasIntact(batch: LogBatch) {
    const at = batch.baseOffset;
    return this.cells[at] === batch && at < this.durableEnd && !this.damaged.has(at);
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

  read(offset: number, maxBatches: number) {
    const batches: LogBatch[] = [];
    const isExpired = offset < this.startOffset;
    if (isExpired || this.cells[offset].kind === 'gap') {
      const end = isExpired ? this.startOffset : Math.min(this.cells[offset].endOffset, this.endOffset);
      for (let at = offset; at < end; at = batches[batches.length - 1].endOffset) {
        const { epoch, endOffset } = epochAt(this, at);
        batches.push(gapOf(at, Math.min(endOffset, end), epoch, isExpired));
      }
      return batches;
    }
    for (let at = offset; at < this.endOffset && batches.length < maxBatches; at = this.cells[at].endOffset) {
      if (this.damaged.has(at) || this.cells[at].kind === 'gap') break;
      batches.push(this.cells[at]);
    }
    return batches;
  }

  patch(hole: Hole, batches: readonly LogBatch[]) {
    const fromOffset = batches[0].baseOffset;
    if (fromOffset < this.startOffset || !this.holes.includes(hole)) return false;
    if (fromOffset > this.startOffset && this.damaged.has(fromOffset - 1)) {
      const hasGrown = hole.fromOffset >= fromOffset;
      hole.fromOffset = Math.min(hole.fromOffset, fromOffset - 1);
      return hasGrown;
    }
    for (const batch of batches) {
      if (this.cells[batch.baseOffset]?.epoch !== batch.epoch) throw new Error('A repair changes a batch');
      for (let at = batch.baseOffset; at < batch.endOffset; at++) {
        this.cells[at] = batch;
        this.damaged.delete(at);
      }
      hole.fromOffset = batch.endOffset;
    }
    if (hole.fromOffset >= hole.toOffset) this.holes = this.holes.filter((other) => other !== hole);
    return true;
  }
}
