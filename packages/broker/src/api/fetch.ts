import {
  type Fetched,
  type FetchRequest,
  type Gap,
  MetaqError,
  type ReplyOf,
  toWireError,
} from '@metaq/common/protocol';
import { type Admit, NotAdmitted } from '../log/large-reads.ts';
import type { ReadResult } from '../log/log-reader.ts';
import type { Hole, PartitionLog } from '../log/partition-log.ts';
import type { HeaderFilter, Principal } from '../security/principal.ts';
import { FetchFilter, FILTER_CHUNK_BYTES } from './fetch-filter.ts';
import type { Service } from './service.ts';

export interface FetchAnswer {
  reply: ReplyOf<'fetch'>;
  body: Buffer[];
  /** Hands the body's memory back, once it has been sent. */
  release(): void;
}

const MAX_WAIT_MS = 60_000;
/** A fetch that has passed over messages says so within this time, so that its group's offsets keep up. */
const PROGRESS_MS = 1000;

/** One fetch request: a wait for news, and then a read. With a filter, it takes turns at both until one matches. */
export class Fetch {
  readonly #service: Service;
  readonly #who: Principal;
  readonly #request: FetchRequest;
  #filter: FetchFilter | undefined;
  /** By entry, how far earlier reads came without a match. */
  #passed: Map<number, Fetched> | undefined;
  #deadlineMs: number;
  /** The size of the batch that the last read had no memory for. */
  #refusedBytes = 0;
  #endWait: (() => void) | undefined;

  constructor(service: Service, who: Principal, request: FetchRequest) {
    this.#service = service;
    this.#who = who;
    this.#request = request;
    this.#filter = request.tags && new FetchFilter(request.tags, service.pool);
    this.#deadlineMs = performance.now() + Math.min(request.waitMs, MAX_WAIT_MS);
  }

  get partitionCount(): number {
    return this.#request.partitions.length;
  }

  /** What the next read needs, unless it meets a larger batch. */
  get memoryBytes(): number {
    return this.#memoryFor(this.#refusedBytes);
  }

  /** A filter holds a batch, and also the copy of what matches. */
  #memoryFor(batchBytes: number): number {
    return (
      Math.max(this.#maxBytes, batchBytes) + (this.#filter ? Math.max(FILTER_CHUNK_BYTES, batchBytes) : 0)
    );
  }

