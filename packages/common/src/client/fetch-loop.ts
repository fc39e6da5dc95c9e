import { coalesce, nextTick, setTimeout } from '../async/index.ts';
import {
  backoffMs,
  type Fetched,
  type FetchRequest,
  fromWireError,
  type Gap,
  hasCode,
  MetaqError,
} from '../protocol/index.ts';
import { type Batch, decodeBatches } from '../records/index.ts';
import type { BrokerConnection, BrokerReply } from './connection.ts';
import type { FetchMemoryBudget } from './fetch-budget.ts';
import type { FetchBuffer, FetchedRange, FetchScheduler } from './fetch-buffer.ts';
import { ReplyDecompressor } from './reply-decompressor.ts';
import { type FetchObserver, MAX_FETCHES_IN_FLIGHT, UnreadFetchLimiter } from './unread-fetch-limiter.ts';

const WAIT_MS = 30_000;
const MAX_POLLS = 4;
const FIRST_RETRY_MS = 50;
const MAX_RETRY_MS = 2000;
/** A range and its buffer views cost about this much memory beside their bytes. */
const RANGE_OVERHEAD_BYTES = 256;

/**
 * Sends the fetch requests for the partitions that a client reads from one broker with one filter. Buffers that are
 * behind take turns, and those that have caught up share long polls. A buffer is in at most one fetch at a time.
 */
export class FetchLoop implements FetchScheduler {
  readonly #connection: () => BrokerConnection | undefined;
  readonly #budget: FetchMemoryBudget;
  readonly #group: string | undefined;
  readonly #buffers = new Set<FetchBuffer>();
  /** These two queues hold the buffers that may need a fetch. In each, the one that has waited longest comes first. */
  readonly #behind = new Set<FetchBuffer>();
  readonly #caughtUp = new Set<FetchBuffer>();
  readonly #window = new UnreadFetchLimiter(() => this.schedule());
  #polls = 0;
  /** This is the ratio of decompressed to stored bytes in the last reply. Fetch sizes are divided by it. */
  #expansion = 1;
  #isWaking = false;

  constructor(
    connection: () => BrokerConnection | undefined,
    budget: FetchMemoryBudget,
    group: string | undefined,
  ) {
    this.#connection = connection;
    this.#budget = budget;
    this.#group = group;
  }

  add(buffer: FetchBuffer): void {
    this.#buffers.add(buffer);
    this.#budget.bufferCount++;
  }

