import { performance } from 'node:perf_hooks';
import { backoffMs } from '@metaq/common/protocol';
import { describeFailure, type Events } from '../events.ts';
import type { Message } from '../message.ts';
import { placeOf } from '../topic-partition.ts';
import type { HandlerMark } from './handler-mark.ts';
import type { PartitionReader } from './partition-reader.ts';
import type { Turns } from './turns.ts';

export interface HandlerContext {
  /** Counts from 1. */
  readonly attempt: number;
  /** Rises each time that the partition is claimed. Store it with the work to fence off a former owner. */
  readonly epoch: number;
  /** Aborts when the partition is lost, or `close` stops waiting. The message will be delivered again. */
  readonly signal: AbortSignal;
}

export type Handler<T = unknown> = (message: Message<T>, context: HandlerContext) => unknown;
export type BatchHandler<T = unknown> = (messages: Message<T>[], context: HandlerContext) => unknown;

/** A handler, and how to gather the work for one call of it. */
export interface Job<Work> {
  take(reader: PartitionReader, nowMs: number): Work | undefined;
  handler(work: Work, context: HandlerContext): unknown;
}

export interface LoopHost {
  turns: Turns;
  events: Events;
  mark: HandlerMark;
}

const FIRST_RETRY_MS = 200;
const MAX_RETRY_MS = 30_000;

export function takeOne(reader: PartitionReader, nowMs: number): Message | undefined {
  return reader.take(nowMs);
}

/** What has been fetched, up to `maxMessages`. It never waits for more. */
export function takeUpTo(maxMessages: number | (() => number)): Job<Message[]>['take'] {
  return (reader, nowMs) => {
    const messages: Message[] = [];
    const limit = typeof maxMessages === 'number' ? maxMessages : Math.max(1, maxMessages() || 1);
    while (messages.length < limit) {
      const message = reader.take(nowMs);
      if (!message) break;
      messages.push(message);
    }
    return messages.length > 0 ? messages : undefined;
  };
}

/** Calls a handler for one partition's messages: in order, one call at a time, and again after each failure. */
export class HandlerLoop<Work> {
  readonly #reader: PartitionReader;
  readonly #job: Job<Work>;
  readonly #host: LoopHost;
  readonly #run: () => Promise<void>;
  #context: HandlerContext;
  /** False while a handler, a turn or a backoff is awaited: each of those runs the loop again by itself. */
  #isIdle = true;

  constructor(reader: PartitionReader, job: Job<Work>, host: LoopHost) {
    this.#reader = reader;
    this.#job = job;
    this.#host = host;
    this.#context = this.#contextOf(1);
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

  wake(): void {
    if (this.#isIdle) void this.#run();
  }

  /** Returns the promise of the first handler that gives one, or nothing when it has to stop. */
  #runUntilAsync(): PromiseLike<unknown> | undefined {
    const { take, handler } = this.#job;
    const { turns } = this.#host;
    for (;;) {
      // One reading serves the slice and the lease: the clock is a good part of what a message costs.
      const nowMs = performance.now();
      if (!turns.allows(nowMs)) {
        turns.wait(this.#run);
        return undefined;
      }
      const work = take(this.#reader, nowMs);
      if (work === undefined) {
        this.#isIdle = true;
        return undefined;
      }
      const result = handler(work, this.#context) as PromiseLike<unknown> | null | undefined;
      if (typeof result?.then === 'function') return result;
      this.#succeed();
    }
  }

  #succeed(): void {
    this.#reader.finish();
    if (this.#context.attempt === 1) return;
    this.#context = this.#contextOf(1);
    this.#reader.failure = undefined;
  }

  #fail(error: unknown): void {
    const reader = this.#reader;
    if (reader.signal.aborted) return;
    reader.putBack();
    const { attempt } = this.#context;
    const offset = reader.claim.finishedOffset;
    const delayMs = Math.round(backoffMs(attempt, FIRST_RETRY_MS, MAX_RETRY_MS));
    this.#context = this.#contextOf(attempt + 1);
    reader.failure = `Attempt ${attempt} failed at offset ${offset}: ${describeFailure(error)}`;
    setTimeout(this.#run, delayMs).unref();
    this.#host.events.emit('retry', { ...placeOf(reader.claim), offset, attempt, error, delayMs });
  }

  #contextOf(attempt: number): HandlerContext {
    return Object.freeze({ attempt, epoch: this.#reader.claim.epoch, signal: this.#reader.signal });
  }
}
