import { type BufferPool, unpackPlain } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { Clock } from '../clock.ts';
import { EmptyOffsets, type OffsetRange } from './empty-offsets.ts';
import type { Placed } from './extents.ts';
import type { Admit } from './large-reads.ts';
import { LogReader, type ReadResult } from './log-reader.ts';
import { type ProducerState, ProducerTable } from './producer-table.ts';
import { type Seal, Seals } from './seals.ts';
import { isFarAhead, Segment, type SegmentState } from './segment.ts';
import type { PartitionSpec, Storage } from './storage.ts';

/** The offset at which each epoch's first batch was appended, in rising order. */
export type EpochHistory = [epoch: number, startOffset: number][];

/** Offsets inside a log whose bytes are damaged. */
export interface Hole {
  fromOffset: number;
  readonly toOffset: number;
  /** No replica has them. Only then may a reader be told to go on past them. */
  isLost: boolean;
  /** The disk fails to read them, which may pass. So they are repaired if they can be, and never given up. */
  isUnreadable?: boolean;
}

export interface PartitionState {
  endOffset: number;
  /** Version 0.1.0 did not store it. */
  highWatermark?: number;
  floorOffset: number;
  retainedFrom: number;
  segments: SegmentState[];
  epochs: EpochHistory;
  holes: [fromOffset: number, toOffset: number][];
  producers: ProducerState[];
  seals?: Seal[];
  keyGeneration?: number;
  emptyOffsets?: OffsetRange[];
}

/** A batch between its append and the end of its round. */
export interface Appended extends Placed {
  readonly log: PartitionLog;
  readonly segment: Segment;
  readonly endOffset: number;
}

/** One partition's segments, and what has to be known of their batches without reading them. */
export class PartitionLog {
  readonly storage: Storage;
  readonly spec: PartitionSpec;
  readonly key: string;
  /** By base offset, and never empty. Only the last one grows. */
  readonly segments: Segment[];
  /** Segments that retention has taken out of the log, and whose files are still to be disposed of. */
  readonly expired: Segment[] = [];
  readonly producers: ProducerTable;
  readonly seals: Seals;
  readonly emptyOffsets: EmptyOffsets;
  /** The latest that any of its batches has named. A key layout that lacks it has been lost. */
  keyGeneration: number;
  epochs: EpochHistory;
  holes: Hole[];
  /** Replaced by a truncation, which makes all that it knew wrong. */
  reader: LogReader = new LogReader(this);
  /** Each is called when there is news for readers, and removes itself. */
  readonly watchers = new Set<() => void>();
  /** The offset of the next append. */
  endOffset: number;
  /** What lies below is synced on this disk. */
  durableEnd: number;
  /** What lies below is synced on every in-sync replica. Nothing else may be acknowledged or served. */
  highWatermark = 0;
  /** The log has reached this far before. If it ends lower now, its tail was lost. */
  floorOffset: number;
  /** Its topic has been deleted. */
  isDiscarded = false;
  /** Retention had taken what lies below from the replica that this log was copied from. */
  #retainedFrom: number;

  constructor(storage: Storage, spec: PartitionSpec, state?: PartitionState) {
    this.storage = storage;
    this.spec = spec;
    this.key = spec.name;
    this.segments = (state?.segments ?? [[0, 0, 0, 0]]).map((each) => new Segment(storage, spec, each));
    this.producers = new ProducerTable(state?.producers ?? [], spec.maxProducers);
    this.seals = new Seals(state?.seals);
    this.emptyOffsets = new EmptyOffsets(state?.emptyOffsets);
    this.keyGeneration = state?.keyGeneration ?? 0;
    this.epochs = state?.epochs ?? [];
    this.holes =
      state?.holes.map(([fromOffset, toOffset]) => ({ fromOffset, toOffset, isLost: false })) ?? [];
    this.endOffset = state?.endOffset ?? 0;
    this.durableEnd = this.endOffset;
    this.floorOffset = state?.floorOffset ?? 0;
    this.#retainedFrom = state?.retainedFrom ?? 0;
  }

