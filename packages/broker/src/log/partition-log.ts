import type { BufferPool, Gap } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Clock } from '../clock.ts';
import type { Admit } from './large-reads.ts';
import type { OffsetGaps } from './offset-gaps.ts';
import type { ProducerStateTable } from './producer-state-table.ts';
import type { KeyMoveSeals } from './seals.ts';

/**
 * One partition's log, as the rest of the broker sees it. `LocalLog` implements it and owns the state. Appends,
 * truncations, repairs and retention go through `OpenLogStore`, which orders them and makes them durable.
 */
export interface PartitionLog {
  readonly spec: PartitionSpec;
  /** The partition's name, which is the same on every replica. */
  readonly key: string;
  readonly pool: BufferPool;
  readonly clock: Clock;
  /** The lowest offset that neither retention nor a request has deleted. It may lie inside a batch. */
  readonly startOffset: number;
  /** The offset that the next appended message will get. */
  readonly endOffset: number;
  /** The messages below this offset are synced on this replica's disk. */
  readonly durableEnd: number;
  /** The messages below this offset are synced on every in-sync replica. Only they may be acknowledged or served. */
  readonly highWatermark: number;
  /** Offsets below this one are known to have been used. If the log ends below it, the log has lost its tail. */
  readonly floorOffset: number;
  readonly sizeBytes: number;
  /** The append time of the last batch, or 0 if there has been none. */
  readonly lastTimeMs: number;
  /** The highest key generation that any batch has named. A key layout that lacks this generation is outdated. */
  readonly keyGeneration: number;
  /** Rises whenever stored batches are truncated or replaced, which invalidates what earlier reads found. */
  readonly rewriteCount: number;
  /** Whether the partition's topic has been deleted. */
  readonly isDiscarded: boolean;
  readonly epochs: EpochHistory;
  readonly holes: readonly Hole[];
  /** The segments are sorted by base offset. There is always at least one, and only the last one grows. */
  readonly segments: readonly SegmentInfo[];
  readonly producers: Pick<
    ProducerStateTable,
    'originalOf' | 'knowsKafkaProducer' | 'lastSequenceOf' | 'checkSequence' | 'within'
  >;
  readonly seals: Pick<KeyMoveSeals, 'last' | 'against' | 'lastWithin'>;
  readonly emptyOffsets: Pick<OffsetGaps, 'messagesBetween' | 'unknownJumps'>;

  /**
   * Reads from `offset` to at most `endOffset`. A first batch larger than `maxBytes` is read if `admit` allows it.
   * Batches below `startOffset` are read for as long as they are stored, because replicas copy whole batches.
   */
  read(offset: number, endOffset: number, maxBytes: number, admit?: Admit): Promise<ReadResult>;
  /** Passes the batch or gap at `offset` to `use`. The batch's memory is valid only during that call. */
  inspect<T>(offset: number, endOffset: number, use: (result: ReadResult) => T): Promise<T>;
  /** Returns the offset of the first message appended at `timeMs` or later, or `endOffset` if there is none. */
  offsetAt(timeMs: number, endOffset: number): Promise<number>;
  /** Returns the base offset of the first batch that ends after `fromOffset` and has a record of `timestampMs` or later. */
  findTimestamp(timestampMs: number, fromOffset: number): Promise<number | undefined>;
  /** Returns the highest record timestamp in the batches that overlap a range of offsets, or -1 if there is none. */
  maxTimestamp(fromOffset: number, endOffset: number): Promise<number>;
  /** Counts the bytes from `offset` to the log's end, if that is known without reading the disk. */
  bytesFrom(offset: number): number | undefined;
  segmentAt(offset: number): SegmentInfo | undefined;
  /** Counts the stored messages in a range of offsets. Seals, gaps and expired messages do not count. */
  countMessages(fromOffset: number, toOffset: number): number;

  /** Raises the high watermark. The new value is written within moments, and synced by the next checkpoint. */
  advanceHighWatermark(offset: number): void;
  /** Raises `floorOffset`. The next checkpoint makes the new value durable. */
  raiseFloor(offset: number): void;
  /** Records whether every replica lacks the batches of one of this log's holes. */
  setLost(hole: Hole, isLost: boolean): void;
  /** Records the seals and gaps that a read found. Version 0.1.0 did not list them in its checkpoints. */
  learnEmptyOffsets(result: ReadResult): void;
  /** Starts a new segment at the log's end, unless the active segment is empty. */
  roll(): void;
  /** Registers a callback for `wakeWatchers`. A fetch uses it to wait for newly committed messages. */
  watch(watcher: () => void): void;
  unwatch(watcher: () => void): void;
  wakeWatchers(): void;
}

export interface PartitionId {
  readonly topicId: number;
  readonly index: number;
}

export interface PartitionSpec extends PartitionId {
  /** The name is the same on every replica. It also appears in log lines and errors. */
  readonly name: string;
  readonly folder: string;
  /** A new segment starts at this size. The size changes with the topic's `retentionBytes`. */
  segmentBytes: number;
  /** The messages below this offset were deleted on request, although their segment may still be stored. */
  deletedBefore?: number | undefined;
  /** Overrides how many producers the log remembers for duplicate detection. */
  readonly maxProducers?: number;
  /** The batches of a staging log will be copied to other logs, so the disk must keep room for the copies. */
  readonly isStaging?: boolean;
}

/** Lists each leader epoch with the offset of its first batch, in rising order. */
export type EpochHistory = readonly (readonly [epoch: number, startOffset: number])[];

/** A range of offsets inside a log whose bytes are damaged on this replica. */
export interface Hole {
  readonly fromOffset: number;
  readonly toOffset: number;
  /** Whether no replica has these messages. Only then may a consumer be told to skip them. */
  readonly isLost: boolean;
  /** Whether the disk fails to read the bytes. The failure may be temporary, so such a hole is never declared lost. */
  readonly isUnreadable?: boolean;
}

export interface SegmentInfo {
  readonly baseOffset: number;
  readonly sizeBytes: number;
  readonly firstTimeMs: number;
  readonly lastTimeMs: number;
  /** Returns a timestamp of the segment unchanged, or, if it is far in the future, the time of the last append. */
  plausibleTimeMs(timeMs: number): number;
}

/** A read returns either batches or a gap. It returns neither if the log was truncated during the read. */
export interface ReadResult {
  /** The batches are whole and their checksums are verified. The first may start below the requested offset. */
  batches: readonly Batch[];
  bytes: Buffer;
  /** The caller returns this buffer to the pool once it has finished with the batches. */
  buffer: Buffer;
  nextOffset: number;
  gap?: Gap;
  /** Is set if the gap is damage on this disk, which another replica may still repair. */
  hole?: Hole;
}

export function keyOf({ topicId, index }: PartitionId): string {
  return `${topicId}/${index}`;
}
