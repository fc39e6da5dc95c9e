import type { EventEmitter } from 'node:events';
import { inspect } from 'node:util';
import { AsyncContextSnapshot } from '@metaq/common/client';
import { type Gap, isError, type Logger, MetaqError, quote } from '@metaq/common/protocol';
import { describePartition, type TopicPartition } from './topic-partition.ts';

/** The offsets from `fromOffset` up to, but not including, `toOffset` will never be delivered. */
export interface GapEvent extends TopicPartition, Gap {}

export interface RetryEvent extends TopicPartition {
  /** The offset of the message that failed, or of the first message in the batch. */
  offset: number;
  /** The number of the attempt that failed, counted from 1. */
  attempt: number;
  error: unknown;
  delayMs: number;
}

export interface DeadLetterEvent extends TopicPartition {
  offset: number;
  id: string;
  attempts: number;
  /** What the last attempt threw. */
  error: unknown;
  /** Where the dead letter is stored. The offset is missing in the rare case that the broker could not report it. */
  deadLetter: TopicPartition & { offset: number | undefined };
}

export interface ConsumerEvents {
  /** The consumer has claimed these partitions, and has not started a handler for them yet. */
  assigned: TopicPartition[];
  /** The handlers of these partitions have ended, and no other member has claimed them yet. */
  revoked: TopicPartition[];
  /** Another member may own these partitions already. The signals of their running handlers have been aborted. */
  lost: TopicPartition[];
  gap: GapEvent;
  retry: RetryEvent;
  /** A message has become a dead letter, which is durable. */
  deadLetter: DeadLetterEvent;
}

export type EventArguments = { [Name in keyof ConsumerEvents]: [event: ConsumerEvents[Name]] };

/** A consumer has no `error` event, but `once` and `on` of node:events listen for one. */
const NODE_EVENTS: unknown[] = ['error', 'newListener', 'removeListener'];

const LOG_LINES: { [Name in keyof ConsumerEvents]: (event: ConsumerEvents[Name], logger: Logger) => void } = {
  assigned: (partitions, logger) => logger.info({ partitions }, `Took on ${count(partitions)}.`),
  revoked: (partitions, logger) => logger.info({ partitions }, `Gave up ${count(partitions)}.`),
  lost: (partitions, logger) =>
    logger.warn({ partitions }, `Lost ${count(partitions)}. What was not committed will be delivered again.`),
  gap: (gap, logger) =>
    logger.warn(
      gap,
      `Offsets ${gap.fromOffset} to ${gap.toOffset - 1} of ${describePartition(gap)} were lost to ${gap.reason} before they were read.`,
    ),
  deadLetter: ({ error, ...letter }, logger) =>
    logger.warn(
      { ...letter, err: error },
      `Offset ${letter.offset} of ${describePartition(letter)} became a dead letter in ${quote(letter.deadLetter.topic)} after attempt ${letter.attempts}: ${describeFailure(error)}`,
    ),
  retry: ({ error, ...retry }, logger) =>
    logger.warn(
      { ...retry, err: error },
      `Attempt ${retry.attempt} failed at offset ${retry.offset} of ${describePartition(retry)}, and the next is in ${retry.delayMs} ms: ${describeFailure(error)}`,
    ),
};

/** Reports each consumer event to the log and to the application's listeners. A listener that fails is only logged. */
export class ConsumerEventReporter {
  readonly #logger: Logger;
  readonly #emitter: EventEmitter;
  readonly #snapshot = new AsyncContextSnapshot();

  constructor(emitter: EventEmitter, logger: Logger) {
    this.#logger = logger;
    this.#emitter = emitter.on('newListener', checkEventName);
  }

  emit<Name extends keyof ConsumerEvents>(name: Name, event: ConsumerEvents[Name]): void {
    LOG_LINES[name](event, this.#logger);
    for (const listener of this.#emitter.rawListeners(name)) {
      new Promise((resolve) => this.#snapshot.run(() => resolve(listener(event)))).catch((error) =>
        this.#logger.error({ err: error }, `A listener for ${name} failed: ${describeFailure(error)}`),
      );
    }
  }
}

function checkEventName(name: string | symbol): void {
  if (Object.hasOwn(LOG_LINES, name) || NODE_EVENTS.includes(name)) return;
  const known = Object.keys(LOG_LINES).join(', ');
  throw new MetaqError('INVALID_OPTION', `A consumer has no event ${quote(String(name))}. It has ${known}.`);
}

/** Describes whatever the application's code has thrown, even a value that cannot be converted to a string. */
export function describeFailure(error: unknown): string {
  const told: unknown = isError(error) ? error.message : error;
  return typeof told === 'string' ? told : inspect(told);
}

function count({ length }: TopicPartition[]): string {
  return length === 1 ? '1 partition' : `${length} partitions`;
}
