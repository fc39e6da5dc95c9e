import { performance } from '../async/index.ts';
import type { Gap, MetaqError, PartitionAddress } from '../protocol/index.ts';
import type { Batch } from '../records/index.ts';
import type { EvictableBuffer, FetchMemoryBudget, Reservation } from './fetch-budget.ts';

/**
 * Covers the offsets up to `endOffset`. It holds a batch, or a gap, or neither if those offsets have nothing to
 * deliver.
 */
export interface FetchedRange {
  endOffset: number;
  batch?: Batch;
  gap?: Gap;
}

export interface FetchSource extends PartitionAddress {
  topicId: number;
  /** Asks the broker to leave out messages that have none of these tags. The broker may still send some of them. */
  tags?: readonly string[];
  /** A redrive names here the source topic whose dead letters it reads. */
  lettersOf?: string;
}

export interface FetchBufferListener {
  /** This is called when the buffer was empty and has received data. */
  onData(): void;
  /** This is called when the buffer has dropped its data. The listener must drop its reference to the head range too. */
  onDrop(): void;
  /** This is called when a fetch fails with another code than the previous one. The fetch is retried automatically. */
  onError(error: MetaqError): void;
}

export interface FetchScheduler {
  enqueue(buffer: FetchBuffer): void;
  remove(buffer: FetchBuffer): void;
}

/**
 * Holds the ranges of one partition that have been fetched and not yet read, in offset order. It owns the read offset
 * and the fetch offset, and its `FetchLoop` keeps the state of the fetches in the public fields.
 */
export class FetchBuffer implements EvictableBuffer {
  readonly source: FetchSource;
  /** Holds the error of the last fetch, until a fetch succeeds. */
  error: MetaqError | undefined;
  failures = 0;
  /**
   * Identifies the fetch request or the backoff timer that this buffer waits for. It ignores the reply to any other
   * fetch.
   */
  pendingFetch: object | undefined;
  advancedAtMs = 0;
  /** True if the last reply left more of the partition to fetch. */
  isBehind = true;
  /** The partition ended at this offset, according to the last reply. */
  endOffset: number | undefined;
  readonly #scheduler: FetchScheduler;
  readonly #budget: FetchMemoryBudget;
  readonly #listener: FetchBufferListener;
  /** Each entry holds this partition's ranges from one reply, in reverse order. */
  #parts: { ranges: FetchedRange[]; bytes: number; reservation: Reservation }[] = [];
  #bytes = 0;
  #readOffset: number;
  #fetchOffset: number;
  /** A buffer fetches only after the first call of `head`, so a reader that is blocked holds no memory. */
  #isActive = false;

  constructor(
    source: FetchSource,
    offset: number,
    scheduler: FetchScheduler,
    budget: FetchMemoryBudget,
    listener: FetchBufferListener,
  ) {
    this.source = source;
    this.#readOffset = offset;
    this.#fetchOffset = offset;
    this.#scheduler = scheduler;
    this.#budget = budget;
    this.#listener = listener;
  }

  get fetchOffset(): number {
    return this.#fetchOffset;
  }

  get isEmpty(): boolean {
    return this.#bytes === 0;
  }

  get needsFetch(): boolean {
    return this.#isActive && !this.pendingFetch && (this.isEmpty || this.#budget.allowsPrefetch(this.#bytes));
  }

  /** Returns the first range that has not been shifted. Its batch may start below the offset that was sought. */
  head(): FetchedRange | undefined {
    if (!this.#isActive) {
      this.#isActive = true;
      this.#scheduler.enqueue(this);
    }
    return this.#parts[0]?.ranges.at(-1);
  }

  shift(): void {
    const part = this.#parts[0];
    if (!part) return;
    this.#readOffset = (part.ranges.pop() as FetchedRange).endOffset;
    if (part.ranges.length > 0) return;
    this.#parts.shift();
    this.#bytes -= part.bytes;
    this.advancedAtMs = performance.now();
    if (this.isEmpty) this.#budget.nonEmptyBuffers.delete(this);
    part.reservation.release();
    this.#scheduler.enqueue(this);
  }

  /** Drops the buffered data. Fetching continues from `offset` at the next call of `head`. */
  seek(offset: number): void {
    for (const { reservation } of this.#parts) reservation.release();
    this.#budget.nonEmptyBuffers.delete(this);
    this.#parts = [];
    this.#bytes = 0;
    this.#readOffset = offset;
    this.#fetchOffset = offset;
    this.pendingFetch = undefined;
    this.#isActive = false;
    this.#listener.onDrop();
  }

  giveBack(): void {
    this.seek(this.#readOffset);
  }

  close(): void {
    this.giveBack();
    this.#scheduler.remove(this);
  }

  /**
   * Appends this partition's ranges from one reply. There is at least one, and they keep `bytes` of the reservation in
   * use.
   */
  receive(ranges: FetchedRange[], bytes: number, reservation: Reservation): void {
    if (this.isEmpty) {
      this.advancedAtMs = performance.now();
      this.#budget.nonEmptyBuffers.add(this);
    }
    reservation.retain();
    this.#fetchOffset = (ranges.at(-1) as FetchedRange).endOffset;
    this.#parts.push({ ranges: ranges.reverse(), bytes, reservation });
    this.#bytes += bytes;
  }

  notifyData(): void {
    this.#listener.onData();
  }

  fail(error: MetaqError): void {
    const isNew = error.code !== this.error?.code;
    this.error = error;
    this.failures++;
    if (isNew) this.#listener.onError(error);
  }
}
