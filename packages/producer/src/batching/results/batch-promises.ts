import { deferred } from '@metaq/common/async';
import type { MetaqError, Outcome, Partition } from '@metaq/common/protocol';
import type { SendResult } from '../../message.ts';
import { failureOf } from '../../send-errors.ts';
import { lazyPromise } from './lazy-promise.ts';
import type { MessageIdGenerator } from './message-id-generator.ts';
import { PromiseCallback, type ResultRecipient, SendBatchResults, type SendCallback } from './recipients.ts';

export interface SeparatedMessage {
  number: number;
  /** The id that the caller gave the message, if any. */
  id: string | undefined;
  callback: SendCallback;
}

/** Consecutive messages of one `sendBatch` call, from index `start` up to `end` of this batch. */
interface SendBatchRange {
  readonly results: SendBatchResults;
  /** The difference between each message's number and its index in the call. */
  readonly numberMinusIndex: number;
  readonly start: number;
  end: number;
}

/**
 * Owns the promises and callbacks of one batch's messages. All the promises are derived from a single one, through one
 * `then` handler that counts its calls. That takes a third less time and half the memory of resolving each.
 */
export class BatchPromises {
  readonly numbers: number[] = [];
  readonly #ids: MessageIdGenerator;
  #ownIds: (string | undefined)[] | undefined;
  #callbacks: (SendCallback | undefined)[] | undefined;
  /** The ranges in ascending order. Each message is in a range, has a callback or has a promise. */
  #ranges: SendBatchRange[] | undefined;
  readonly #settled = deferred();
  readonly #isInTransaction: boolean;
  /** Delayed and transactional messages get their offsets only when the broker releases them. */
  readonly #hasOffsets: boolean;
  #answered = 0;
  #passedRanges = 0;
  // The batch's outcome is one of three: a partition and offset, a failure, or a new promise for each message.
  #partition: Partition = '';
  #baseOffset = 0;
  #failure: { reason: MetaqError; outcome: Outcome } | undefined;
  #forwards: Promise<SendResult>[] | undefined;

  constructor(ids: MessageIdGenerator, hasOffsets: boolean, isInTransaction: boolean) {
    this.#ids = ids;
    this.#hasOffsets = hasOffsets;
    this.#isInTransaction = isInTransaction;
  }

  /** Adds a message and returns its promise, or undefined if `recipient` takes its outcome. */
  add(
    number: number,
    id: string | undefined,
    recipient: ResultRecipient | undefined,
  ): Promise<SendResult> | undefined {
    const index = this.numbers.push(number) - 1;
    if (id !== undefined) {
      this.#ownIds ??= [];
      this.#ownIds[index] = id;
    }
    if (recipient === undefined)
      return this.#isInTransaction ? lazyPromise(this, index) : this.#settled.promise.then(this.#answerNext);
    if (recipient instanceof SendBatchResults)
      this.#addToRange(index, recipient, number - recipient.callIndex);
    else this.#setCallback(index, recipient);
    return undefined;
  }

  /** Returns the message's callback, if it has one. */
  callbackAt(index: number): SendCallback | undefined {
    return this.#callbacks?.[index];
  }

  promiseAt(index: number): Promise<SendResult> {
    return this.#settled.promise.then(() => this.#outcomeAt(index));
  }

  idAt(index: number): string {
    return this.#ownIds?.[index] ?? this.#ids.of(this.numbers[index] as number);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.#partition = partition;
    this.#baseOffset = baseOffset;
    this.#settled.resolve();
    this.#callbacks?.forEach((callback, index) => void callback?.settle(this.#resultAt(index)));
    for (const { results, numberMinusIndex, start, end } of this.#ranges ?? []) {
      results.putMany(end - start, (outcomes) => {
        for (let index = start; index < end; index++)
          outcomes[(this.numbers[index] as number) - numberMinusIndex] = this.#resultAt(index);
      });
    }
  }

  fail(reason: MetaqError, outcome: Outcome): void {
    this.#failure = { reason, outcome };
    this.#endWithoutResults();
    for (const index of this.#callbacks?.keys() ?? [])
      this.callbackAt(index)?.settle(failureOf(reason, outcome, this.idAt(index)));
  }

  /** Gives every message a callback of its own, so that their outcomes can differ. This object is not used afterwards. */
  separate(): SeparatedMessage[] {
    const forwards: Promise<SendResult>[] = [];
    this.#forwards = forwards;
    this.#endWithoutResults();
    return this.numbers.map((number, index) => {
      const callback = this.callbackAt(index) ?? new PromiseCallback(this.#isInTransaction);
      if (!this.callbackAt(index)) forwards[index] = (callback as PromiseCallback).promise;
      return { number, id: this.#ownIds?.[index], callback };
    });
  }

  #addToRange(index: number, results: SendBatchResults, numberMinusIndex: number): void {
    this.#ranges ??= [];
    const last = this.#ranges.at(-1);
    if (last?.results === results && last.end === index && last.numberMinusIndex === numberMinusIndex)
      last.end++;
    else this.#ranges.push({ results, numberMinusIndex, start: index, end: index + 1 });
  }

  #setCallback(index: number, callback: SendCallback): void {
    this.#callbacks ??= [];
    this.#callbacks[index] = callback;
  }

  #endWithoutResults(): void {
    this.#settled.resolve();
    for (const { results, numberMinusIndex, start, end } of this.#ranges?.splice(0) ?? []) {
      for (let index = start; index < end; index++)
        this.#setCallback(index, results.callbackAt((this.numbers[index] as number) - numberMinusIndex));
    }
  }

  /** Handlers run in the order of their `then` calls, so each call is for the next message that has a promise. */
  readonly #answerNext = (): SendResult | Promise<SendResult> => {
    const index = this.#callbacks || this.#ranges ? this.#promisedFrom(this.#answered) : this.#answered;
    this.#answered = index + 1;
    return this.#outcomeAt(index);
  };

  #outcomeAt(index: number): SendResult | Promise<SendResult> {
    if (this.#failure) throw failureOf(this.#failure.reason, this.#failure.outcome, this.idAt(index));
    return this.#forwards?.[index] ?? this.#resultAt(index);
  }

  #promisedFrom(start: number): number {
    for (let index = start; ; ) {
      const range = this.#ranges?.[this.#passedRanges];
      if (range?.start === index) {
        index = range.end;
        this.#passedRanges++;
      } else if (this.callbackAt(index)) index++;
      else return index;
    }
  }

  #resultAt(index: number): SendResult {
    const id = this.idAt(index);
    const partition = this.#partition;
    return this.#hasOffsets
      ? { id, partition, offset: this.#baseOffset + index }
      : ({ id, partition } as SendResult);
  }
}
