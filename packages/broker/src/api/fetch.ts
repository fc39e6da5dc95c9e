import { type BufferPool, type FetchRequest, type Gap, MetaqError } from '@metaq/common/protocol';
import type { TailLossDetector } from '../cluster/tail-loss-detector.ts';
import { type Admit, ReadNotAdmittedError } from '../log/large-reads.ts';
import type { Hole, PartitionLog, ReadResult } from '../log/partition-log.ts';
import type { HeaderFilter, Principal } from '../security/principal.ts';
import { FILTER_CHUNK_BYTES, FilteredLogReader } from './filtered-log-reader.ts';
import type { ApiOptions } from './options.ts';

export interface FetchOptions extends ApiOptions {
  /** This is defined only after an unclean stop. */
  tailLossDetector: TailLossDetector | undefined;
  pool: BufferPool;
}

/** What a fetch found in one partition. `entry` is the partition's index in the request. */
export type FetchedPartition = { entry: number; error: MetaqError } | FetchedBatches;

interface FetchedBatches {
  entry: number;
  bytes: Buffer;
  nextOffset: number;
  startOffset: number;
  highWatermark: number;
  /** These offsets, which come before the batches, have expired or are lost. */
  gap: Gap | undefined;
}

const MAX_WAIT_MS = 60_000;
/** A fetch that has skipped filtered messages answers within this time, so that its group's offsets keep up. */
const PROGRESS_MS = 1000;

/** One fetch request, which waits for messages and then reads them. With a filter, it repeats both until one matches. */
export class FetchOperation {
  readonly #options: FetchOptions;
  readonly #principal: Principal;
  readonly #request: FetchRequest;
  readonly #maxBytes: number;
  #filter: FilteredLogReader | undefined;
  /** For each entry of the request, this holds how far earlier reads came without finding a match. */
  #skipped: Map<number, FetchedPartition> | undefined;
  /** The pooled buffers that hold the batches of the last read. */
  #buffers: Buffer[] = [];
  #deadlineMs: number;
  /** The size of the batch that the last read had no memory for. */
  #refusedBytes = 0;
  #endWait: (() => void) | undefined;

  constructor(options: FetchOptions, principal: Principal, request: FetchRequest) {
    this.#options = options;
    this.#principal = principal;
    this.#request = request;
    this.#maxBytes = Math.floor(Math.min(request.maxBytes, options.settings.maxTransferSize));
    this.#filter = request.tags && new FilteredLogReader(request.tags, options.pool);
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
        for (const log of logs) log.unwatch(end);
        resolve();
      };
      const timer = setTimeout(end, waitMs);
      for (const log of logs) log.watch(end);
      this.#endWait = end;
    });
  }

  wake(): void {
    this.#deadlineMs = 0;
    this.#endWait?.();
  }

  /**
   * Returns undefined if the caller should wait and read again: either no message matched the filter, or a batch needs
   * more memory than `tryToCover` granted. Partitions with nothing to report are left out of the result.
   */
  async read(tryToCover: (memoryBytes: number) => boolean): Promise<FetchedPartition[] | undefined> {
    const partitions: FetchedPartition[] = [];
    let room = this.#maxBytes;
    let hasBatches = false;
    let isFull = false;
    const admit: Admit = (bytes) => (hasBatches ? bytes <= room : tryToCover(this.#memoryFor(bytes)));
    this.#refusedBytes = 0;
    this.#buffers = [];

    for (const [entry, [topicId, index, offset]] of this.#request.partitions.entries()) {
      try {
        const { log, isAllowed } = this.#open(topicId, index, offset);
        if (isFull || this.#filter?.isAtScanLimit || offset >= log.highWatermark) continue;
        const maxBytes = Math.floor(Math.min(room, this.#request.partitionMaxBytes));
        const { bytes, buffer, nextOffset, gap, hole } = await this.#readLog(
          log,
          offset,
          maxBytes,
          admit,
          isAllowed,
        );
        if (hole && !hole.isLost) throw beingRepaired(log, hole);
        this.#buffers.push(buffer);
        if (bytes.length <= room || !hasBatches) {
          if (bytes.length > 0) {
            hasBatches = true;
            this.#options.counters.countOut(
              log.spec.topicId,
              log.countMessages(offset, nextOffset),
              bytes.length,
            );
          }
          const { startOffset, highWatermark } = log;
          const reportedGap = gap && this.#isExpectedGap(topicId, gap) ? undefined : gap;
          partitions.push({ entry, bytes, nextOffset, startOffset, highWatermark, gap: reportedGap });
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
    if (this.#filter?.isAtScanLimit === false && this.#keepsWaiting(partitions)) return undefined;
    if (!this.#skipped) return partitions;
    for (const { entry } of partitions) this.#skipped.delete(entry);
    return [...partitions, ...this.#skipped.values()];
  }

  /** Returns the memory of the batches to the pool. Call it when they have been sent. */
  releaseBuffers(): void {
    for (const buffer of this.#buffers) this.#options.pool.give(buffer);
  }

  /** A filtered read holds both the batch that it scans and the copy of the records that match. */
  #memoryFor(batchBytes: number): number {
    return (
      Math.max(this.#maxBytes, batchBytes) + (this.#filter ? Math.max(FILTER_CHUNK_BYTES, batchBytes) : 0)
    );
  }

  #readLog(
    log: PartitionLog,
    offset: number,
    maxBytes: number,
    admit: Admit,
    isAllowed: HeaderFilter | undefined,
  ): Promise<Omit<ReadResult, 'batches'>> {
    if (!isAllowed && !this.#request.tags) return log.read(offset, log.highWatermark, maxBytes, admit);
    this.#filter ??= new FilteredLogReader(undefined, this.#options.pool);
    return this.#filter.read(log, offset, maxBytes, admit, isAllowed);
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

  /** Returns the requested logs if none of them has messages or an error to report. */
  #idleLogs(): PartitionLog[] | undefined {
    const logs: PartitionLog[] = [];
    try {
      for (const [topicId, index, offset] of this.#request.partitions) {
        const { log } = this.#open(topicId, index, offset);
        if (offset < log.highWatermark) return undefined;
        logs.push(log);
      }
    } catch {
      // `read` meets the same error, and reports it.
      return undefined;
    }
    return logs;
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
    if (offset > log.endOffset && !replication.hasPeers)
      tailLossDetector?.onFetchPastEnd(replication.leaderEpoch, log, offset);
    // A consumer tests its rights by fetching from the highest possible offset, so that offset is not refused.
    if (offset <= log.endOffset || (offset === Number.MAX_SAFE_INTEGER && !waitMs)) return { log, isAllowed };
    const text = `Offset ${offset} is past the end of ${log.key}, which is ${log.highWatermark}.`;
    throw new MetaqError('OFFSET_OUT_OF_RANGE', text);
  }
}

function isEmpty(fetched: FetchedPartition): fetched is FetchedBatches {
  return 'bytes' in fetched && fetched.bytes.length === 0 && !fetched.gap;
}

function beingRepaired({ key }: PartitionLog, { fromOffset, toOffset }: Hole): MetaqError {
  return new MetaqError(
    'REPAIRING',
    `Offsets ${fromOffset} to ${toOffset} of ${key} are damaged here, and another replica has yet to supply them.`,
  );
}
