import { type BufferPool, unpackPlain } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import { type Clock, isFarAhead } from '../clock.ts';
import type { Admit } from './large-reads.ts';
import { LogReader } from './log-reader.ts';
import { OffsetGaps, type OffsetRange } from './offset-gaps.ts';
import type { EpochHistory, Hole, PartitionLog, PartitionSpec, ReadResult } from './partition-log.ts';
import { type ProducerState, ProducerStateTable } from './producer-state-table.ts';
import { KeyMoveSeals, type Seal } from './seals.ts';
import { Segment, type SegmentState } from './segment/segment.ts';
import type { PositionedBytes } from './segment/write-buffer.ts';
import type { Storage } from './storage.ts';

/** A checkpoint stores this for each log. Version 0.1.0 did not store all of the optional fields. */
export interface CheckpointedLog {
  endOffset: number;
  highWatermark?: number;
  floorOffset: number;
  retainedFrom: number;
  segments: SegmentState[];
  /** If this is set, `segments` omits the segments from this base offset on that the previous checkpoint has. */
  firstBaseOffset?: number;
  epochs: EpochHistory;
  holes: OffsetRange[];
  producers: ProducerState[];
  seals?: Seal[];
  keyGeneration?: number;
  emptyOffsets?: OffsetRange[];
}

/** A batch that has been appended to a log and is not synced yet. */
export interface AppendedBatch extends PositionedBytes {
  readonly log: LocalLog;
  readonly segment: Segment;
  readonly endOffset: number;
}

type MutableHole = { -readonly [Field in keyof Hole]: Hole[Field] };

/**
 * Owns the state of one partition's log: its segments, offsets, leader epochs, holes and producers. `PartitionLog`
 * documents the members that the broker uses. The others are for the store's recovery, repair and retention, which do
 * the I/O. Each change of state is one synchronous method here, so a checkpoint never sees half of a change.
 */
export class LocalLog implements PartitionLog {
  readonly storage: Storage;
  readonly spec: PartitionSpec;
  readonly key: string;
  readonly pool: BufferPool;
  readonly clock: Clock;
  readonly producers: PartitionLog['producers'];
  readonly seals: PartitionLog['seals'];
  readonly emptyOffsets: PartitionLog['emptyOffsets'];
  readonly #producers: ProducerStateTable;
  readonly #seals: KeyMoveSeals;
  readonly #emptyOffsets: OffsetGaps;
  readonly #segments: Segment[];
  /** Retention has taken these segments out of the log, and their files are still to be deleted or archived. */
  readonly #expired = new Set<Segment>();
  readonly #watchers = new Set<() => void>();
  #epochs: EpochHistory[number][];
  #holes: MutableHole[];
  #endOffset: number;
  #durableEnd: number;
  #highWatermark = 0;
  #floorOffset: number;
  /** When this log was copied from another replica, retention there had already removed the offsets below this one. */
  #retainedFrom: number;
  #keyGeneration: number;
  #rewriteCount = 0;
  #reader: LogReader;
  #isDiscarded = false;
  /** Whether anything that a checkpoint stores has changed since the last snapshot. */
  #hasChanged = false;
  /** The segments that start below this offset have not changed since the last snapshot. */
  #unchangedBelow = 0;

  constructor(storage: Storage, spec: PartitionSpec, state?: CheckpointedLog) {
    this.storage = storage;
    this.spec = spec;
    this.key = spec.name;
    this.pool = storage.pool;
    this.clock = storage.clock;
    this.producers = this.#producers = new ProducerStateTable(state?.producers ?? [], spec.maxProducers);
    this.seals = this.#seals = new KeyMoveSeals(state?.seals);
    this.emptyOffsets = this.#emptyOffsets = new OffsetGaps(state?.emptyOffsets);
    this.#segments = (state?.segments ?? [[0, 0, 0, 0]]).map((each) => new Segment(storage, spec, each));
    this.#epochs = [...(state?.epochs ?? [])];
    this.#holes =
      state?.holes.map(([fromOffset, toOffset]) => ({ fromOffset, toOffset, isLost: false })) ?? [];
    this.#endOffset = this.#durableEnd = state?.endOffset ?? 0;
    this.#floorOffset = state?.floorOffset ?? 0;
    this.#retainedFrom = state?.retainedFrom ?? 0;
    this.#keyGeneration = state?.keyGeneration ?? 0;
    this.#reader = new LogReader(this);
  }

