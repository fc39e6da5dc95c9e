import { allowManyListeners, Mutex, performance, queueMicrotask } from '@metaq/common/async';
import type { FetchBuffer, Fetcher, FetchSource } from '@metaq/common/client';
import { type Gap, type MetaqError, parsePartition } from '@metaq/common/protocol';
import type { Encoding } from '@metaq/common/records';
import { KeyMoveHoldbackBuffer } from '../keys/key-move-holdback-buffer.ts';
import type { KeyMoveTracker } from '../keys/key-move-tracker.ts';
import { MessageCursor } from '../messages/cursor.ts';
import type { Message, PartitionContext } from '../messages/message.ts';
import { DEFAULT_SLOW_CALL_MS, type MessageCounts, type PartitionActivity } from '../reporting/activity.ts';
import { topicPartitionOf } from '../topic-partition.ts';
import type { Claim } from './claim.ts';
import type { PartitionProgress } from './progress.ts';
import { TransactionalOffsetCommits } from './transactional-offset-commits.ts';

export interface ReaderOptions {
  fetcher: Fetcher;
  source: Pick<FetchSource, 'topicId' | 'tags' | 'lettersOf'>;
  /** The reader skips the messages that have none of these tags. The tags of `source` only save bandwidth. */
  tags?: readonly string[] | undefined;
  /** With a tracker, a batch is held back until the earlier messages of its keys are finished in other partitions. */
  keyMoves?: KeyMoveTracker;
  encoding?: Encoding | undefined;
  clusterId?: string | undefined;
  /** The option that rules `tx.ack` out, if any does. */
  ackConflict?: string | undefined;
  onGap(gap: Gap): void;
  /** A fetch has failed, and will be tried again. */
  onError?(error: MetaqError): void;
  /** The reader has stopped, and no work on its messages is under way. */
  onDone?(): void;
}

/** Whoever takes a reader's messages: a runner, a `messages` loop, a redrive or a tail. */
export interface ReaderClient {
  /** The reader may have a message again. */
  wake(): void;
  onSeek?(): void;
  /** The reader has stopped, and no work on its messages is under way. Its claim has not been released yet. */
  onDone?(): void;
  problem?(): string | undefined;
  activity?(nowMs: number): Partial<PartitionActivity>;
}

/** A finished range that is longer than this is skipped by a new fetch. A shorter one is read and dropped. */
const MAX_DROPPED_MESSAGES = 10_000;

/**
 * Reads the unfinished messages of one claimed partition in order, and puts them in flight in the claim's progress.
 * It owns the fetch buffer and the read position, and knows whether it is paused, seeking or stopped.
 */
export class PartitionReader {
  readonly claim: Claim;
  readonly progress: PartitionProgress;
  readonly transactions: TransactionalOffsetCommits;
  readonly options: ReaderOptions;
  readonly #counts: MessageCounts = { finished: 0, deadLetters: 0 };
  readonly #context: PartitionContext;
  readonly #buffer: FetchBuffer;
  readonly #ordered: KeyMoveHoldbackBuffer | undefined;
  readonly #cursor: MessageCursor;
  readonly #abandonment = new AbortController();
  readonly #seekLock = new Mutex();
  #client: ReaderClient | undefined;
  #state: 'reading' | 'stopping' | 'done' = 'reading';
  /** How many handler calls and dead letters are under way. A reader that is stopping waits for them. */
  #workCount = 0;
  /** A lease only grows until its session ends, which abandons the reader. So it is read again only when it runs out. */
  #leaseEnd = Number.NEGATIVE_INFINITY;
  #isPaused = false;
  #pendingSeeks = 0;
  /** A retry reads the same offsets again, and must not report their gaps twice. */
  #reportedOffset = 0;
  /** The cursor has met a gap, and stays there until the gap has been reported. */
  #isAtGap = false;

