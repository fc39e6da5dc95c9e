import { hasCode, type Logger, messageOf, quote } from '@metaq/common/protocol';
import type { DeliverySettings } from '../delivery-options.ts';
import { describeFailure, type Events } from '../events.ts';
import { isNonRetriable } from '../handlers/handler.ts';
import type { KeptMessage } from '../messages/message-copy.ts';
import type { Errand, Part } from '../partition/delivery-task.ts';
import type { WorkCounts } from '../reporting/activity.ts';
import { describePlace, placeOf, type TopicPartition } from '../topic-partition.ts';
import type { DeadLetters } from './dead-letter-writer.ts';
import { type Brake, delayAfter, judge, MAX_DEAD_LETTERS_IN_A_ROW } from './retry-policy.ts';

export interface FailureHost {
  group: string | undefined;
  events: Events;
  logger: Logger;
  deadLetters: DeadLetters;
  brake: Brake;
}

/** However short the handler's backoff is, a broker that refuses dead letters is asked at this pace. */
const BURIAL_RETRY = { attempts: Number.POSITIVE_INFINITY, backoffMs: 200, maxBackoffMs: 5000 };

/** Acts on one partition's failed attempts. Each method gives the time to wait before the errand's next step. */
export class Failures {
  readonly #place: TopicPartition;
  readonly #counts: WorkCounts;
  readonly #settings: DeliverySettings;
  readonly #host: FailureHost;

  constructor(place: TopicPartition, counts: WorkCounts, settings: DeliverySettings, host: FailureHost) {
    this.#place = placeOf(place);
    this.#counts = counts;
    this.#settings = settings;
    this.#host = host;
  }

  settle(errand: Errand, error: unknown): number {
    const { part, offset } = errand;
    const { brake, events } = this.#host;
    const attempt = part.failures + 1;
    const isFinal = isNonRetriable(error) || (hasCode(error, 'INVALID_VALUE') && isUndecodable(part));
    const verdict = judge({ attempt, count: part.messages.length, isFinal }, this.#settings);
    if (verdict === 'split') {
      errand.split();
      return 0;
    }
    part.failures = attempt;
    part.onset ??= brake.onsetOf(errand.startedAtMs);
    // Letters are a run of bad messages by their nature, and the partition's own wait behind them.
    if (verdict === 'dead-letter' && (isFinal || errand.redriven || brake.admits(part.onset))) {
      part.burial = { error, failures: 0 };
      return 0;
    }
    errand.trouble = `Attempt ${attempt} failed at offset ${offset}: ${describeFailure(error)}`;
    errand.isBraked = verdict === 'dead-letter';
    if (errand.isBraked) errand.trouble = `${BRAKE_NOTICE} ${errand.trouble}`;
    if (attempt === this.#settings.retry.attempts) this.#reportSpent(errand);
    const delayMs = delayAfter(attempt, this.#settings.retry);
    events.emit('retry', { ...this.#place, offset, attempt, error, delayMs });
    return delayMs;
  }

  /** Finishes a condemned part, but only once its dead letter is durable. */
  async bury(errand: Errand, burial: NonNullable<Part['burial']>): Promise<number> {
    const { group, deadLetters, events, logger } = this.#host;
    const { offset, part } = errand;
    const topic = this.#settings.deadLetter as string;
    const message = (part.messages[0] as KeptMessage).open();
    const obituary = { attempts: part.failures, error: burial.error };
    try {
      const { id, partition, offset: at } = await deadLetters.send(topic, message, { group, ...obituary });
      errand.finishPart();
      this.#counts.finished++;
      this.#counts.deadLetters++;
      const deadLetter = { topic, partition, offset: at };
      events.emit('deadLetter', { ...this.#place, offset, id, ...obituary, deadLetter });
      return 0;
    } catch (error) {
      if (hasCode(error, 'CLOSED')) return 0;
      errand.trouble = `The dead letter for offset ${offset} cannot be written to ${quote(topic)} yet. ${messageOf(error)}`;
      if (burial.failures === 0) logger.error({ ...this.#place, offset, err: error }, errand.trouble);
      return delayAfter(++burial.failures, BURIAL_RETRY);
    }
  }

  #reportSpent({ offset, trouble }: Errand): void {
    const text = `Offset ${offset} of ${describePlace(this.#place)} has had its attempts, and is still being tried. ${trouble}`;
    this.#host.logger.error({ ...this.#place, offset }, text);
  }
}

const BRAKE_NOTICE = `After ${MAX_DEAD_LETTERS_IN_A_ROW} dead letters in a row, no more are written until a handler succeeds.`;

function isUndecodable({ messages }: Part): boolean {
  try {
    for (const message of messages) void message.open().value;
    return false;
  } catch {
    return true;
  }
}
