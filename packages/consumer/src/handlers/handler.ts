import { ContextSnapshot } from '@metaq/common/client';
import { isError } from '@metaq/common/protocol';
import type { Message } from '../messages/message.ts';

export interface HandlerContext {
  /** Counts from 1. */
  readonly attempt: number;
  /** It was a dead letter. It has its first place again, which the partition's offset has passed already. */
  readonly isRedriven: boolean;
  /** Rises each time that the partition is claimed. Store it with the work to fence off a former owner. */
  readonly epoch: number;
  /** Aborts when the attempt no longer counts: it timed out, the partition is lost, or `close` stopped waiting. */
  readonly signal: AbortSignal;
}

export type Handler<T = unknown> = (message: Message<T>, context: HandlerContext) => unknown;
export type BatchHandler<T = unknown> = (messages: Message<T>[], context: HandlerContext) => unknown;

/** A subscription's handler. Every call of it, on any path, goes through `handler`. */
export type Job =
  | { handler: Handler; maxMessages?: undefined }
  | { handler: BatchHandler; maxMessages: number | (() => number) };

/** The job with each of its calls starting from the async context that is running now. */
export function isolateJob(job: Job): Job {
  const snapshot = new ContextSnapshot();
  const { maxMessages } = job;
  const handler = job.handler as (work: Message | Message[], context: HandlerContext) => unknown;
  return {
    maxMessages: typeof maxMessages === 'function' ? snapshot.bind(maxMessages) : maxMessages,
    handler: snapshot.bindFrequent((work: Message | Message[], context: HandlerContext) => {
      const result = handler(work, context) as PromiseLike<unknown> | null | undefined;
      // A query builder does its work in `then`, which must be called in the handler's context too.
      const then = result?.then;
      return typeof then === 'function' && then !== Promise.prototype.then ? Promise.resolve(result) : result;
    }),
  };
}

/** The most messages for the next call. */
export function limitOf({ maxMessages = 1 }: Job): number {
  return typeof maxMessages === 'number' ? maxMessages : Math.max(1, Math.ceil(maxMessages()) || 1);
}

/** Thrown by a handler, it makes the message a dead letter with no further attempt. */
export class NonRetriableError extends Error {
  override readonly name: string = 'NonRetriableError';
}

/** A process that loads metaq both by `import` and by `require` has two of the class, hence the name too. */
export function isNonRetriable(error: unknown): boolean {
  return error instanceof NonRetriableError || (isError(error) && error.name === 'NonRetriableError');
}