  constructor(claim: Claim, options: ReaderOptions) {
    const { fetcher, source, keyMoves, encoding } = options;
    const { readOffset } = claim.progress;
    this.claim = claim;
    this.progress = claim.progress;
    this.options = options;
    this.transactions = new TransactionalOffsetCommits(claim, options.clusterId, options.ackConflict);
    this.#context = { ...topicPartitionOf(claim), transactional: this.transactions.forMessages(), encoding };
    this.#buffer = fetcher.open({ ...source, ...parsePartition(claim.partition) }, readOffset, {
      onData: this.wake,
      onDrop: () => this.#cursor.forgetBatch(),
      onError: (error) => options.onError?.(error),
    });
    this.#ordered = keyMoves && new KeyMoveHoldbackBuffer(claim, this.#buffer, keyMoves, this.wake);
    const batches = this.#ordered ?? this.#buffer;
    this.#cursor = new MessageCursor(
      this.#context,
      { head: () => (this.#isAtGap ? undefined : batches.head()), shift: () => batches.shift() },
      readOffset,
      (gap) => this.#reportGap(gap),
      options.tags,
    );
    allowManyListeners(this.signal);
  }

  /** Aborts when the work that is under way no longer counts. */
  get signal(): AbortSignal {
    return this.#abandonment.signal;
  }

  get isStopped(): boolean {
    return this.#state !== 'reading';
  }

  get isDone(): boolean {
    return this.#state === 'done';
  }

  get problem(): string | undefined {
    return this.#client?.problem?.() ?? this.#buffer.error?.message ?? this.#ordered?.problem;
  }

  attach(client: ReaderClient): void {
    this.#client = client;
  }

  readonly wake = (): void => this.#client?.wake();

  /** Whether a message may be read and a handler started at `nowMs`. Ask just before each read. */
  mayStart(nowMs: number): boolean {
    const isActive = this.#state === 'reading' && !this.#isPaused && this.#pendingSeeks === 0;
    if (nowMs >= this.#leaseEnd) this.#leaseEnd = this.claim.lease.leaseEnd;
    return isActive && nowMs < this.#leaseEnd;
  }

  /** Returns the next message, if it has been fetched. It is in flight from then on. */
  read(): Message | undefined {
    const message = this.#nextUnfinished();
    const end = this.#cursor.offset;
    this.progress.start(message ? end - 1 : end, end);
    return message;
  }

  /** Returns up to `limit` fetched messages below `endOffset`. They are in flight from then on, as one range. */
  readBatch(
    limit: number,
    endOffset = Number.POSITIVE_INFINITY,
    isWanted?: (message: Message) => boolean,
  ): Message[] {
    const messages: Message[] = [];
    while (messages.length < limit && this.#cursor.offset < endOffset) {
      const message = this.#nextUnfinished();
      if (!message || this.#cursor.offset > endOffset) break;
      if (!isWanted || isWanted(message)) messages.push(message);
    }
    const end = Math.min(this.#cursor.offset, endOffset);
    this.progress.start(messages[0]?.offset ?? end, end);
    return messages;
  }

  beginWork(): void {
    this.#workCount++;
  }

  endWork(): void {
    if (--this.#workCount === 0 && this.#state === 'stopping') this.#end();
  }

  /** Counts finished messages for the member's report. */
  count(finished: number, deadLetters = 0): void {
    this.#counts.finished += finished;
    this.#counts.deadLetters += deadLetters;
  }

  /** A handler call has failed. Whatever still runs of it can no longer commit its messages. */
  onFailure(): void {
    this.progress.onFailure(performance.now());
    this.#context.transactional = this.transactions.forMessages();
    this.#cursor.forgetBatch();
    this.transactions.releaseIfLost();
  }

  /** Fetches the messages in flight again, so that the next attempt gets them as they were sent. */
  rewind(): void {
    this.progress.rewind();
    this.#moveTo(this.progress.readOffset);
  }

  /** A paused partition drops what it has fetched. */
  setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused) return;
    this.#isPaused = isPaused;
    if (isPaused) this.dropFetched();
    else queueMicrotask(this.wake);
  }

  /** Frees the memory of what has been fetched ahead. The next read fetches it again. */
  dropFetched(): void {
    this.#buffer.giveBack();
  }

  /** Reads nothing until `find` has settled, and goes on from its offset. Resolves to false if the reader has stopped. */
  seek(find: () => Promise<number>): Promise<boolean> {
    this.#pendingSeeks++;
    return this.#seekLock.run(async () => {
      try {
        const offset = await find();
        if (this.isStopped) return false;
        this.progress.seek(offset);
        this.#reportedOffset = 0;
        this.#moveTo(offset);
        this.#client?.onSeek?.();
        return true;
      } finally {
        this.#pendingSeeks--;
        queueMicrotask(this.wake);
      }
    });
  }

  /** Reads no more. The work that is under way may still finish its messages. */
  stop(): void {
    if (this.isStopped) return;
    this.#stopReading();
    if (this.#workCount === 0) this.#end();
  }

  /** Stops at once. A handler whose signal is aborted may return without doing its work, so it finishes nothing. */
  abandon(reason: MetaqError): void {
    this.progress.lose();
    if (!this.isStopped) this.#stopReading();
    this.#abandonment.abort(reason);
    if (!this.isDone) this.#end();
  }

  activity(nowMs: number): PartitionActivity {
    const { source, endOffset } = this.#buffer;
    const ofClient = this.#client?.activity?.(nowMs);
    return {
      ...this.#counts,
      finishedOffset: this.progress.finishedOffset,
      endOffset,
      hasTags: source.tags !== undefined,
      reader: 'loop',
      slowCallMs: DEFAULT_SLOW_CALL_MS,
      ...ofClient,
      waitsFor: this.#waitsFor() ?? ofClient?.waitsFor,
    };
  }

  /** Skips the messages that a former owner has finished. */
  #nextUnfinished(): Message | undefined {
    const cursor = this.#cursor;
    for (;;) {
      const message = cursor.next();
      if (!message || !this.progress.isFinished(cursor.offset - 1)) return message;
      const next = this.progress.nextUnfinished(cursor.offset);
      if (next - cursor.offset > MAX_DROPPED_MESSAGES) this.#moveTo(next);
    }
  }

  #moveTo(offset: number): void {
    this.#context.transactional = this.transactions.forMessages();
    this.#cursor.moveTo(offset);
    this.#buffer.seek(offset);
    this.#ordered?.stopWaiting();
  }

  #stopReading(): void {
    this.#state = 'stopping';
    this.#buffer.close();
    this.#ordered?.stopWaiting();
  }

  #end(): void {
    this.#state = 'done';
    this.#client?.onDone?.();
    this.options.onDone?.();
  }

  #waitsFor(): PartitionActivity['waitsFor'] {
    if (this.#isPaused) return 'resume';
    if (this.#ordered?.isWaiting) return 'keys';
    return this.#buffer.error && this.#buffer.isEmpty ? 'broker' : undefined;
  }

  /** Listeners run after the read, since nothing slow may come between the check of the lease and a handler. */
  #reportGap(gap: Gap): void {
    if (gap.toOffset <= this.#reportedOffset) return;
    this.#reportedOffset = gap.toOffset;
    this.#isAtGap = true;
    queueMicrotask(() => {
      this.#isAtGap = false;
      this.options.onGap(gap);
      this.wake();
    });
  }
}
