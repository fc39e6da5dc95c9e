import { performance } from '@metaq/common/async';
import type { Brake } from '../failures/retry-policy.ts';
import type { HandlerMark } from '../handlers/caller-detector.ts';
import { type HandlerContext, type Job, limitOf } from '../handlers/handler.ts';
import type { Turns } from '../handlers/time-slicer.ts';
import type { Message } from '../messages/message.ts';
import type { PartitionReader } from '../partition/reader.ts';

export interface LoopFailure {
  error: unknown;
  /** How many messages the call had. None, if it was the `maxMessages` function that failed. */
  count: number;
}

export interface LoopHost {
  turns: Turns;
  mark: HandlerMark;
  brake: Brake;
  /** The loop has stopped. If a call failed, its messages are still in hand. */
  onExit(failure?: LoopFailure): void;
}

/**
 * The plain path: first attempts, one at a time and in order, with nothing copied or kept. At the first failure
 * it gives the partition back to the dispatcher.
 */
export class HandlerLoop {
  readonly #reader: PartitionReader;
  readonly #job: Job;
  readonly #host: LoopHost;
  readonly #run: () => Promise<void>;
  readonly #context: HandlerContext;
  #count = 1;
  #isAwaiting = false;
  #calledAtMs = 0;
  /** False while a handler or a turn is awaited: each of those runs the loop again by itself. */
  #isIdle = true;
  #isAskedToExit = false;

  constructor(reader: PartitionReader, job: Job, host: LoopHost) {
    this.#reader = reader;
    this.#job = job;
    this.#host = host;
    this.#context = Object.freeze({
      attempt: 1,
      isRedriven: false,
      epoch: reader.claim.epoch,
      signal: reader.signal,
    });
    this.#run = host.mark.apply(async () => {
      this.#isIdle = false;
      try {
        for (let pending = this.#runUntilAsync(); pending; pending = this.#runUntilAsync()) {
          await pending;
          this.#succeed();
        }
      } catch (error) {
        this.#fail(error);
      }
    });
  }

  /** When the call that is awaited began. */
  get awaitedSinceMs(): number | undefined {
    return this.#isAwaiting ? this.#calledAtMs : undefined;
  }

  wake(): void {
    if (this.#isIdle) void this.#run();
  }

  /** Has it exit before its next call. */
  interrupt(): void {
    this.#isAskedToExit = true;
    this.wake();
  }

  /** Returns the promise of the first handler that gives one, or nothing when it has to stop. */
  #runUntilAsync(): PromiseLike<unknown> | undefined {
    const reader = this.#reader;
    const { turns } = this.#host;
    const handler = this.#job.handler as (work: Message | Message[], context: HandlerContext) => unknown;
    const isBatched = this.#job.maxMessages !== undefined;
    while (!this.#isAskedToExit) {
      // One reading serves the slice and the lease: the clock is a good part of what a message costs.
      const nowMs = performance.now();
      if (!turns.allows(nowMs)) {
        this.#isAwaiting = false;
        turns.wait(this.#run);
        return undefined;
      }
      const work = isBatched ? this.#takeBatch() : reader.take(nowMs);
      if (work === undefined) {
        this.#isAwaiting = false;
        this.#isIdle = true;
        return undefined;
      }
      this.#calledAtMs = nowMs;
      const result = handler(work, this.#context) as PromiseLike<unknown> | null | undefined;
      if (typeof result?.then === 'function') {
        this.#isAwaiting = true;
        return result;
      }
      this.#succeed();
    }
    this.#exit();
    return undefined;
  }

  /** What has been fetched, up to the limit. It never waits for more. */
  #takeBatch(): Message[] | undefined {
    this.#count = 0;
    const limit = limitOf(this.#job);
    // Read after the limit, which may be the application's own code and may have outlasted the lease.
    const nowMs = performance.now();
    const messages: Message[] = [];
    while (messages.length < limit) {
      const message = this.#reader.take(nowMs);
      if (!message) break;
      messages.push(message);
    }
    this.#count = messages.length;
    if (messages.length > 1) this.#reader.claim.acknowledgements?.onBatch(messages);
    return messages.length > 0 ? messages : undefined;
  }

  #succeed(): void {
    const failure = this.#reader.claim.acknowledgements?.onReturn();
    if (failure) throw failure;
    this.#reader.finish();
    this.#host.brake.noteSuccess(this.#calledAtMs);
  }

  #fail(error: unknown): void {
    if (this.#reader.signal.aborted) return;
    this.#exit({ error, count: this.#count });
  }

  #exit(failure?: LoopFailure): void {
    this.#isAwaiting = false;
    this.#isIdle = true;
    this.#isAskedToExit = false;
    this.#host.onExit(failure);
  }
}
