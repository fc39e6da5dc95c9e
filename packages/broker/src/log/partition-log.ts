import { Batch } from '@metaq/common/protocol';
import { LogReader } from './log-reader.ts';
import { type ProducerState, ProducerTable } from './producer-table.ts';
import { Segment, type SegmentState, type Waiting } from './segment.ts';
import type { PartitionSpec, Storage } from './storage.ts';

/** The offset at which each epoch's first batch was appended, in rising order. */
export type EpochHistory = [epoch: number, startOffset: number][];

export interface PartitionState {
  endOffset: number;
  segments: SegmentState[];
  epochs: EpochHistory;
  producers: ProducerState[];
}

/** A batch between its append and the end of its round. */
export interface Appended extends Waiting {
  readonly log: PartitionLog;
  readonly segment: Segment;
  readonly endOffset: number;
}

/** One partition's segments, and what has to be known of their batches without reading them. */
export class PartitionLog {
  readonly storage: Storage;
  readonly spec: PartitionSpec;
  /** By base offset, and never empty. Only the last one grows. */
  readonly segments: Segment[];
  /** Segments that retention has taken out of the log, and whose files are still to be disposed of. */
  readonly expired: Segment[] = [];
  readonly producers: ProducerTable;
  readonly epochs: EpochHistory;
  readonly reader: LogReader = new LogReader(this);
  /** Each is called when there is news for readers, and removes itself. */
  readonly watchers = new Set<() => void>();
  /** The offset of the next append. */
  endOffset: number;
  /** Nothing from here on may be acknowledged or served. */
  durableEnd: number;

  constructor(storage: Storage, spec: PartitionSpec, state?: PartitionState) {
    this.storage = storage;
    this.spec = spec;
    this.segments = (state?.segments ?? [[spec.firstOffset, 0, 0, 0]]).map(
      (each) => new Segment(storage, spec, each),
    );
    this.producers = new ProducerTable(state?.producers ?? []);
    this.epochs = state?.epochs ?? [];
    this.endOffset = state?.endOffset ?? spec.firstOffset;
    this.durableEnd = this.endOffset;
  }

  get startOffset(): number {
    return (this.segments[0] as Segment).baseOffset;
  }

  get active(): Segment {
    return this.segments[this.segments.length - 1] as Segment;
  }

  /** Copies `source`, and stamps the copy as the log's next batch. */
  append(source: Batch, epoch: number, nowMs: number): Appended {
    if (this.active.sizeBytes + source.bytes.length > this.spec.segmentBytes) this.roll();
    const segment = this.active;
    const { bytes, slab } = this.storage.cache.copy(source.bytes);
    const batch = new Batch(bytes);
    batch.stamp({ baseOffset: this.endOffset, epoch, appendTimeMs: Math.max(nowMs, segment.lastTimeMs) });

    const position = segment.sizeBytes;
    this.extend(batch, position);
    const appended = { bytes, slab, position, log: this, segment, endOffset: this.endOffset };
    segment.hold(appended);
    return appended;
  }

  /** Takes note of a stamped batch at `position` of the active segment. Recovery replays the log through it. */
  extend(batch: Batch, position: number): void {
    this.active.extend(batch, position);
    this.producers.record(batch);
    if (batch.epoch !== this.epochs.at(-1)?.[0]) this.epochs.push([batch.epoch, batch.baseOffset]);
    this.endOffset = batch.endOffset;
  }

  /** Starts a new segment at the log's end, unless the active one starts there. It has no file until it is written. */
  roll(): void {
    if (this.active.baseOffset === this.endOffset) return;
    this.segments.push(new Segment(this.storage, this.spec, [this.endOffset, 0, 0, this.active.lastTimeMs]));
  }

  /** Takes out the segments before the one that starts at `baseOffset`. Their files stay. */
  dropBefore(baseOffset: number): Segment[] {
    return this.segments.splice(
      0,
      this.segments.findIndex((segment) => segment.baseOffset >= baseOffset),
    );
  }

  wakeWatchers(): void {
    if (this.watchers.size === 0) return;
    for (const watcher of this.watchers) watcher();
  }

  snapshot(nowMs: number): PartitionState {
    return {
      endOffset: this.endOffset,
      segments: this.segments.map((segment) => segment.state),
      epochs: [...this.epochs],
      producers: this.producers.snapshot(nowMs),
    };
  }
}
