import { type Deferred, deferred } from '@metaq/common/async';
import type { MetaqError, Outcome, Partition } from '@metaq/common/protocol';
import type { SendResult } from '../../message.ts';
import { failureOf } from '../../send-errors.ts';
import type { MessageIds } from './message-ids.ts';
import { type ResultRecipient, SendBatchResults } from './send-batch-results.ts';
import { PromiseCallback, type SendCallback } from './send-callback.ts';

export interface SeparatedMessage {
  number: number;
  /** The caller's own, if any. */
  id: string | undefined;
  callback: SendCallback;
}

/** Neighbouring messages of one `sendBatch`, from the index `start` up to `end`. */
interface SendBatchRange {
  readonly results: SendBatchResults;
  /** How far each message's number is above its place in that call. */
  readonly numberMinusIndex: number;
  readonly start: number;
  end: number;
}

/**
 * Tells each message of a batch its outcome. The promises of plain sends are all derived from one, by one
 * callback that counts its calls. That takes a third less time and half the memory of resolving each.
 */
export class BatchPromises {
  readonly numbers: number[] = [];
  readonly #ids: MessageIds;
  #ownIds: (string | undefined)[] | undefined;
  #callbacks: (SendCallback | undefined)[] | undefined;
  /** In order. A message has a run, a waiter or a promise. */
  #ranges: SendBatchRange[] | undefined;
  #settled: Deferred<void> | undefined;
  /** A transaction's promises are kept so that they can be marked as handled if the batch fails. */
  readonly #transactionPromises: Promise<SendResult>[] | undefined;
  /** Delayed and transactional messages get their offsets only when the broker releases them. */
  readonly #hasOffsets: boolean;
  #answered = 0;
  #passedRanges = 0;
  // The outcome: a place, a failure, or other promises to follow.
  #partition: Partition = '';
  #baseOffset = 0;
  #failure: { reason: MetaqError; outcome: Outcome } | undefined;
  #forwards: Promise<SendResult>[] | undefined;

  constructor(ids: MessageIds, hasOffsets: boolean, isInTransaction: boolean) {
    this.#ids = ids;
    this.#hasOffsets = hasOffsets;
    this.#transactionPromises = isInTransaction ? [] : undefined;
  }

  /** Returns the message's promise, unless it comes with a recipient. */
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
    if (recipient === undefined) return this.#nextPromise();
    if (recipient instanceof SendBatchResults)
      this.#addToRange(index, recipient, number - recipient.callIndex);
    else this.#setCallback(index, recipient);
    return undefined;
  }

  /** Only a message that came with a waiter has one here. */
  callbackAt(index: number): SendCallback | undefined {
    return this.#callbacks?.[index];
  }

  idAt(index: number): string {
    return this.#ownIds?.[index] ?? this.#ids.of(this.numbers[index] as number);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.#partition = partition;
    this.#baseOffset = baseOffset;
    this.#settled?.resolve();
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

  /** Ends this, and gives every message a waiter of its own, so that they can meet different ends. */
  separate(): SeparatedMessage[] {
    const forwards: Promise<SendResult>[] = [];
    this.#forwards = forwards;
    this.#endWithoutResults();
    return this.numbers.map((number, index) => {
      const callback = this.callbackAt(index) ?? new PromiseCallback();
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
    for (const promise of this.#transactionPromises ?? []) promise.catch(() => {});
    this.#settled?.resolve();
    for (const { results, numberMinusIndex, start, end } of this.#ranges?.splice(0) ?? []) {
      for (let index = start; index < end; index++)
        this.#setCallback(index, results.callbackAt((this.numbers[index] as number) - numberMinusIndex));
    }
  }

  #nextPromise(): Promise<SendResult> {
    this.#settled ??= deferred();
    const promise = this.#settled.promise.then(this.#answerNext);
    this.#transactionPromises?.push(promise);
    return promise;
  }

  /** Callbacks run in the order of their `then` calls, which is that of the messages without a recipient. */
  readonly #answerNext = (): SendResult | Promise<SendResult> => {
    const index = this.#callbacks || this.#ranges ? this.#promisedFrom(this.#answered) : this.#answered;
    this.#answered = index + 1;
    if (this.#failure) throw failureOf(this.#failure.reason, this.#failure.outcome, this.idAt(index));
    return this.#forwards?.[index] ?? this.#resultAt(index);
  };

  #promisedFrom(start: number): number {
    for (let index = start; ; ) {
      const run = this.#ranges?.[this.#passedRanges];
      if (run?.start === index) {
        index = run.end;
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
