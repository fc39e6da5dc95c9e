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

export interface DeliveryOptions {
  /** How many handlers may run at once in one partition. Two never have the same key. 1 by default. */
  concurrency?: number | undefined;
  retry?: RetryOptions | undefined;
  /** Where messages go that keep failing: `<group>.dead-letters` by default. With `false` they are tried for ever. */
  deadLetter?: string | false | undefined;
  /** An attempt that takes longer has its signal aborted, and fails. There is no limit by default. */
  handlerTimeoutMs?: number | undefined;
  /** A handler that has run for longer shows in `health()`. 10,000 by default. */
  slowHandlerMs?: number | undefined;
  /** @internal It needs a `concurrency` above 1. */
  demand?: Demand | undefined;
}

/** For a handler that passes its message on: it is called only while somebody is there to take one. */
export interface Demand {
  exists(): boolean;
  /** Calls `wake` once, when there may be some. */
  wait(wake: () => void): void;
}

export interface DeliverySettings {
  concurrency: number;
  retry: Required<RetryOptions>;
  deadLetter: string | undefined;
  handlerTimeoutMs: number | undefined;
  slowHandlerMs: number;
  demand?: Demand;
}

export const DELIVERY_RULES: OptionRules<DeliveryOptions> = {
  concurrency: wholeNumber(1),
  retry: AN_OBJECT,
  deadLetter: {
    expected: "a topic's name or false",
    accepts: (topic) => topic === false || typeof topic === 'string',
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
  const {
    concurrency = 1,
    retry,
    deadLetter,
    handlerTimeoutMs,
    slowHandlerMs = DEFAULT_SLOW_CALL_MS,
  } = options ?? {};
  return {
    concurrency,
    retry: readRetry(retry),
    deadLetter: readDeadLetter(deadLetter, group, topics),
    handlerTimeoutMs,
    slowHandlerMs,
    demand: options?.demand,
  };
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