  get #maxBytes(): number {
    return Math.floor(Math.min(this.#request.maxBytes, this.#service.settings.maxTransferSize));
  }

  /** Resolves when there is news, the wait is over, or `wake` is called. Gives nothing if there is no need to wait. */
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
   * Gives nothing if no message matched and it should wait on, or if it needs more memory than `tryToCover` gave.
   * `memoryBytes` then says how much.
   */
  async read(tryToCover: (memoryBytes: number) => boolean): Promise<FetchAnswer | undefined> {
    const { pool } = this.#service;
    const partitions: Fetched[] = [];
    const body: Buffer[] = [];
    const buffers: Buffer[] = [];
    let room = this.#maxBytes;
    let isFull = false;
    const admit: Admit = (bytes) => (body.length === 0 ? tryToCover(this.#memoryFor(bytes)) : bytes <= room);
    this.#refusedBytes = 0;

    for (const [entry, [topicId, index, offset]] of this.#request.partitions.entries()) {
      try {
        const { log, isAllowed } = this.#open(topicId, index, offset);
        if (isFull || this.#filter?.isSpent || offset >= log.highWatermark) continue;
        const maxBytes = Math.floor(Math.min(room, this.#request.partitionMaxBytes));
        const { bytes, buffer, nextOffset, gap, hole } = await this.#readLog(
          log,
          offset,
          { maxBytes, admit },
          isAllowed,
        );
        if (hole && !hole.isLost) throw beingRepaired(log, hole);
        buffers.push(buffer);
        if (bytes.length <= room || body.length === 0) {
          if (bytes.length > 0) {
            body.push(bytes);
            this.#service.counters.served(
              log.spec.topicId,
              log.countMessages(offset, nextOffset),
              bytes.length,
            );
          }
          const found: Fetched = [entry, bytes.length, nextOffset, log.startOffset, log.highWatermark];
          if (gap && !this.#isExpectedGap(topicId, gap)) found[5] = gap;
          partitions.push(found);
        }
        room -= bytes.length;
        // Another read would likely fetch a batch from the disk only to find that it does not fit.
        isFull = room <= bytes.length / 4;
      } catch (error) {
        if (!(error instanceof NotAdmitted))
          partitions.push([entry, toWireError(this.#service.asFailure(error))]);
        else if (body.length > 0) isFull = true;
        else {
          this.#refusedBytes = error.bytes;
          return undefined;
        }
      }
    }
    if (this.#filter?.isSpent === false && this.#waitsOn(partitions)) return undefined;
    if (this.#passed) {
      for (const [entry] of partitions) this.#passed.delete(entry);
      partitions.push(...this.#passed.values());
    }
    return { reply: { partitions }, body, release: () => buffers.forEach(pool.give, pool) };
  }

  #readLog(
    log: PartitionLog,
    offset: number,
    { maxBytes, admit }: { maxBytes: number; admit: Admit },
    isAllowed: HeaderFilter | undefined,
  ): Promise<Omit<ReadResult, 'batches'>> {
    if (!isAllowed && !this.#request.tags) return log.read(offset, log.highWatermark, maxBytes, admit);
    this.#filter ??= new FetchFilter(undefined, this.#service.pool);
    return this.#filter.read(log, offset, maxBytes, isAllowed, admit);
  }

  /** Where only redriven letters expire, a redrive that passes their offsets has lost nothing. */
  #isExpectedGap(topicId: number, { reason }: Gap): boolean {
    if (this.#request.lettersOf === undefined || reason !== 'retention') return false;
    return this.#service.topics.withId(topicId)?.redrivenRetention !== undefined;
  }

  /** If a read has only passed over messages and there is time left, notes how far it came. */
  #waitsOn(partitions: Fetched[]): boolean {
    const nowMs = performance.now();
    const isQuiet = partitions.every((fetched) => fetched.length === 5 && fetched[1] === 0);
    if (!isQuiet || partitions.length === 0 || nowMs >= this.#deadlineMs) return false;
    this.#deadlineMs = Math.min(this.#deadlineMs, nowMs + PROGRESS_MS);
    this.#passed ??= new Map();
    for (const fetched of partitions) {
      const [entry, , nextOffset] = fetched;
      this.#passed.set(entry, fetched);
      (this.#request.partitions[entry] as number[])[2] = nextOffset as number;
    }
    return true;
  }

  /** The logs asked for, if none of them has anything to tell. */
  #idleLogs(): PartitionLog[] | undefined {
    const logs: PartitionLog[] = [];
    try {
      for (const [topicId, index, offset] of this.#request.partitions) {
        const { log } = this.#open(topicId, index, offset);
        if (offset < log.highWatermark) return undefined;
        logs.push(log);
      }
    } catch {
      // `read` meets the same refusal, and reports it.
      return undefined;
    }
    return logs;
  }

  #open(topicId: number, index: number, offset: number): { log: PartitionLog; isAllowed?: HeaderFilter } {
    this.#service.replication.checkLeading();
    const topic = this.#service.topics.withPartition(topicId, index);
    const { group, lettersOf } = this.#request;
    const { name } = topic.stored;
    const isAllowed =
      lettersOf === undefined ? this.#who.checkRead(name) : this.#who.checkRedrive(name, lettersOf);
    if (group !== undefined) this.#who.checkGroup(group);
    topic.checkSubscribe(group);
    const log = topic.log(index);
    const { tailLossDetector, replication } = this.#service;
    if (offset > log.endOffset && !replication.hasPeers)
      tailLossDetector?.onFetchPastEnd(replication.leaderEpoch, log, offset);
    // A consumer asks for the last possible offset to learn whether it is let in, which is no refusal.
    if (offset <= log.endOffset || (offset === Number.MAX_SAFE_INTEGER && !this.#request.waitMs))
      return { log, isAllowed };
    throw new MetaqError(
      'OFFSET_OUT_OF_RANGE',
      `Offset ${offset} is past the end of ${log.key}, which is ${log.highWatermark}.`,
    );
  }
}

function beingRepaired({ key }: PartitionLog, { fromOffset, toOffset }: Hole): MetaqError {
  return new MetaqError(
    'REPAIRING',
    `Offsets ${fromOffset} to ${toOffset} of ${key} are damaged here, and another replica has yet to supply them.`,
  );
}
