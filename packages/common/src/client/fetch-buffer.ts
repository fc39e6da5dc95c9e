import { performance } from '../async/index.ts';
import type { Gap, MetaqError, PartitionAddress } from '../protocol/index.ts';
import type { Batch } from '../records/index.ts';
import type { FetchBudget, Holder, Loan } from './fetch-budget.ts';

/** A run of offsets, up to `endOffset`: a batch of messages, a gap, or neither where there is nothing to deliver. */
export interface FetchedRange {
  endOffset: number;
  batch?: Batch;
  gap?: Gap;
}

export interface FetchSource extends PartitionAddress {
  topicId: number;
  /** Asks the broker to leave out messages that have none of these. Some come all the same. */
  tags?: readonly string[];
  /** For a redrive: the topic whose dead letters it reads. */
  lettersOf?: string;
}

export interface FetchBufferListener {
  /** The feed was empty and is not any more. */
  onData(): void;
  /** The feed has dropped all that it held, and the listener must let go of its head too. */
  onDrop(): void;
  /** A fetch failed for another reason than the last did. The feed tries again by itself. */
  onError(error: MetaqError): void;
}

/** The side of a broker's fetch loop that its feeds use. */
export interface FeedSupply {
  want(feed: FetchBuffer): void;
  remove(feed: FetchBuffer): void;
}

/** What has been fetched of one partition and not yet read, in order. */
export class FetchBuffer implements Holder {
  readonly source: FetchSource;
  /** Why the last fetch failed, until one succeeds. */
  error: MetaqError | undefined;
  failures = 0;
  /** The fetch or the backoff that this feed waits for. A reply to any other is of no use to it. */
  awaited: object | undefined;
  advancedAtMs = 0;
  /** Whether the last reply left more of the partition to fetch. */
  isBehind = true;
  /** The end of the partition, as the last reply gave it. */
  endOffset: number | undefined;
  readonly #supply: FeedSupply;
  readonly #budget: FetchBudget;
  readonly #listener: FetchBufferListener;
  /** Each entry is one reply's part, with its stretches last to first. */
  #parts: { stretches: FetchedRange[]; bytes: number; loan: Loan }[] = [];
  #bytes = 0;
  #readOffset: number;
  #fetchOffset: number;
  /** A feed fetches only once it has been asked for its head, so a reader that is held up holds no memory. */
  #isAskedFor = false;

  constructor(
    source: FetchSource,
    offset: number,
    supply: FeedSupply,
    budget: FetchBudget,
    listener: FetchBufferListener,
  ) {
    this.source = source;
    this.#readOffset = offset;
    this.#fetchOffset = offset;
    this.#supply = supply;
    this.#budget = budget;
    this.#listener = listener;
  }

  get fetchOffset(): number {
    return this.#fetchOffset;
  }

  get isEmpty(): boolean {
    return this.#bytes === 0;
  }

  get isHungry(): boolean {
    return this.#isAskedFor && !this.awaited && (this.isEmpty || this.#budget.allowsLookAhead(this.#bytes));
  }

  /** The first stretch that has not been shifted. Its batch may start below the offset that was sought. */
  head(): FetchedRange | undefined {
    if (!this.#isAskedFor) {
      this.#isAskedFor = true;
      this.#supply.want(this);
    }
    return this.#parts[0]?.stretches.at(-1);
  }

  shift(): void {
    const part = this.#parts[0];
    if (!part) return;
    this.#readOffset = (part.stretches.pop() as FetchedRange).endOffset;
    if (part.stretches.length > 0) return;
    this.#parts.shift();
    this.#bytes -= part.bytes;
    this.advancedAtMs = performance.now();
    if (this.isEmpty) this.#budget.holders.delete(this);
    part.loan.release();
    this.#supply.want(this);
  }

  /** Drops what it holds, and goes on from `offset` when it is next asked for its head. */
  seek(offset: number): void {
    for (const { loan } of this.#parts) loan.release();
    this.#budget.holders.delete(this);
    this.#parts = [];
    this.#bytes = 0;
    this.#readOffset = offset;
    this.#fetchOffset = offset;
    this.awaited = undefined;
    this.#isAskedFor = false;
    this.#listener.onDrop();
  }

  giveBack(): void {
    this.seek(this.#readOffset);
  }

  close(): void {
    this.giveBack();
    this.#supply.remove(this);
  }

  /** Takes this partition's part of a reply: at least one stretch, which together keep `bytes` of `loan` alive. */
  receive(stretches: FetchedRange[], bytes: number, loan: Loan): void {
    if (this.isEmpty) {
      this.advancedAtMs = performance.now();
      this.#budget.holders.add(this);
    }
    loan.retain();
    this.#fetchOffset = (stretches.at(-1) as FetchedRange).endOffset;
    this.#parts.push({ stretches: stretches.reverse(), bytes, loan });
    this.#bytes += bytes;
  }

  announce(): void {
    this.#listener.onData();
  }

  fail(error: MetaqError): void {
    const isNew = error.code !== this.error?.code;
    this.error = error;
    this.failures++;
    if (isNew) this.#listener.onError(error);
  }
}
