import { allowManyListeners, queueMicrotask } from '@metaq/common/async';
import type { FetchBuffer, Fetcher, FetchSource } from '@metaq/common/client';
import { type Gap, type Logger, type MetaqError, parsePartition } from '@metaq/common/protocol';
import type { Events } from '../events.ts';
import type { Claim } from '../group/ownership.ts';
import type { KeyOrder } from '../keys/key-move-tracker.ts';
import { KeyHold } from '../keys/key-ordered-buffer.ts';
import { Cursor } from '../messages/cursor.ts';
import type { Message, Source } from '../messages/message.ts';
import type { Pauses } from '../pauses.ts';
import type { ClaimKeeper } from '../reading/claim-keeper.ts';
import { type Activity, DEFAULT_SLOW_CALL_MS, type WorkCounts } from '../reporting/activity.ts';
import { describePlace, placeOf } from '../topic-partition.ts';
import type { Acknowledgements } from './transaction-commits.ts';

/** What all of a consumer's readers share. */
export interface ReaderHost {
  fetcher: Fetcher;
  events: Events;
  logger: Logger;
  pauses: Pauses;
  keyOrder: KeyOrder;
  keeperOf(claim: Claim): ClaimKeeper;
  /** A reader that was stopped has nothing in hand any more. */
  onDone(): void;
}

/** Whoever keeps messages of a reader for longer than they are in hand. */
export interface ReaderObserver {
  onSeek(): void;
  /** The reader has stopped and has nothing in hand. Its claim has not been released yet. */
  onDone(): void;
  problem(): string | undefined;
  /** What it knows better than the reader, which sees only the messages that are taken with `take`. */
  activity(nowMs: number): Partial<Activity>;
}

/** Hands out the messages of one claimed partition, and keeps the claim's finished offset behind what is in hand. */
export class PartitionReader {
  readonly claim: Claim;
  /** Called when `take`, which had nothing, may have something. */
  onReadable: () => void = () => {};
  observer: ReaderObserver | undefined;
  /** `finish` counts what `take` has handed out. Whoever uses `next` counts for itself. */
  readonly counts: WorkCounts = { finished: 0, deadLetters: 0 };
  readonly #host: ReaderHost;
  readonly #source: Source & { keeper: ClaimKeeper };
  readonly #feed: FetchBuffer;
  readonly #hold: KeyHold;
  readonly #cursor: Cursor;
  readonly #abandonment = new AbortController();
  #state: 'reading' | 'stopped' | 'abandoned' = 'reading';
  #hasWorkInHand = false;
  /** How many messages `take` has put in hand, and when it took the first. */
  #takenCount = 0;
  #takenAtMs = 0;
  #isPaused: boolean;
  /** Seeks that are waiting for a broker's answer, and the last of them. */
  #seeks = 0;
  #lastSeek: Promise<unknown> = Promise.resolve();
  /** A retry reads the same offsets again, and must not report their gaps twice. */
  #reportedOffset = 0;
  /** The cursor has met a gap, and stands there until the listeners have been told. */
  #isAtGap = false;

  constructor(claim: Claim, { topicId, tags }: Pick<FetchSource, 'topicId' | 'tags'>, host: ReaderHost) {
    this.claim = claim;
    this.#host = host;
    this.#source = { ...placeOf(claim), keeper: host.keeperOf(claim) };
    this.#isPaused = host.pauses.has(claim);
    this.#feed = host.fetcher.open(
      { topicId, tags, ...parsePartition(claim.partition) },
      claim.finishedOffset,
      {
        onData: () => this.onReadable(),
        onDrop: () => this.#cursor.forgetBatch(),
        onError: (error) => this.#reportError(error),
      },
    );
    this.#hold = new KeyHold(claim, this.#feed, host.keyOrder, () => this.onReadable());
    this.#cursor = new Cursor(
      this.#source,
      { head: () => (this.#isAtGap ? undefined : this.#hold.head()), shift: () => this.#hold.shift() },
      claim.finishedOffset,
      (gap) => this.#reportGap(gap),
      tags,
    );
    allowManyListeners(this.signal);
  }

  /** Aborts when the work in hand no longer counts. */
  get signal(): AbortSignal {
    return this.#abandonment.signal;
  }

  /** Of the messages that are handed out now. */
  get keeper(): ClaimKeeper {
    return this.#source.keeper;
  }

  get isStopped(): boolean {
    return this.#state !== 'reading';
  }

  get isDone(): boolean {
    return this.#state === 'abandoned' || (this.#state === 'stopped' && !this.#hasWorkInHand);
  }

  get problem(): string | undefined {
    return this.observer?.problem() ?? this.#feed.error?.message ?? this.#hold.problem;
  }

  /** Everything below has been handed out. */
  get offset(): number {
    return this.#cursor.offset;
  }

  get fetcher(): Fetcher {
    return this.#host.fetcher;
  }

  get acknowledgements(): Acknowledgements | undefined {
    return this.claim.acknowledgements;
  }

  /** Transactions have committed all below it, so none of that is tried again. */
  get acknowledgedOffset(): number {
    return this.claim.acknowledgements?.offset ?? 0;
  }

  /** How much of what it has handed out may wait for a handler. */
  get shareBytes(): number {
    return this.#host.fetcher.readerShareBytes;
  }

