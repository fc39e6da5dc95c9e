import { type BufferPool, type FetchRequest, type Gap, MetaqError } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { TailLossDetector } from '../cluster/tail-loss-detector.ts';
import { type Admit, ReadNotAdmittedError } from '../log/large-reads.ts';
import { gapResult } from '../log/log-reader.ts';
import type { Hole, PartitionLog, ReadResult } from '../log/partition-log.ts';
import type { HeaderFilter, Principal } from '../security/principal.ts';
import { FILTER_CHUNK_BYTES, FilteredLogReader } from './filtered-log-reader.ts';
import type { ApiOptions } from './options.ts';

export interface FetchOptions extends ApiOptions {
  /** This is defined only after an unclean stop. */
  tailLossDetector: TailLossDetector | undefined;
  pool: BufferPool;
}

/** These variations of a fetch are for Kafka's clients, and for those of 0.1.0. */
export interface FetchMode {
  /** The fetch waits until it can return this many bytes, or until its time is up. */
  minBytes?: number;
  /** Gives each entry of the request a limit of its own, in place of `partitionMaxBytes`. */
  maxBytesByEntry?: readonly number[];
  /** The fetch reads past seals and lost offsets to the next messages, and goes on waiting if there are none. */
  skipsMarkers?: boolean;
  /** The result also lists the partitions that have nothing to report. */
  listsIdle?: boolean;
  /** The client reads only batches of version 1. */
  needsVersion1?: boolean;
}

type LogSlice = Omit<ReadResult, 'batches'>;

/** What a fetch found in one partition. `entry` is the partition's index in the request. */
export type FetchedPartition = { entry: number; error: MetaqError } | FetchedBatches;

export interface FetchedBatches {
  entry: number;
  bytes: Buffer;
  nextOffset: number;
  startOffset: number;
  highWatermark: number;
  /** These offsets, which come before the batches, have expired or are lost. */
  gap: Gap | undefined;
}

const NOTHING = Buffer.alloc(0);
const MAX_WAIT_MS = 60_000;
/** A fetch that has skipped filtered messages answers within this time, so that its group's offsets keep up. */
const PROGRESS_MS = 1000;

/** One fetch request, which waits for messages and then reads them. It repeats both until it has found enough. */
export class FetchOperation {
  readonly #options: FetchOptions;
  readonly #principal: Principal;
  readonly #request: FetchRequest;
  readonly #mode: FetchMode;
  readonly #maxBytes: number;
  #filter: FilteredLogReader | undefined;
  /** For each entry of the request, this holds how far earlier reads came without finding a match. */
  #skipped: Map<number, FetchedPartition> | undefined;
  /** By entry, the offsets at which the last read ended, if that read found fewer bytes than `minBytes`. */
  #shortEnds: Map<number, number> | undefined;
  /** The pooled buffers that hold the batches of the last read. */
  #buffers: Buffer[] = [];
  #deadlineMs: number;
  /** The size of the batch that the last read had no memory for. */
  #refusedBytes = 0;
  #endWait: (() => void) | undefined;

