import { AsyncContextSnapshot } from '@metaq/common/client';
import { isError } from '@metaq/common/protocol';
import type { Message } from '../messages/message.ts';

export interface HandlerContext {
  /** The number of this attempt at the message, counted from 1. */
  readonly attempt: number;
  /** The message was a dead letter. It has its original offset again, which the group has passed already. */
  readonly isRedriven: boolean;
  /** Rises each time that the partition is claimed. Store it with the work to fence off a former owner. */
  readonly epoch: number;
  /** Aborts when the attempt no longer counts: it timed out, the partition is lost, or `close` stopped waiting. */
  readonly signal: AbortSignal;
}

export type Handler<T = unknown> = (message: Message<T>, context: HandlerContext) => unknown;
export type BatchHandler<T = unknown> = (messages: Message<T>[], context: HandlerContext) => unknown;

/** A subscription's handler. With `maxMessages` it takes an array of messages, and otherwise one message. */
export interface SubscriptionHandler {
  handle(input: Message | Message[], context: HandlerContext): unknown;
  maxMessages?: number | (() => number) | undefined;
}

/** Returns a handler whose calls each start from the async context that is current now. */
export function isolateHandler({ handle, maxMessages }: SubscriptionHandler): SubscriptionHandler {
  const snapshot = new AsyncContextSnapshot();
  return {
    maxMessages: typeof maxMessages === 'function' ? snapshot.bind(maxMessages) : maxMessages,
    handle: snapshot.bindFrequent((input: Message | Message[], context: HandlerContext) => {
      const result = handle(input, context) as PromiseLike<unknown> | null | undefined;
      // A query builder does its work in `then`, which must be called in the handler's context too.
      const then = result?.then;
      return typeof then === 'function' && then !== Promise.prototype.then ? Promise.resolve(result) : result;
    }),
  };
}

/** Returns the most messages that the handler's next call may have. */
export function limitOf({ maxMessages = 1 }: SubscriptionHandler): number {
  return typeof maxMessages === 'number' ? maxMessages : Math.max(1, Math.ceil(maxMessages()) || 1);
}

/** A handler throws this error to make its message a dead letter with no further attempt. */
export class NonRetriableError extends Error {
  override readonly name: string = 'NonRetriableError';
}

/** The name is checked too, because a process that loads metaq by `import` and by `require` has two such classes. */
export function isNonRetriable(error: unknown): boolean {
  return error instanceof NonRetriableError || (isError(error) && error.name === 'NonRetriableError');
}