  get startOffset(): number {
    return Math.max(this.firstStoredOffset, Math.min(this.spec.deletedBefore ?? 0, this.#endOffset));
  }
  get firstStoredOffset(): number {
    return Math.max(this.firstSegment.baseOffset, this.#retainedFrom);
  }
  get endOffset(): number {
    return this.#endOffset;
  }
  get durableEnd(): number {
    return this.#durableEnd;
  }
  get highWatermark(): number {
    return this.#highWatermark;
  }
  get floorOffset(): number {
    return this.#floorOffset;
  }
  get sizeBytes(): number {
    return this.#segments.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  }
  get lastTimeMs(): number {
    return this.activeSegment.lastTimeMs;
  }
  get keyGeneration(): number {
    return this.#keyGeneration;
  }
  get rewriteCount(): number {
    return this.#rewriteCount;
  }
  get isDiscarded(): boolean {
    return this.#isDiscarded;
  }
  get hasChanged(): boolean {
    return this.#hasChanged;
  }
  get epochs(): EpochHistory {
    return this.#epochs;
  }
  get holes(): readonly Hole[] {
    return this.#holes;
  }
  get segments(): readonly Segment[] {
    return this.#segments;
  }
  get expiredSegments(): ReadonlySet<Segment> {
    return this.#expired;
  }
  get firstSegment(): Segment {
    return this.#segments[0] as Segment;
  }
  get activeSegment(): Segment {
    return this.#segments[this.#segments.length - 1] as Segment;
  }

  segmentAt(offset: number): Segment | undefined {
    return this.#segments.findLast(({ baseOffset }) => baseOffset <= offset);
  }

  countMessages(fromOffset: number, toOffset: number): number {
    return this.#emptyOffsets.messagesBetween(Math.max(fromOffset, this.startOffset), toOffset);
  }

  read(offset: number, endOffset: number, maxBytes: number, admit?: Admit): Promise<ReadResult> {
    return this.#reader.read(offset, endOffset, maxBytes, admit);
  }

  inspect<T>(offset: number, endOffset: number, use: (result: ReadResult) => T): Promise<T> {
    return this.#reader.inspect(offset, endOffset, use);
  }

  offsetAt(timeMs: number, endOffset: number): Promise<number> {
    return this.#reader.offsetAt(timeMs, endOffset);
  }

  findTimestamp(timestampMs: number, fromOffset: number): Promise<number | undefined> {
    return this.#reader.findTimestamp(timestampMs, fromOffset);
  }

  maxTimestamp(fromOffset: number, endOffset: number): Promise<number> {
    return this.#reader.maxTimestamp(fromOffset, endOffset);
  }

  bytesFrom(offset: number): number | undefined {
    return this.#reader.bytesFrom(offset);
  }

  watch(watcher: () => void): void {
    this.#watchers.add(watcher);
  }

  unwatch(watcher: () => void): void {
    this.#watchers.delete(watcher);
  }

  wakeWatchers(): void {
    if (this.#watchers.size > 0) for (const watcher of this.#watchers) watcher();
  }

  /** Appends a copy of `source`. A leader passes its epoch to stamp the copy. A follower's batch is already stamped. */
  append(source: Batch, epoch?: number): AppendedBatch {
    const timeMs = epoch === undefined ? source.appendTimeMs : this.#nextTimeMs();
    // The index relies on timestamps that never fall within a segment.
    const goesBack = timeMs > 0 && isFarAhead(this.lastTimeMs, timeMs);
    if (goesBack || this.activeSegment.sizeBytes + source.bytes.length > this.spec.segmentBytes) this.roll();
    const segment = this.activeSegment;
    const position = segment.sizeBytes;
    const bytes = segment.unwritten.append(source.bytes, position);
    const batch = new Batch(bytes);
    if (epoch !== undefined) batch.stamp({ baseOffset: this.#endOffset, epoch, appendTimeMs: timeMs });
    this.extend(batch, position);
    return { bytes, position, log: this, segment, endOffset: this.#endOffset };
  }

  /** Makes a stamped batch at `position` of the active segment the log's last. Recovery replays batches through it. */
  extend(batch: Batch, position: number): void {
    // A hole before the batch is assigned to the batch's epoch. If that is wrong, no replica can claim to match there.
    if (batch.epoch !== this.#epochs.at(-1)?.[0]) this.#epochs.push([batch.epoch, this.#endOffset]);
    if (batch.baseOffset > this.#endOffset) this.addHole(this.#endOffset, batch.baseOffset);
    this.activeSegment.extend(batch, position);
    this.#endOffset = batch.endOffset;
    this.#hasChanged = true;
    this.#keyGeneration = Math.max(this.#keyGeneration, batch.extensions.generation ?? 0);
    if (isMarker(batch)) this.#applyMarker(batch);
    else this.#producers.record(batch);
  }

  markDurable({ segment, position, bytes, endOffset }: AppendedBatch): void {
    segment.markDurable(position + bytes.length);
    this.#durableEnd = endOffset;
    this.storage.bounds.update(this);
  }

  advanceHighWatermark(offset: number): void {
    if (offset <= this.#highWatermark) return;
    this.#highWatermark = offset;
    this.#onBoundsChanged();
  }

  raiseFloor(offset: number): void {
    this.#floorOffset = Math.max(this.#floorOffset, offset);
    this.#hasChanged = true;
  }

  clearFloor(): void {
    this.#floorOffset = 0;
    this.#onBoundsChanged();
  }

  /** Only a recovery passes `baseOffset`, for a segment file that starts after a hole. */
  roll(baseOffset = this.#endOffset): void {
    if (this.activeSegment.baseOffset === baseOffset) return;
    this.#segments.push(this.newSegment(baseOffset));
    this.#hasChanged = true;
  }

  /** Returns an empty segment that is not part of the log. It has no file until it is written. */
  newSegment(baseOffset: number): Segment {
    return new Segment(this.storage, this.spec, [baseOffset, 0, 0, this.lastTimeMs]);
  }

  /** Moves the segments before the one that starts at `baseOffset` to `expiredSegments`. Their files stay. */
  expireBefore(baseOffset: number): void {
    this.#holes = this.#holes.filter(({ toOffset }) => toOffset > baseOffset);
    for (const hole of this.#holes) hole.fromOffset = Math.max(hole.fromOffset, baseOffset);
    const count = this.#segments.findIndex((segment) => segment.baseOffset >= baseOffset);
    for (const segment of this.#segments.splice(0, count)) this.#expired.add(segment);
    if (count > 0) this.#hasChanged = true;
  }

  forgetExpired(segment: Segment): void {
    this.#expired.delete(segment);
  }

  /** Cuts the log at `offset`, which lies at `position` in its segment. Returns the later segments, whose files stay. */
  truncate(offset: number, position: number): Segment[] {
    const dropped = this.#segments.splice(
      this.#segments.findLastIndex((each) => each.baseOffset <= offset) + 1,
    );
    if (this.#segments.length === 0)
      this.#segments.push(new Segment(this.storage, this.spec, [offset, 0, 0, 0]));
    this.activeSegment.resize(position);
    this.#endOffset = this.#durableEnd = offset;
    this.#highWatermark = Math.min(this.#highWatermark, offset);
    this.#retainedFrom = Math.min(this.#retainedFrom, offset);
    this.#epochs = this.#epochs.filter(([, startOffset]) => startOffset < offset);
    this.#holes = this.#holes.filter(({ toOffset }) => toOffset <= offset);
    this.#producers.truncate(offset);
    this.#seals.truncate(offset);
    this.#emptyOffsets.truncate(offset);
    this.#onSegmentChanged(this.activeSegment);
    this.#invalidateReads();
    return dropped;
  }

  /**
   * Ends the log of a deleted topic, and expires all of its segments. Every batch then counts as committed, so that
   * no producer waits for a replica that has discarded the log too.
   */
  discard(): void {
    this.#isDiscarded = true;
    this.#highWatermark = Number.MAX_SAFE_INTEGER;
    this.roll();
    this.expireBefore(this.#endOffset);
    this.storage.bounds.forget(this);
    this.wakeWatchers();
  }

  /** Records damaged offsets. A known hole with the same end is widened instead, and is not logged again. */
  addHole(fromOffset: number, toOffset: number, isUnreadable?: boolean): Hole {
    let hole = this.#holes.find((known) => known.toOffset === toOffset);
    if (!hole) {
      hole = { fromOffset, toOffset, isLost: false };
      this.#holes.push(hole);
      this.logDamage(fromOffset, toOffset);
    }
    hole.fromOffset = Math.min(hole.fromOffset, fromOffset);
    if (isUnreadable !== undefined) hole.isUnreadable = isUnreadable;
    this.#hasChanged = true;
    return hole;
  }

  /** Removes a hole that was caused by read errors, now that a read at its first offset has succeeded. */
  clearUnreadable(offset: number): void {
    this.#holes = this.#holes.filter((hole) => !(hole.isUnreadable && hole.fromOffset === offset));
  }

  setLost(hole: MutableHole, isLost: boolean): void {
    hole.isLost = isLost;
    this.#hasChanged = true;
  }

  /** Shrinks a hole after `batches` have been written and synced over its start, up to `endPosition` of `segment`. */
  fillHole(hole: MutableHole, batches: readonly Batch[], segment: Segment, endPosition: number): void {
    segment.markDurable(endPosition);
    for (const batch of batches) {
      this.#correctEpochs(batch);
      segment.coverTimestamps(batch);
      // A gap batch is shorter than the batches that it replaces, so remembered read positions are now wrong.
      if (batch.kind === 'gap') this.#invalidateReads();
      else this.#producers.record(batch);
      if (isMarker(batch)) this.addEmptyOffsets(batch.baseOffset, batch.endOffset);
      hole.fromOffset = batch.endOffset;
    }
    if (hole.fromOffset >= hole.toOffset) this.#holes = this.#holes.filter((other) => other !== hole);
    this.#onSegmentChanged(segment);
  }

  logDamage(fromOffset: number, toOffset: number): void {
    this.storage.logger.error(
      { partition: this.key, folder: this.spec.folder, fromOffset, toOffset },
      'Stored messages are damaged or missing. Unless a replica has them, consumers are told of a gap',
    );
  }

  learnEmptyOffsets({ batches, gap, hole }: ReadResult): void {
    if (gap?.reason === 'damage' && !hole) this.addEmptyOffsets(gap.fromOffset, gap.toOffset);
    for (const batch of batches)
      if (batch.kind === 'seal') this.addEmptyOffsets(batch.baseOffset, batch.endOffset);
  }

  addEmptyOffsets(fromOffset: number, toOffset: number): void {
    this.#emptyOffsets.add(fromOffset, toOffset);
    this.#hasChanged = true;
  }

  /** Begins a recovery by applying the retention that ran after the checkpoint. `fileBases` lists the segment files. */
  beginRecovery(recordedStart: number, fileBases: readonly number[]): void {
    const startOffset = Math.max(this.firstSegment.baseOffset, recordedStart);
    if (startOffset > this.activeSegment.baseOffset) {
      this.#endOffset = startOffset;
      if (this.#epochs.length === 0) this.#epochs.push([0, 0]);
      this.roll();
    }
    this.expireBefore(startOffset);
    this.#expired.clear();
    for (const base of fileBases) if (base < startOffset) this.#expired.add(this.newSegment(base));
  }

  /** Takes back a recovery's `roll` to a segment file in which no batch was found. */
  undoRoll(): void {
    this.#segments.pop();
  }

  finishRecovery(highWatermark: number): void {
    this.#durableEnd = this.#endOffset;
    this.#highWatermark = Math.min(this.#endOffset, highWatermark);
    // A checkpoint of version 0.1.0 lists no empty offsets, and these ones are known without reading the log.
    for (const [, offset] of this.#seals.snapshot()) this.#emptyOffsets.add(offset, offset + 1);
    this.#emptyOffsets.addExpiredJumps(this.firstStoredOffset);
  }

  /** Returns the state for a checkpoint, and the segments that it lists. Unless `isFull`, it omits unchanged segments. */
  snapshot(isFull: boolean): { state: CheckpointedLog; segments: Segment[] } {
    const lastUnchanged = this.#segments.findLastIndex(({ baseOffset }) => baseOffset < this.#unchangedBelow);
    const segments = this.#segments.slice(isFull ? 0 : lastUnchanged + 1);
    this.#unchangedBelow = this.activeSegment.baseOffset;
    this.#hasChanged = false;
    const state: CheckpointedLog = {
      endOffset: this.#endOffset,
      highWatermark: this.#highWatermark,
      floorOffset: this.#floorOffset,
      retainedFrom: this.#retainedFrom,
      segments: segments.map((segment) => segment.state),
      epochs: [...this.#epochs],
      holes: this.#holes
        .filter((hole) => !hole.isLost && !hole.isUnreadable)
        .map((hole) => [hole.fromOffset, hole.toOffset]),
      producers: this.#producers.snapshot(this.clock.isConfirmed ? this.clock.nowMs() : undefined),
      seals: this.#seals.snapshot(),
      keyGeneration: this.#keyGeneration,
      emptyOffsets: this.#emptyOffsets.snapshot(),
    };
    if (!isFull) state.firstBaseOffset = this.firstSegment.baseOffset;
    return { state, segments };
  }

  #applyMarker({ baseOffset, endOffset, extensions, records }: Batch): void {
    if (extensions.reason === 'retention') {
      this.#retainedFrom = endOffset;
      this.#emptyOffsets.addExpiredJumps(endOffset);
    } else this.#emptyOffsets.add(baseOffset, endOffset);
    // A gap batch carries the producers' sequences and the last seal of the batches that it stands for.
    if (records.length > 0) this.#producers.adopt(unpackPlain(records) as ProducerState[]);
    if (extensions.generation !== undefined) this.#seals.record(extensions.generation, endOffset - 1);
  }

  /** A recovery assigns a hole to the epoch of the batch after it, but the repaired batches may be of older epochs. */
  #correctEpochs({ epoch, baseOffset, endOffset }: Batch): void {
    const index = this.#epochs.findLastIndex(([, startOffset]) => startOffset <= baseOffset);
    const [assumed = epoch, startOffset = 0] = this.#epochs[index] ?? [];
    if (assumed <= epoch) return;
    this.#epochs[index] = [assumed, endOffset];
    if (this.#epochs[index - 1]?.[0] !== epoch) this.#epochs.splice(index, 0, [epoch, startOffset]);
  }

  #onBoundsChanged(): void {
    this.#hasChanged = true;
    this.storage.bounds.update(this);
  }

  #onSegmentChanged({ baseOffset }: Segment): void {
    this.#hasChanged = true;
    this.#unchangedBelow = Math.min(this.#unchangedBelow, baseOffset);
  }

  #invalidateReads(): void {
    this.#rewriteCount++;
    this.#reader = new LogReader(this);
  }

  /** Keeps timestamps from falling, as they could after a change of leader, unless the last one is far in the future. */
  #nextTimeMs(): number {
    const nowMs = this.clock.nowMs();
    return isFarAhead(this.lastTimeMs, nowMs) ? nowMs : Math.max(nowMs, this.lastTimeMs);
  }
}

function isMarker({ kind }: Batch): boolean {
  return kind === 'gap' || kind === 'seal';
}