  get startOffset(): number {
    return Math.max(this.firstSegment.baseOffset, this.#retainedFrom);
  }

  get pool(): BufferPool {
    return this.storage.pool;
  }

  get clock(): Clock {
    return this.storage.clock;
  }

  get lastTimeMs(): number {
    return this.active.lastTimeMs;
  }

  get sizeBytes(): number {
    return this.segments.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  }

  read(offset: number, endOffset: number, maxBytes: number, admit?: Admit): Promise<ReadResult> {
    return this.reader.read(offset, endOffset, maxBytes, admit);
  }

  inspect<T>(offset: number, endOffset: number, use: (result: ReadResult) => T): Promise<T> {
    return this.reader.inspect(offset, endOffset, use);
  }

  offsetAt(timeMs: number, endOffset: number): Promise<number> {
    return this.reader.offsetAt(timeMs, endOffset);
  }

  watch(watcher: () => void): void {
    this.watchers.add(watcher);
  }

  unwatch(watcher: () => void): void {
    this.watchers.delete(watcher);
  }

  raiseFloor(offset: number): void {
    this.floorOffset = Math.max(this.floorOffset, offset);
  }

  setLost(hole: Hole, isLost: boolean): void {
    hole.isLost = isLost;
  }

  get firstSegment(): Segment {
    return this.segments[0] as Segment;
  }

  get active(): Segment {
    return this.segments[this.segments.length - 1] as Segment;
  }

  segmentAt(offset: number): Segment | undefined {
    return this.segments.findLast(({ baseOffset }) => baseOffset <= offset);
  }

  /** How many stored messages lie from `fromOffset` up to `toOffset`. Seals, gaps and expired messages do not count. */
  countMessages(fromOffset: number, toOffset: number): number {
    return this.emptyOffsets.messagesBetween(Math.max(fromOffset, this.startOffset), toOffset);
  }

  /** Copies `source` as the log's next batch. With an epoch it stamps the copy; without, the batch has its stamp. */
  append(source: Batch, epoch?: number): Appended {
    const timeMs = epoch === undefined ? source.appendTimeMs : this.#nextTimeMs();
    // Times never fall within a segment, which its index relies on.
    const goesBack = timeMs > 0 && isFarAhead(this.active.lastTimeMs, timeMs);
    if (goesBack || this.active.sizeBytes + source.bytes.length > this.spec.segmentBytes) this.roll();
    const segment = this.active;
    const position = segment.sizeBytes;
    const bytes = segment.waiting.append(source.bytes, position);
    const batch = new Batch(bytes);
    if (epoch !== undefined) batch.stamp({ baseOffset: this.endOffset, epoch, appendTimeMs: timeMs });
    this.extend(batch, position);
    return { bytes, position, log: this, segment, endOffset: this.endOffset };
  }

  /** Takes note of a stamped batch at `position` of the active segment. Recovery replays the log through it. */
  extend(batch: Batch, position: number): void {
    // A hole before it counts as its epoch's. Were that wrong, no replica could claim to match there.
    if (batch.epoch !== this.epochs.at(-1)?.[0]) this.epochs.push([batch.epoch, this.endOffset]);
    if (batch.baseOffset > this.endOffset) this.noteHole(this.endOffset, batch.baseOffset);
    this.active.extend(batch, position);
    this.endOffset = batch.endOffset;
    this.keyGeneration = Math.max(this.keyGeneration, batch.extensions.generation ?? 0);
    if (batch.kind !== 'gap' && batch.kind !== 'seal') {
      this.producers.record(batch);
      return;
    }
    const { reason, generation } = batch.extensions;
    if (reason === 'retention') {
      this.#retainedFrom = this.endOffset;
      this.emptyOffsets.addExpiredJumps(this.endOffset);
    } else this.emptyOffsets.add(batch.baseOffset, batch.endOffset);
    // A gap stands in for the last seal that was among its offsets, and for the batches that may yet be retried.
    if (batch.records.length > 0) this.producers.adopt(unpackPlain(batch.records) as ProducerState[]);
    if (generation !== undefined) this.seals.record(generation, this.endOffset - 1);
  }

  /** Starts a new segment at the log's end, unless the active one starts there. It has no file until it is written. */
  roll(): void {
    if (this.active.baseOffset === this.endOffset) return;
    this.segments.push(new Segment(this.storage, this.spec, [this.endOffset, 0, 0, this.active.lastTimeMs]));
  }

  /** Takes out the segments before the one that starts at `baseOffset`. Their files stay. */
  dropBefore(baseOffset: number): Segment[] {
    this.holes = this.holes.filter(({ toOffset }) => toOffset > baseOffset);
    for (const hole of this.holes) hole.fromOffset = Math.max(hole.fromOffset, baseOffset);
    return this.segments.splice(
      0,
      this.segments.findIndex((segment) => segment.baseOffset >= baseOffset),
    );
  }

  /** Forgets all from `offset` on, which lies at `position` of its segment. Gives the segments after that one. */
  dropFrom(offset: number, position: number): Segment[] {
    const last = this.segmentAt(offset);
    const dropped = this.segments.splice(last ? this.segments.indexOf(last) + 1 : 0);
    if (!last) this.segments.push(new Segment(this.storage, this.spec, [offset, 0, 0, 0]));
    this.active.sizeBytes = position;
    this.active.durableBytes = position;
    this.endOffset = offset;
    this.durableEnd = offset;
    this.highWatermark = Math.min(this.highWatermark, offset);
    this.#retainedFrom = Math.min(this.#retainedFrom, offset);
    this.epochs = this.epochs.filter(([, startOffset]) => startOffset < offset);
    this.holes = this.holes.filter(({ toOffset }) => toOffset <= offset);
    this.producers.truncate(offset);
    this.seals.truncate(offset);
    this.emptyOffsets.truncate(offset);
    this.reader = new LogReader(this);
    return dropped;
  }

  /** The hole that ends at `toOffset`, which now reaches back at least to `fromOffset`. */
  noteHole(fromOffset: number, toOffset: number): Hole {
    const known = this.holes.find((hole) => hole.toOffset === toOffset);
    if (known) {
      known.fromOffset = Math.min(known.fromOffset, fromOffset);
      return known;
    }
    const hole = { fromOffset, toOffset, isLost: false };
    this.holes.push(hole);
    this.reportDamage(fromOffset, toOffset);
    return hole;
  }

  reportDamage(fromOffset: number, toOffset: number): void {
    this.storage.logger.error(
      { partition: this.key, folder: this.spec.folder, fromOffset, toOffset },
      'Stored messages are damaged or missing. Unless a replica has them, consumers are told of a gap',
    );
  }

  wakeWatchers(): void {
    if (this.watchers.size === 0) return;
    for (const watcher of this.watchers) watcher();
  }

  snapshot(): PartitionState {
    const { clock } = this.storage;
    return {
      endOffset: this.endOffset,
      highWatermark: this.highWatermark,
      floorOffset: this.floorOffset,
      retainedFrom: this.#retainedFrom,
      segments: this.segments.map((segment) => segment.state),
      epochs: [...this.epochs],
      holes: this.holes
        .filter((hole) => !hole.isLost && !hole.isUnreadable)
        .map((hole) => [hole.fromOffset, hole.toOffset]),
      producers: this.producers.snapshot(clock.isConfirmed ? clock.nowMs() : undefined),
      seals: this.seals.snapshot(),
      keyGeneration: this.keyGeneration,
      emptyOffsets: this.emptyOffsets.snapshot(),
    };
  }

  /** Timestamps do not fall, as they would after a change of leader, unless the last one lies far in the future. */
  #nextTimeMs(): number {
    const nowMs = this.storage.clock.nowMs();
    const { lastTimeMs } = this.active;
    return isFarAhead(lastTimeMs, nowMs) ? nowMs : Math.max(nowMs, lastTimeMs);
  }
}
