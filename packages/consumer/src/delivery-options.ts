import {
  AN_OBJECT,
  MAX_TIMER_MS,
  type OptionRules,
  readOptions,
  toFlag,
  wholeNumber,
} from '@metaq/common/client';
import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { deadLetterTopicOf } from '@metaq/common/records';
import { DEFAULT_SLOW_CALL_MS } from './reporting/activity.ts';

export interface RetryOptions {
  /** How often a message is tried before it becomes a dead letter. 20 by default. */
  attempts?: number | undefined;
  /** The wait after the first failure. It doubles with each further one. 200 by default. */
  backoffMs?: number | undefined;
  /** The longest wait. 30,000 by default. */
  maxBackoffMs?: number | undefined;
}

export interface CircuitBreakerOptions {
  /** How many of a topic's latest messages the circuit breaker looks at. 20 by default. */
  window?: number | undefined;
  /** The breaker is open while more than this share of the window failed on the first attempt. 0.5 by default. */
  failureShare?: number | undefined;
  /** After this long, an open breaker empties its window if some calls succeed. 60,000 by default. */
  resetMs?: number | undefined;
}

export type CircuitBreakerSettings = Required<CircuitBreakerOptions>;

export interface DeliveryOptions {
  /** How many handlers may run at once in one partition. Two messages of one key never run at once. 1 by default. */
  concurrency?: number | undefined;
  retry?: RetryOptions | undefined;
  /** Where messages go that keep failing: `<group>.dead-letters` by default. With `false` they are tried for ever. */
  deadLetter?: string | false | undefined;
  /** Stops dead letters while most messages fail, as they do in an outage. With `false` they never stop. */
  circuitBreaker?: CircuitBreakerOptions | false | undefined;
  /** An attempt that takes longer has its signal aborted, and fails. There is no limit by default. */
  handlerTimeoutMs?: number | undefined;
  /** A handler that has run for longer shows in `health()`. 10,000 by default. */
  slowHandlerMs?: number | undefined;
  /** @internal The HTTP API uses this option. It needs a `concurrency` above 1. */
  demand?: ReceiverDemand | undefined;
}

/**
 * Tells whether an HTTP receiver is waiting for a message. A handler that passes messages on is called only while one
 * is.
 */
export interface ReceiverDemand {
  exists(): boolean;
  /** Calls `wake` once, when a receiver may be waiting. */
  wait(wake: () => void): void;
}

export interface DeliverySettings {
  concurrency: number;
  retry: Required<RetryOptions>;
  deadLetter: string | undefined;
  circuitBreaker: CircuitBreakerSettings;
  handlerTimeoutMs: number | undefined;
  slowHandlerMs: number;
  demand?: ReceiverDemand;
}

export const DELIVERY_RULES: OptionRules<DeliveryOptions> = {
  concurrency: wholeNumber(1),
  retry: AN_OBJECT,
  deadLetter: {
    expected: "a topic's name or false",
    accepts: (topic) => topic === false || typeof topic === 'string',
    convert: toFlag,
  },
  circuitBreaker: {
    expected: 'an object or false',
    accepts: (breaker) => breaker === false || AN_OBJECT.accepts(breaker),
    convert: toFlag,
  },
  handlerTimeoutMs: wholeNumber(1, MAX_TIMER_MS),
  slowHandlerMs: wholeNumber(1),
  demand: AN_OBJECT,
};

/** Fills in options that have passed `DELIVERY_RULES`, and refuses those that contradict each other. */
export function readDeliveryOptions(
  options: DeliveryOptions | undefined,
  group: string | undefined,
  topics: readonly string[],
): DeliverySettings {
  return {
    concurrency: options?.concurrency ?? 1,
    retry: readRetry(options?.retry),
    deadLetter: readDeadLetter(options?.deadLetter, group, topics),
    circuitBreaker: readCircuitBreaker(options?.circuitBreaker),
    handlerTimeoutMs: options?.handlerTimeoutMs,
    slowHandlerMs: options?.slowHandlerMs ?? DEFAULT_SLOW_CALL_MS,
    demand: options?.demand,
  };
}

function readCircuitBreaker(given: DeliveryOptions['circuitBreaker']): CircuitBreakerSettings {
  // No share of failures is above 1, so such a breaker never opens.
  const options = readOptions<CircuitBreakerOptions>(
    'circuitBreaker',
    given === false ? { failureShare: 1 } : given,
    {
      window: wholeNumber(2, 10_000),
      failureShare: {
        expected: 'a number from 0 to 1',
        accepts: (share) => typeof share === 'number' && share >= 0 && share <= 1,
        convert: (share) => (typeof share === 'string' && share.trim() ? Number(share) : share),
      },
      resetMs: wholeNumber(0),
    },
  );
  const { window = 20, failureShare = 0.5, resetMs = 60_000 } = options;
  return { window, failureShare, resetMs };
}

function readRetry(given: RetryOptions | undefined): Required<RetryOptions> {
  const wait = wholeNumber(0, MAX_TIMER_MS);
  const retry = readOptions('retry', given, {
    attempts: wholeNumber(1),
    backoffMs: wait,
    maxBackoffMs: wait,
  });
  const { attempts = 20, backoffMs = Math.min(200, retry.maxBackoffMs ?? 200) } = retry;
  const { maxBackoffMs = Math.max(30_000, backoffMs) } = retry;
  if (backoffMs <= maxBackoffMs) return { attempts, backoffMs, maxBackoffMs };
  throw new MetaqError(
    'INVALID_OPTION',
    `The option retry.backoffMs, ${backoffMs}, must not be above retry.maxBackoffMs, ${maxBackoffMs}.`,
  );
}

function readDeadLetter(
  given: string | false | undefined,
  group: string | undefined,
  topics: readonly string[],
): string | undefined {
  if (given === false) return undefined;
  if (given === undefined) {
    const topic = group === undefined ? undefined : deadLetterTopicOf(group);
    return topic !== undefined && topics.includes(topic) ? undefined : topic;
  }
  checkName('deadLetter topic', given);
  if (!topics.includes(given)) return given;
  throw new MetaqError(
    'INVALID_OPTION',
    `The option deadLetter names ${quote(given)}, which this subscription reads. A failing message would go round for ever.`,
  );
}
