import {
  type Fetched,
  type FetchRequest,
  MetaqError,
  type ReplyOf,
  type RequestOf,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import type { Hole, PartitionLog } from '../log/partition-log.ts';
import type { Service } from './service.ts';

export interface FetchAnswer {
  reply: ReplyOf<'fetch'>;
  body: Buffer[];
  /** Hands the body's memory back, once it has been sent. */
  release(): void;
}

const MAX_WAIT_MS = 60_000;

/** One fetch request: a wait for news, and then a read. */
export class Fetch {
  readonly #service: Service;
  readonly #request: FetchRequest;
  #endWait: (() => void) | undefined;

  constructor(service: Service, request: FetchRequest) {
    this.#service = service;
    this.#request = request;
  }

  get partitionCount(): number {
    return this.#request.partitions.length;
  }

  get maxBytes(): number {
    return Math.floor(Math.min(this.#request.maxBytes, this.#service.settings.maxTransferSize));
  }

  /** Resolves when there is news, the wait is over, or `wake` is called. Gives nothing if there is no need to wait. */
  wait(): Promise<void> | undefined {
    const { waitMs } = this.#request;
    const logs = waitMs > 0 ? this.#idleLogs() : undefined;
    if (!logs) return undefined;
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer);
        for (const log of logs) log.watchers.delete(end);
        resolve();
      };
      const timer = setTimeout(end, Math.min(waitMs, MAX_WAIT_MS));
      for (const log of logs) log.watchers.add(end);
      this.#endWait = end;
    });
  }

  wake(): void {
    this.#endWait?.();
  }

  async read(): Promise<FetchAnswer> {
    const { pool } = this.#service;
    const partitions: Fetched[] = [];
    const body: Buffer[] = [];
    const buffers: Buffer[] = [];
    let room = this.maxBytes;
    let isFull = false;

    for (const [entry, [topicId, index, offset]] of this.#request.partitions.entries()) {
      try {
        const log = this.#logAt(topicId, index, offset);
        if (isFull || offset >= log.committedEnd) continue;
        const maxBytes = Math.floor(Math.min(room, this.#request.partitionMaxBytes));
        const { bytes, buffer, nextOffset, gap, hole } = await log.reader.read(
          offset,
          log.committedEnd,
          maxBytes,
        );
        if (hole && !hole.isLost) throw beingRepaired(log, hole);
        buffers.push(buffer);
        if (bytes.length <= room || body.length === 0) {
          if (bytes.length > 0) body.push(bytes);
          const found: Fetched = [entry, bytes.length, nextOffset, log.startOffset, log.committedEnd];
          if (gap) found[5] = gap;
          partitions.push(found);
        }
        room -= bytes.length;
        // Another read would likely fetch a batch from the disk only to find that it does not fit.
        isFull = room <= bytes.length / 4;
      } catch (error) {
        partitions.push([entry, toWireError(this.#service.asFailure(error))]);
      }
    }
    return { reply: { partitions }, body, release: () => buffers.forEach(pool.give, pool) };
  }

  /** The logs asked for, if none of them has anything to tell. */
  #idleLogs(): PartitionLog[] | undefined {
    const logs: PartitionLog[] = [];
    try {
      for (const [topicId, index, offset] of this.#request.partitions) {
        const log = this.#logAt(topicId, index, offset);
        if (offset < log.committedEnd) return undefined;
        logs.push(log);
      }
    } catch {
      // `read` meets the same refusal, and reports it.
      return undefined;
    }
    return logs;
  }

  #logAt(topicId: number, index: number, offset: number): PartitionLog {
    this.#service.replication.checkLeading();
    const topic = this.#service.topics.withPartition(topicId, index);
    topic.checkSubscribe(this.#request.group);
    const log = topic.log(index);
    if (offset <= log.endOffset) return log;
    throw new MetaqError(
      'OFFSET_OUT_OF_RANGE',
      `Offset ${offset} is past the end of ${log.key}, which is ${log.committedEnd}.`,
    );
  }
}

function beingRepaired({ key }: PartitionLog, { fromOffset, toOffset }: Hole): MetaqError {
  return new MetaqError(
    'REPAIRING',
    `Offsets ${fromOffset} to ${toOffset} of ${key} are damaged here, and another replica has yet to supply them.`,
  );
}

export async function findOffsets(
  service: Service,
  { partitions, at }: RequestOf<'offsets'>,
): Promise<ReplyOf<'offsets'>> {
  const offsets: (number | WireError)[] = [];
  for (const [topicId, index] of partitions) {
    try {
      service.replication.checkSettled();
      const log = service.topics.withPartition(topicId, index).log(index);
      if (typeof at === 'number') offsets.push(await log.reader.offsetAt(at, log.committedEnd));
      else offsets.push(at === 'earliest' ? log.startOffset : log.committedEnd);
    } catch (error) {
      offsets.push(toWireError(service.asFailure(error)));
    }
  }
  return { offsets };
}
