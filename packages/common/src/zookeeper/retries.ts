/** Sends ZooKeeper requests again when the connection fails, and tells what became of a write that was repeated. */
import { performance } from '../async/index.ts';
import { hasCode, MetaqError, type Outcome } from '../protocol/index.ts';
import { isOutcomeUnknown, isRefused, type RefusedError } from './failures.ts';
import type { Operation } from './operations.ts';

/**
 * Decides whether a failed request is sent again. Retries need no backoff: while there is no connection, a request
 * waits for one before it fails.
 */
export type RetryCondition = (error: unknown, attempts: number) => boolean;

/** A request that itself makes the server close the connection must not be repeated for ever. */
const MAX_LOST_REPLIES = 20;

/** Retries a request whose reply was lost. A long outage still fails the request. */
export const ifReplyLost: RetryCondition = (error, attempts) =>
  isOutcomeUnknown(error) && attempts < MAX_LOST_REPLIES;

export function untilSessionEnds(session: { readonly ended: boolean }): RetryCondition {
  return (error) => hasCode(error, 'ZOOKEEPER_UNAVAILABLE') && !session.ended;
}

export function untilTimeout(timeoutMs: number): RetryCondition {
  const deadlineMs = performance.now() + timeoutMs;
  return (error) => hasCode(error, 'ZOOKEEPER_UNAVAILABLE') && performance.now() < deadlineMs;
}

/** Runs `request`, which must be safe to repeat, until it succeeds or `shouldRetry` gives up. */
export async function retryRequest<T>(shouldRetry: RetryCondition, request: () => Promise<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await request();
    } catch (error) {
      if (!shouldRetry(error, attempts)) throw error;
    }
  }
}

export function repeatIfLost<T>(request: () => Promise<T>): Promise<T> {
  return retryRequest(ifReplyLost, request);
}

/** ZooKeeper refused a fenced write, because one of its nodes was not in the expected state. */
export interface WriteConflict {
  refusal: RefusedError;
  /** An earlier attempt lost its reply, so the conflict may be with that attempt. Only a read can tell. */
  isInDoubt: boolean;
}

/**
 * Sends operations that can succeed only once, because they create a node or name a node's version. A write whose
 * reply was lost may still be applied later, so it is repeated: once ZooKeeper answers, no attempt can be applied any
 * more. Resolves to `undefined` on success. Any other failure rejects, with the outcome `unknown` if a reply was lost.
 */
export async function fencedWrite(
  writer: { transact(operations: readonly Operation[]): Promise<unknown> },
  operations: readonly Operation[],
  shouldRetry: RetryCondition,
): Promise<WriteConflict | undefined> {
  let isInDoubt = false;
  for (let attempts = 1; ; attempts++) {
    try {
      await writer.transact(operations);
      return undefined;
    } catch (error) {
      if (isRefused(error, 'bad-version', 'no-node', 'node-exists')) return { refusal: error, isInDoubt };
      isInDoubt ||= isOutcomeUnknown(error);
      if (!shouldRetry(error, attempts)) throw isInDoubt ? withOutcome(error, 'unknown') : error;
    }
  }
}

/** Returns a copy of a `MetaqError` with another outcome. Any other error is a bug, and is returned unchanged. */
export function withOutcome(error: unknown, outcome: Outcome): unknown {
  if (!(error instanceof MetaqError)) return error;
  return new MetaqError(error.code, error.message, { outcome, cause: error });
}