  constructor(options: FetchOptions, principal: Principal, request: FetchRequest, mode: FetchMode) {
    this.#options = options;
    this.#principal = principal;
    this.#request = request;
    this.#mode = mode;
    this.#maxBytes = Math.floor(Math.min(request.maxBytes, options.settings.maxTransferSize));
    if (this.#filtersAll)
      this.#filter = new FilteredLogReader(request.tags, options.pool, mode.needsVersion1);
    this.#deadlineMs = performance.now() + Math.min(request.waitMs, MAX_WAIT_MS);
  }

  /** The next read needs this much memory, unless it meets a larger batch. */
  get memoryBytes(): number {
    return this.#memoryFor(this.#refusedBytes);
  }

  /** Resolves when a partition has new messages, the time is up, or `wake` is called. Returns undefined if no wait is needed. */
  wait(): Promise<void> | undefined {
    const waitMs = Math.ceil(this.#deadlineMs - performance.now());
    const logs = waitMs > 0 ? this.#idleLogs() : undefined;
    if (!logs) return undefined;
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer);
        for (const log of logs) log.unwatch(onCommit);
        resolve();
      };
      const onCommit = this.#minBytes > 1 ? (): void => void (this.#idleLogs() ?? end()) : end;
      const timer = setTimeout(end, waitMs);
      for (const log of logs) log.watch(onCommit);
      this.#endWait = end;
    });
  }

  wake(): void {
    this.#deadlineMs = 0;
    this.#endWait?.();
  }

  /**
   * Returns undefined if the caller should wait and read again: it has found too little, or a batch needs more memory
   * than `tryToCover` granted. Partitions with nothing to report are left out of the result, unless the mode lists them.
   */
  async read(tryToCover: (memoryBytes: number) => boolean): Promise<FetchedPartition[] | undefined> {
    const partitions: FetchedPartition[] = [];
    const idle: FetchedBatches[] = [];
    const reads: { log: PartitionLog; offset: number; fetched: FetchedBatches }[] = [];
    let hasReadAll = true;
    let room = this.#maxBytes;
    let hasBatches = false;
    let isFull = false;
    const admit: Admit = (bytes) => (hasBatches ? bytes <= room : tryToCover(this.#memoryFor(bytes)));
    this.#refusedBytes = 0;
    this.#buffers = [];

    for (const [entry, [topicId, index, offset]] of this.#request.partitions.entries()) {
      try {
        const { log, isAllowed } = this.#open(topicId, index, offset);
        if (this.#mode.listsIdle) idle.push(fetchedFrom(log, entry, NOTHING, offset, undefined));
        const { highWatermark } = log;
        if (isFull || this.#filter?.isAtScanLimit || offset >= highWatermark) continue;
        const ownMaxBytes = this.#mode.maxBytesByEntry?.[entry] ?? this.#request.partitionMaxBytes;
        const maxBytes = Math.floor(Math.min(room, ownMaxBytes));
        const { bytes, buffer, nextOffset, gap } = await this.#readLog(
          log,
          offset,
          maxBytes,
          admit,
          isAllowed,
        );
        this.#buffers.push(buffer);
        hasReadAll &&= nextOffset >= highWatermark;
        if (bytes.length <= room || !hasBatches) {
          hasBatches ||= bytes.length > 0;
          const reportedGap = gap && this.#isExpectedGap(topicId, gap) ? undefined : gap;
          const fetched = fetchedFrom(log, entry, bytes, nextOffset, reportedGap);
          partitions.push(fetched);
          reads.push({ log, offset, fetched });
        }
        room -= bytes.length;
        // Another read would likely load a batch from the disk only to find that it does not fit.
        isFull = room <= bytes.length / 4;
      } catch (error) {
        if (!(error instanceof ReadNotAdmittedError))
          partitions.push({ entry, error: this.#options.errors.refuse(error) });
        else if (hasBatches) isFull = true;
        else {
          this.#refusedBytes = error.bytes;
          return undefined;
        }
      }
    }
    const maySkip = this.#filter ? !this.#filter.isAtScanLimit : this.#mode.skipsMarkers;
    if (
      (maySkip && this.#keepsWaiting(partitions)) ||
      (hasReadAll && !isFull && this.#wantsMore(partitions))
    ) {
      this.releaseBuffers();
      return undefined;
    }
    for (const { log, offset, fetched } of reads) {
      if (fetched.bytes.length === 0) continue;
      const messages = log.countMessages(offset, fetched.nextOffset);
      this.#options.counters.countOut(log.spec.topicId, messages, fetched.bytes.length);
    }
    const others = this.#mode.listsIdle ? idle : this.#skipped?.values();
    if (!others) return partitions;
    const reported = new Set(partitions.map(({ entry }) => entry));
    return [...partitions, ...[...others].filter(({ entry }) => !reported.has(entry))];
  }

  /** Returns the memory of the batches to the pool. Call it when they have been sent. */
  releaseBuffers(): void {
    for (const buffer of this.#buffers) this.#options.pool.give(buffer);
  }

  get #filtersAll(): boolean {
    return this.#request.tags !== undefined || this.#mode.needsVersion1 === true;
  }

  get #minBytes(): number {
    return Math.min(this.#mode.minBytes ?? 0, this.#maxBytes);
  }

  /** A filtered read holds both the batch that it scans and the copy of the records that match. */
  #memoryFor(batchBytes: number): number {
    return (
      Math.max(this.#maxBytes, batchBytes) + (this.#filter ? Math.max(FILTER_CHUNK_BYTES, batchBytes) : 0)
    );
  }

  async #readLog(
    log: PartitionLog,
    fromOffset: number,
    maxBytes: number,
    admit: Admit,
    isAllowed: HeaderFilter | undefined,
  ): Promise<LogSlice> {
    const { pool } = this.#options;
    if (fromOffset < log.startOffset) return gapResult(fromOffset, log.startOffset, 'retention');
    if (isAllowed) this.#filter ??= new FilteredLogReader(undefined, pool);
    const filter = isAllowed || this.#filtersAll ? this.#filter : undefined;
    for (let offset = fromOffset; ; ) {
      const slice = await (filter?.read(log, offset, maxBytes, admit, isAllowed) ??
        log.read(offset, log.highWatermark, maxBytes, admit));
      const { bytes, buffer, nextOffset, gap, hole } = slice;
      checkNotRepairing(log, hole);
      if (!this.#mode.skipsMarkers || gap?.reason === 'retention' || hasMessages(bytes)) return slice;
      pool.give(buffer);
      if (nextOffset === offset || nextOffset >= log.highWatermark || filter?.isAtScanLimit)
        return { bytes: NOTHING, buffer: NOTHING, nextOffset };
      offset = nextOffset;
    }
  }

  /** In a topic where dead letters expire only after they were redriven, a redrive loses nothing in a retention gap. */
  #isExpectedGap(topicId: number, { reason }: Gap): boolean {
    if (this.#request.lettersOf === undefined || reason !== 'retention') return false;
    return this.#options.topics.withId(topicId)?.redrivenRetention !== undefined;
  }

  /** If a read has only skipped messages and there is time left, moves the request's offsets past them and returns true. */
  #keepsWaiting(partitions: FetchedPartition[]): boolean {
    const nowMs = performance.now();
    if (partitions.length === 0 || nowMs >= this.#deadlineMs || !partitions.every(isEmpty)) return false;
    this.#deadlineMs = Math.min(this.#deadlineMs, nowMs + PROGRESS_MS);
    this.#skipped ??= new Map();
    for (const fetched of partitions) {
      this.#skipped.set(fetched.entry, fetched);
      (this.#request.partitions[fetched.entry] as number[])[2] = fetched.nextOffset;
    }
    return true;
  }

  /** If a read has found fewer bytes than `minBytes` and there is time left, notes where it ended and returns true. */
  #wantsMore(partitions: FetchedPartition[]): boolean {
    if (this.#minBytes <= 1 || performance.now() >= this.#deadlineMs) return false;
    const ends = new Map<number, number>();
    let bytes = 0;
    for (const fetched of partitions) {
      if ('error' in fetched || fetched.gap) return false;
      ends.set(fetched.entry, fetched.nextOffset);
      bytes += fetched.bytes.length;
    }
    this.#shortEnds = ends;
    return bytes < this.#minBytes;
  }

  /** Returns the requested logs if they have too few new messages for a read, and no error to report. */
  #idleLogs(): PartitionLog[] | undefined {
    const logs: PartitionLog[] = [];
    const minBytes = this.#minBytes;
    let hasNews = false;
    let bytes = 0;
    try {
      for (const [topicId, index, offset] of this.#request.partitions) {
        const { log } = this.#open(topicId, index, offset);
        if (offset < log.highWatermark) {
          if (minBytes <= 1) return undefined;
          hasNews ||= log.highWatermark > (this.#shortEnds?.get(logs.length) ?? offset);
          // The estimate includes uncommitted batches. If it is too high or unknown, the read finds that out.
          bytes += log.bytesFrom(offset) ?? minBytes;
        }
        logs.push(log);
      }
    } catch {
      // `read` meets the same error, and reports it.
      return undefined;
    }
    return hasNews && bytes >= minBytes ? undefined : logs;
  }

  /** Checks leadership, rights and the offset. `isAllowed` is set if the user may read only some of the messages. */
  #open(topicId: number, index: number, offset: number): { log: PartitionLog; isAllowed?: HeaderFilter } {
    const { replication, topics, tailLossDetector } = this.#options;
    const { group, lettersOf, waitMs } = this.#request;
    const principal = this.#principal;
    replication.checkLeading();
    const topic = topics.withPartition(topicId, index);
    const { name } = topic.stored;
    const isAllowed =
      lettersOf === undefined ? principal.checkRead(name) : principal.checkRedrive(name, lettersOf);
    if (group !== undefined) principal.checkGroup(group);
    topic.checkSubscribe(group);
    const log = topic.log(index);
    if (offset <= log.endOffset || offset <= topic.firstOffsetOf(index)) return { log, isAllowed };
    if (!replication.hasPeers) tailLossDetector?.onFetchPastEnd(replication.leaderEpoch, log, offset);
    // A consumer tests its rights by fetching from the highest possible offset, so that offset is not refused.
    if (offset <= log.endOffset || (offset === Number.MAX_SAFE_INTEGER && !waitMs)) return { log, isAllowed };
    const text = `Offset ${offset} is past the end of ${log.key}, which is ${log.highWatermark}.`;
    throw new MetaqError('OFFSET_OUT_OF_RANGE', text);
  }
}

function fetchedFrom(
  { startOffset, highWatermark }: PartitionLog,
  entry: number,
  bytes: Buffer,
  nextOffset: number,
  gap: Gap | undefined,
): FetchedBatches {
  return { entry, bytes, nextOffset, startOffset, highWatermark, gap };
}

function hasMessages(bytes: Buffer): boolean {
  let position = 0;
  for (let batch = Batch.at(bytes, 0); batch; batch = Batch.at(bytes, position)) {
    if (batch.kind === 'data') return true;
    position += batch.bytes.length;
  }
  return false;
}

function isEmpty(fetched: FetchedPartition): fetched is FetchedBatches {
  return 'bytes' in fetched && fetched.bytes.length === 0 && !fetched.gap;
}

export function checkNotRepairing({ key }: PartitionLog, hole: Hole | undefined): void {
  if (!hole || hole.isLost) return;
  const { fromOffset, toOffset } = hole;
  throw new MetaqError(
    'REPAIRING',
    `Offsets ${fromOffset} to ${toOffset} of ${key} are damaged here, and another replica has yet to supply them.`,
  );
}
