import { setMaxListeners } from 'node:events';
import type { Feed, Fetcher } from '@metaq/common/client';
import { type Gap, type Logger, type MetaqError, parsePartition } from '@metaq/common/protocol';
import type { Events } from '../events.ts';
import type { Message } from '../message.ts';
import type { Claim } from '../ownership.ts';
import { describePlace, placeOf } from '../topic-partition.ts';
import { Cursor } from './cursor.ts';

/** What all of a consumer's readers share. */
export interface ReaderHost {
  fetcher: Fetcher;
  events: Events;
  logger: Logger;
  /** A reader that was stopped has nothing in hand any more. */
  onDone(): void;
}

/** Hands out the messages of one claimed partition, and keeps the claim's finished offset behind what is in hand. */
export class PartitionReader {
  readonly claim: Claim;
  /** Called when `take`, which had nothing, may have something. */
  onReadable: () => void = () => {};
  /** Why the message at the finished offset is being retried. */
  failure: string | undefined;
  readonly #host: ReaderHost;
  readonly #feed: Feed;
  readonly #cursor: Cursor;
  readonly #abandonment = new AbortController();
  #state: 'reading' | 'stopped' | 'abandoned' = 'reading';
  #hasWorkInHand = false;
  /** A retry reads the same offsets again, and must not report their gaps twice. */
  #reportedOffset = 0;

  constructor(claim: Claim, topicId: number, host: ReaderHost) {
    this.claim = claim;
    this.#host = host;
    this.#feed = host.fetcher.open({ topicId, ...parsePartition(claim.partition) }, claim.finishedOffset, {
      onData: () => this.onReadable(),
      onDrop: () => this.#cursor.forgetBatch(),
      onError: (error) => this.#reportError(error),
    });
    this.#cursor = new Cursor(claim, this.#feed, claim.finishedOffset, (gap) => this.#reportGap(gap));
    setMaxListeners(0, this.signal);
  }

  /** Aborts when the work in hand no longer counts. */
  get signal(): AbortSignal {
    return this.#abandonment.signal;
  }

  get isStopped(): boolean {
    return this.#state !== 'reading';
  }

  get isDone(): boolean {
    return this.#state === 'abandoned' || (this.#state === 'stopped' && !this.#hasWorkInHand);
  }

  get problem(): string | undefined {
    return this.failure ?? this.#feed.error?.message;
  }

  /** The next message, if there is one and a handler may start at `nowMs`. It is in hand from then on. */
  take(nowMs: number): Message | undefined {
    if (this.#state !== 'reading' || nowMs >= this.claim.lease.leaseEnd) return undefined;
    if (this.#hasWorkInHand) return this.#cursor.next();
    // Set first: a gap's listener may close the consumer.
    this.#hasWorkInHand = true;
    const message = this.#cursor.next();
    if (message) this.claim.finishedOffset = this.#cursor.offset - 1;
    else this.finish();
    return message;
  }

  /** All that is in hand is finished. */
  finish(): void {
    // A handler whose signal was aborted may have returned without doing its work.
    if (this.#state === 'abandoned') return;
    this.claim.finishedOffset = this.#cursor.offset;
    this.#letGo();
  }

  /** What is in hand is not finished. It will be fetched anew, so the next attempt gets it untouched. */
  putBack(): void {
    this.#cursor.offset = this.claim.finishedOffset;
    this.#feed.seek(this.claim.finishedOffset);
    this.#letGo();
  }

  /** Hands out no more. The work in hand may still finish. */
  stop(): void {
    if (this.#state !== 'reading') return;
    this.#state = 'stopped';
    this.#feed.close();
  }

  abandon(reason: MetaqError): void {
    this.stop();
    this.#state = 'abandoned';
    this.#abandonment.abort(reason);
    this.#host.onDone();
  }

  #letGo(): void {
    this.#hasWorkInHand = false;
    if (this.#state === 'stopped') this.#host.onDone();
  }

  #reportGap(gap: Gap): void {
    if (gap.toOffset <= this.#reportedOffset) return;
    this.#reportedOffset = gap.toOffset;
    this.#host.events.emit('gap', { ...placeOf(this.claim), ...gap });
  }

  #reportError(error: MetaqError): void {
    const text = `Fetching ${describePlace(this.claim)} failed, and will be tried again. ${error.message}`;
    this.#host.logger.warn({ ...placeOf(this.claim), code: error.code }, text);
  }
}