  remove(buffer: FetchBuffer): void {
    if (this.#buffers.delete(buffer)) this.#budget.bufferCount--;
    this.#behind.delete(buffer);
    this.#caughtUp.delete(buffer);
  }

  enqueue(buffer: FetchBuffer): void {
    if (!buffer.needsFetch || !this.#buffers.has(buffer)) return;
    (buffer.isBehind ? this.#behind : this.#caughtUp).add(buffer);
    this.schedule();
  }

  /** Sends fetches at the end of the tick, so that buffers that run low together share a request. */
  readonly schedule = coalesce(nextTick, () => this.#send());

  #send(): void {
    const connection = this.#connection();
    if (!connection) return;
    const { replyBytes, backlogBytes } = this.#budget;
    // A fetch for a backlog names no more partitions than its reply has room for. One long poll names all the others.
    const buffersPerReply = Math.ceil(
      Math.min(replyBytes / backlogBytes, this.#buffers.size / MAX_FETCHES_IN_FLIGHT),
    );
    if (this.#caughtUp.size > 0 && this.#hasRoom()) this.#poll(connection);
    while (this.#behind.size > 0 && this.#window.hasRoom && this.#hasRoom()) {
      const buffers = takeNeedingFetch(this.#behind, buffersPerReply);
      if (buffers.length > 0)
        this.#fetch(connection, buffers, { waitMs: 0, partBytes: backlogBytes }, this.#window.enter());
    }
  }

  /** When the budget is full, this also starts to reclaim memory from stalled buffers. */
  #hasRoom(): boolean {
    if (!this.#budget.hasRoom) this.#budget.startReclaiming();
    return this.#budget.hasRoom;
  }

  #poll(connection: BrokerConnection): void {
    // Buffers that caught up one by one each wait in their own long poll. Ending those polls lets the buffers share
    // one.
    if (this.#polls === MAX_POLLS) {
      this.#endPolls(connection);
      return;
    }
    const buffers = takeNeedingFetch(this.#caughtUp, this.#caughtUp.size);
    if (buffers.length === 0) return;
    this.#polls++;
    // Only a reply shows that an error has passed, so a fetch for a buffer with an error does not wait for messages.
    const waitMs = buffers.some((buffer) => buffer.error) ? 0 : WAIT_MS;
    this.#fetch(
      connection,
      buffers,
      { waitMs, partBytes: this.#budget.shareBytes },
      { onEnd: () => this.#polls-- },
    );
  }

  #endPolls(connection: BrokerConnection): void {
    if (this.#isWaking) return;
    this.#isWaking = true;
    const woken = (): void => {
      this.#isWaking = false;
      this.schedule();
    };
    connection.request('wake', {}).then(woken, woken);
  }

  #fetch(
    connection: BrokerConnection,
    buffers: FetchBuffer[],
    { waitMs, partBytes }: { waitMs: number; partBytes: number },
    { onEnd, onRead }: FetchObserver,
  ): void {
    const request: FetchRequest = {
      group: this.#group,
      tags: buffers[0]?.source.tags,
      lettersOf: buffers[0]?.source.lettersOf,
      partitions: buffers.map(({ source, fetchOffset }) => [source.topicId, source.index, fetchOffset]),
      maxBytes: Math.ceil(this.#budget.replyBytes / this.#expansion),
      partitionMaxBytes: Math.ceil(partBytes / this.#expansion),
      waitMs,
    };
    for (const buffer of buffers) buffer.pendingFetch = request;
    const settle = (outcome: BrokerReply<'fetch'> | MetaqError): void => {
      onEnd();
      const waiting = buffers.map((buffer) => (buffer.pendingFetch === request ? buffer : undefined));
      for (const buffer of waiting) if (buffer) buffer.pendingFetch = undefined;
      if (outcome instanceof MetaqError) {
        this.#onFetchFailed(waiting, outcome);
        onRead?.();
      } else this.#distribute(waiting, outcome, onRead);
    };
    connection.request('fetch', request).then(settle, settle);
  }

  #onFetchFailed(buffers: (FetchBuffer | undefined)[], error: MetaqError): void {
    for (const buffer of buffers) {
      // The link reports its own loss, and has its own backoff.
      if (buffer && hasCode(error, 'CONNECTION_LOST')) this.enqueue(buffer);
      else if (buffer) this.#backOff(buffer, error);
    }
    this.schedule();
  }

  #distribute(
    buffers: (FetchBuffer | undefined)[],
    { reply, body }: BrokerReply<'fetch'>,
    onRead?: () => void,
  ): void {
    const refilled: FetchBuffer[] = [];
    if (body.length * this.#expansion < this.#budget.replyBytes / 2)
      for (const buffer of buffers) if (buffer) buffer.isBehind = false;
    const decompressor = new ReplyDecompressor(this.#budget.unpackBytes);
    const parts = this.#split(buffers, reply.partitions, body, decompressor);
    this.#expansion = decompressor.expansion ?? this.#expansion;
    const overhead = parts.reduce((sum, part) => sum + part.ranges.length * RANGE_OVERHEAD_BYTES, 0);
    const reservation = this.#budget.reserve(body.length + decompressor.bytes + overhead, onRead);
    for (const { buffer, ranges, bytes } of parts) {
      if (buffer.isEmpty) refilled.push(buffer);
      buffer.receive(ranges, bytes + ranges.length * RANGE_OVERHEAD_BYTES, reservation);
    }
    reservation.release();

    for (const buffer of buffers) {
      if (!buffer || buffer.pendingFetch) continue;
      buffer.error = undefined;
      buffer.failures = 0;
      this.enqueue(buffer);
    }
    // The buffers that got data move to the back of their queue, behind those for which this reply had no room.
    for (const { buffer } of parts)
      if (this.#behind.delete(buffer) || this.#caughtUp.delete(buffer)) this.enqueue(buffer);
    this.#send();
    // Readers are notified after the next fetch has been written, so that the broker works while the handlers do.
    nextTick(() => {
      for (const buffer of refilled) buffer.notifyData();
    });
  }

  #split(
    buffers: (FetchBuffer | undefined)[],
    partitions: Fetched[],
    body: Buffer,
    decompressor: ReplyDecompressor,
  ): PartitionData[] {
    const parts: PartitionData[] = [];
    let position = 0;
    for (const fetched of partitions) {
      const buffer = buffers[fetched[0]];
      if (fetched.length === 2) {
        if (buffer) this.#backOff(buffer, fromWireError(fetched[1]));
        continue;
      }
      const [, bytes, nextOffset, , endOffset, gap] = fetched;
      position += bytes;
      if (!buffer) continue;
      buffer.isBehind = nextOffset < endOffset;
      buffer.endOffset = endOffset;
      try {
        const batches = decodeBatches(body.subarray(position - bytes, position));
        const takenBefore = decompressor.bytes;
        const ranges = rangesOf(buffer.fetchOffset, gap, batches, nextOffset, decompressor);
        buffer.isBehind ||= (ranges.at(-1)?.endOffset ?? buffer.fetchOffset) < nextOffset;
        if (ranges.length > 0)
          parts.push({ buffer, ranges, bytes: bytes + decompressor.bytes - takenBefore });
      } catch (error) {
        if (!(error instanceof MetaqError)) throw error;
        this.#backOff(buffer, error);
      }
    }
    return parts;
  }

  #backOff(buffer: FetchBuffer, error: MetaqError): void {
    const waitMs = backoffMs(buffer.failures + 1, FIRST_RETRY_MS, MAX_RETRY_MS);
    const timer = setTimeout(() => {
      if (buffer.pendingFetch !== timer) return;
      buffer.pendingFetch = undefined;
      this.enqueue(buffer);
    }, waitMs).unref();
    buffer.pendingFetch = timer;
    buffer.fail(error);
  }
}

/**
 * Takes up to `count` buffers that need a fetch from the front of `queue`, and drops the other buffers that it passes.
 */
function takeNeedingFetch(queue: Set<FetchBuffer>, count: number): FetchBuffer[] {
  const buffers: FetchBuffer[] = [];
  for (const buffer of queue) {
    queue.delete(buffer);
    if (buffer.needsFetch && buffers.push(buffer) === count) break;
  }
  return buffers;
}

interface PartitionData {
  buffer: FetchBuffer;
  ranges: FetchedRange[];
  bytes: number;
}

function rangesOf(
  offset: number,
  gap: Gap | undefined,
  batches: Batch[],
  nextOffset: number,
  decompressor: ReplyDecompressor,
): FetchedRange[] {
  const ranges: FetchedRange[] = gap ? [{ endOffset: gap.toOffset, gap }] : [];
  const passTo = (endOffset: number): void => {
    if (endOffset > (ranges.at(-1)?.endOffset ?? offset)) ranges.push({ endOffset });
  };
  for (const stored of batches) {
    if (stored.kind !== 'data') continue;
    // The offsets before the batch get their own range. They may hold seals, which a reader must pass even if it has to
    // wait at the batch, because the readers of other partitions may wait for that.
    passTo(stored.baseOffset);
    const batch = decompressor.take(stored);
    if (!batch) return ranges;
    ranges.push({ endOffset: batch.endOffset, batch });
  }
  passTo(nextOffset);
  return ranges;
}