  activity(nowMs: number): Activity {
    const { finishedOffset } = this.claim;
    const { source, endOffset } = this.#feed;
    const forMs = Math.round(nowMs - this.#takenAtMs);
    const observed = this.observer?.activity(nowMs);
    return {
      ...this.counts,
      ...{ finishedOffset, endOffset, hasTags: source.tags !== undefined },
      reader: 'loop',
      slowCallMs: DEFAULT_SLOW_CALL_MS,
      oldestCall: this.#takenCount > 0 ? { offset: finishedOffset, forMs } : undefined,
      ...observed,
      waitsFor: this.#waitsFor() ?? observed?.waitsFor,
    };
  }

  mayStart(nowMs: number): boolean {
    return (
      this.#state === 'reading' && !this.#isPaused && this.#seeks === 0 && nowMs < this.claim.lease.leaseEnd
    );
  }

  /** Like `take`, for a caller that keeps track of its own work and tells of it by `report`. */
  next(nowMs: number): Message | undefined {
    return this.mayStart(nowMs) ? this.#cursor.next() : undefined;
  }

  report(finishedOffset: number, hasWorkInHand: boolean): void {
    if (this.isDone) return;
    this.claim.finishedOffset = finishedOffset;
    if (hasWorkInHand) this.#hasWorkInHand = true;
    else this.#letGo();
  }

  /** The next message, if there is one and a handler may start at `nowMs`. It is in hand from then on. */
  take(nowMs: number): Message | undefined {
    if (!this.mayStart(nowMs)) return undefined;
    const isFirst = !this.#hasWorkInHand;
    this.#hasWorkInHand = true;
    const message = this.#cursor.next();
    if (message) this.#takenCount++;
    if (!isFirst) return message;
    this.#takenAtMs = nowMs;
    if (message) this.claim.finishedOffset = this.#cursor.offset - 1;
    else this.finish();
    return message;
  }

  /** All that is in hand is finished. */
  finish(): void {
    // A handler whose signal was aborted may have returned without doing its work.
    if (this.#state === 'abandoned') return;
    this.claim.finishedOffset = this.#cursor.offset;
    this.counts.finished += this.#takenCount;
    this.#letGo();
  }

  /** Like `finish`, where no failure can be told of. If a transaction has let some of it down, it is read again. */
  finishOrReread(): void {
    const { acknowledgements } = this.claim;
    if (acknowledgements?.onReturn()) acknowledgements.lose();
    this.finish();
  }

  /** A call has failed. Whatever still runs of it can no longer commit its messages. It may cost the partition. */
  disown(): void {
    this.#source.keeper = this.keeper.replace();
    this.#cursor.forgetBatch();
    this.claim.acknowledgements?.onFailure();
  }

  /** What is in hand is not finished. It will be fetched anew, so the next attempt gets it untouched. */
  putBack(): void {
    this.claim.finishedOffset = Math.max(this.claim.finishedOffset, this.acknowledgedOffset);
    this.#moveTo(this.claim.finishedOffset);
    this.#letGo();
  }

  /** Follows what the application has paused. A paused partition gives back what it has fetched. */
  reviewPause(): void {
    const isPaused = this.#host.pauses.has(this.claim);
    if (isPaused === this.#isPaused) return;
    this.#isPaused = isPaused;
    if (isPaused) this.#feed.giveBack();
    else queueMicrotask(this.onReadable);
  }

  /**
   * Hands out nothing until `find` has settled, and goes on from the offset that it gives. Work that is in hand
   * by then no longer moves the finished offset. Resolves to false if the reader has stopped meanwhile.
   */
  seek(find: () => Promise<number>): Promise<boolean> {
    this.#seeks++;
    const seek = async (): Promise<boolean> => {
      try {
        const offset = await find();
        if (this.isStopped) return false;
        this.claim.finishedOffset = offset;
        this.claim.acknowledgements?.onSeek();
        this.#reportedOffset = 0;
        this.#moveTo(offset);
        this.observer?.onSeek();
        return true;
      } finally {
        this.#seeks--;
        queueMicrotask(this.onReadable);
      }
    };
    const done = this.#lastSeek.then(seek, seek);
    this.#lastSeek = done;
    return done;
  }

  /** Hands out no more. The work in hand may still finish. */
  stop(): void {
    if (this.#state !== 'reading') return;
    this.#state = 'stopped';
    this.#feed.close();
    this.#hold.forget();
    if (!this.#hasWorkInHand) this.observer?.onDone();
  }

  abandon(reason: MetaqError): void {
    this.#state = 'abandoned';
    this.#feed.close();
    this.#hold.forget();
    this.#abandonment.abort(reason);
    this.observer?.onDone();
    this.#host.onDone();
  }

  #moveTo(offset: number): void {
    this.#source.keeper = this.keeper.replace();
    this.#cursor.offset = offset;
    this.#feed.seek(offset);
    this.#hold.forget();
  }

  #waitsFor(): Activity['waitsFor'] {
    if (this.#isPaused) return 'resume';
    if (this.#hold.isHeld) return 'keys';
    return this.#feed.error && this.#feed.isEmpty ? 'broker' : undefined;
  }

  #letGo(): void {
    this.#takenCount = 0;
    this.#hasWorkInHand = false;
    if (this.#state !== 'stopped') return;
    this.observer?.onDone();
    this.#host.onDone();
  }

  /** Listeners run outside `take`, since nothing slow may come between a look at the lease and a handler. */
  #reportGap(gap: Gap): void {
    if (gap.toOffset <= this.#reportedOffset) return;
    this.#reportedOffset = gap.toOffset;
    this.#isAtGap = true;
    queueMicrotask(() => {
      this.#isAtGap = false;
      this.#host.events.emit('gap', { ...placeOf(this.claim), ...gap });
      this.onReadable();
    });
  }

  #reportError(error: MetaqError): void {
    const text = `Fetching ${describePlace(this.claim)} failed, and will be tried again. ${error.message}`;
    this.#host.logger.warn({ ...placeOf(this.claim), code: error.code }, text);
  }
}
