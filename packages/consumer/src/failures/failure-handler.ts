import { performance } from '@metaq/common/async';
import { hasCode, type Logger, messageOf, quote } from '@metaq/common/protocol';
import type { DeliverySettings } from '../delivery-options.ts';
import { type ConsumerEventReporter, describeFailure } from '../events.ts';
import { isNonRetriable } from '../handlers/handler.ts';
import type { DetachedMessage } from '../messages/detached-message.ts';
import type { Call, DeliveryTask } from '../partition/delivery-task.ts';
import type { PartitionReader } from '../partition/reader.ts';
import type { FailurePolicy } from '../partition/runner-extensions.ts';
import { describePartition, type TopicPartition, topicPartitionOf } from '../topic-partition.ts';
import type { CircuitBreaker } from './circuit-breaker.ts';
import { DeadLetterBatcher } from './dead-letter-batcher.ts';
import type { DeadLetterWriter } from './dead-letter-writer.ts';
import { delayAfter, nextStepAfter } from './retry-policy.ts';

export interface RetryAndDeadLetterPolicyOptions {
  settings: DeliverySettings;
  group: string | undefined;
  events: ConsumerEventReporter;
  logger: Logger;
  deadLetters: DeadLetterWriter;
  breaker: CircuitBreaker;
}

/** However short the handler's backoff is, a dead letter that cannot be written is retried at this pace. */
const DEAD_LETTER_RETRY = { attempts: Number.POSITIVE_INFINITY, backoffMs: 200, maxBackoffMs: 5000 };

/** Acts on one partition's failed calls: it has them retried, splits a batch, or writes a dead letter. */
export class RetryAndDeadLetterPolicy implements FailurePolicy {
  readonly #reader: PartitionReader;
  readonly #partition: TopicPartition;
  readonly #options: RetryAndDeadLetterPolicyOptions;
  #batcher: DeadLetterBatcher | undefined;

  constructor(reader: PartitionReader, options: RetryAndDeadLetterPolicyOptions) {
    this.#reader = reader;
    this.#partition = topicPartitionOf(reader.claim);
    this.#options = options;
  }

  onSuccess(call?: Call): void {
    this.#options.breaker.onSuccess(call);
  }

  async handle(task: DeliveryTask): Promise<number> {
    const { call } = task;
    const { uncountedFailure } = call;
    call.uncountedFailure = undefined;
    const delayMs = uncountedFailure ? this.#countFailure(task, uncountedFailure) : 0;
    return call.pendingDeadLetter ? this.#writeDeadLetter(task, call.pendingDeadLetter) : delayMs;
  }

  /** Returns the wait before the next attempt. */
  #countFailure(task: DeliveryTask, { error, isCrash }: NonNullable<Call['uncountedFailure']>): number {
    const { settings, breaker, events, logger } = this.#options;
    const { call, offset } = task;
    const attempt = call.failedAttempts + 1;
    const count = call.messages.length;
    const isFinal = isNonRetriable(error) || (hasCode(error, 'INVALID_VALUE') && isUndecodable(call));
    const nextStep = nextStepAfter({ attempt, count, isFinal }, settings);
    if (nextStep === 'split') {
      task.split();
      return 0;
    }
    call.failedAttempts = attempt;
    // Redriven messages are all bad by their nature, so their failures are no sign of an outage. A message that
    // ends the process is not held back either, since each further attempt would end it again.
    const mayBeOutage = count === 1 && !isFinal && !task.isRedriven && !isCrash;
    if (mayBeOutage) breaker.onFailure(call, performance.now());
    call.isHeldByBreaker = nextStep === 'dead-letter' && mayBeOutage && breaker.isOpen;
    if (nextStep === 'dead-letter' && !call.isHeldByBreaker) {
      call.pendingDeadLetter = { error, failedWrites: 0 };
      return 0;
    }
    const notice = call.isHeldByBreaker ? `${breaker.notice} ` : '';
    call.problem = `${notice}Attempt ${attempt} failed at offset ${offset}: ${describeFailure(error)}`;
    if (attempt === settings.retry.attempts) {
      const text = `Offset ${offset} of ${describePartition(this.#partition)} has used up its attempts, and is still being tried. ${call.problem}`;
      logger.error({ ...this.#partition, offset }, text);
    }
    const delayMs = delayAfter(attempt, settings.retry);
    events.emit('retry', { ...this.#partition, offset, attempt, error, delayMs });
    return delayMs;
  }

  /** Finishes the message once its dead letter is durable. Resolves to the wait before another try, if that failed. */
  async #writeDeadLetter(
    task: DeliveryTask,
    pending: NonNullable<Call['pendingDeadLetter']>,
  ): Promise<number> {
    const { settings, group, deadLetters, events, logger } = this.#options;
    const { call, offset } = task;
    const topic = settings.deadLetter as string;
    const { id } = (call.messages[0] as DetachedMessage).open();
    this.#batcher ??= new DeadLetterBatcher(deadLetters, topic);
    const failure = { attempts: call.failedAttempts, error: pending.error };
    try {
      const location = await this.#batcher.write(task, { group, ...failure }, pending.failedWrites > 0);
      task.finishCall();
      this.#reader.count(1, 1);
      events.emit('deadLetter', {
        ...this.#partition,
        offset,
        id,
        ...failure,
        deadLetter: { topic, ...location },
      });
      return 0;
    } catch (error) {
      if (task.isObsolete || task.dropCommitted()) return 0;
      call.problem = `The dead letter for offset ${offset} cannot be written to ${quote(topic)} yet. ${messageOf(error)}`;
      if (pending.failedWrites === 0) logger.error({ ...this.#partition, offset, err: error }, call.problem);
      return delayAfter(++pending.failedWrites, DEAD_LETTER_RETRY);
    }
  }
}

function isUndecodable({ messages }: Call): boolean {
  try {
    for (const message of messages) void message.open().value;
    return false;
  } catch {
    return true;
  }
}
