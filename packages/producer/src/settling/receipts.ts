import type { MetaqError, Outcome, Partition } from '@metaq/common/protocol';
import type { SendResult } from '../message.ts';
import { BatchResults, type Recipient } from './batch-results.ts';
import { failureOf } from './failures.ts';
import type { MessageIds } from './message-ids.ts';
import { PromiseWaiter, type Waiter } from './waiter.ts';

export interface Receipt {
  number: number;
  /** The caller's own, if any. */
  id: string | undefined;
  waiter: Waiter;
}

/**
 * Tells each message of a batch its outcome. The promises of plain sends are all derived from one, by one
 * callback that counts its calls. That takes a third less time and half the memory of resolving each.
 */
export class Receipts {
  readonly numbers: number[] = [];
  readonly #ids: MessageIds;
  #ownIds: (string | undefined)[] | undefined;
  #recipients: (Recipient | undefined)[] | undefined;
  /** Of each message of a `sendBatch`, in that call. */
  #places: number[] | undefined;
  #settled: Promise<void> | undefined;
  #resolve: (() => void) | undefined;
  #answered = 0;
  // The outcome: a place, a failure, or other promises to follow.
  #partition: Partition = '';
  #baseOffset = 0;
  #failure: { reason: MetaqError; outcome: Outcome } | undefined;
  #forwards: Promise<SendResult>[] | undefined;

  constructor(ids: MessageIds) {
    this.#ids = ids;
  }

  /** Returns the message's promise, unless it comes with a recipient. */
  add(
    number: number,
    id: string | undefined,
    recipient: Recipient | undefined,
  ): Promise<SendResult> | undefined {
    const index = this.numbers.push(number) - 1;
    if (id !== undefined) {
      this.#ownIds ??= [];
      this.#ownIds[index] = id;
    }
    if (recipient === undefined) return (this.#settled ?? this.#promise()).then(this.#answerNext);
    this.#recipients ??= [];
    this.#recipients[index] = recipient;
    if (recipient instanceof BatchResults) {
      this.#places ??= [];
      this.#places[index] = recipient.place;
    }
    return undefined;
  }

  waiterAt(index: number): Waiter | undefined {
    const recipient = this.#recipients?.[index];
    return recipient instanceof BatchResults ? recipient.waiterAt(this.#placeAt(index)) : recipient;
  }

  idAt(index: number): string {
    return this.#ownIds?.[index] ?? this.#ids.of(this.numbers[index] as number);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.#partition = partition;
    this.#baseOffset = baseOffset;
    this.#resolve?.();
    this.#recipients?.forEach((recipient, index) => {
      if (recipient instanceof BatchResults && this.#ownIds?.[index] === undefined)
        recipient.putStored(
          this.#placeAt(index),
          this.numbers[index] as number,
          partition,
          baseOffset + index,
        );
      else this.waiterAt(index)?.settle(this.#resultAt(index));
    });
  }

  fail(reason: MetaqError, outcome: Outcome): void {
    this.#failure = { reason, outcome };
    this.#resolve?.();
    for (const index of this.#recipients?.keys() ?? [])
      this.waiterAt(index)?.settle(failureOf(reason, outcome, this.idAt(index)));
  }

  /** Ends this, and gives every message a waiter of its own, so that they can meet different ends. */
  separate(): Receipt[] {
    const forwards: Promise<SendResult>[] = [];
    this.#forwards = forwards;
    this.#resolve?.();
    return this.numbers.map((number, index) => {
      const waiter = this.waiterAt(index) ?? new PromiseWaiter();
      if (!this.#recipients?.[index]) forwards[index] = (waiter as PromiseWaiter).promise;
      return { number, id: this.#ownIds?.[index], waiter };
    });
  }

  #placeAt(index: number): number {
    return this.#places?.[index] as number;
  }

  #promise(): Promise<void> {
    this.#settled = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    return this.#settled;
  }

  /** Callbacks run in the order of their `then` calls, which is that of the messages without a recipient. */
  readonly #answerNext = (): SendResult | Promise<SendResult> => {
    let index = this.#answered;
    if (this.#recipients) while (this.#recipients[index]) index++;
    this.#answered = index + 1;
    if (this.#failure) throw failureOf(this.#failure.reason, this.#failure.outcome, this.idAt(index));
    return this.#forwards?.[index] ?? this.#resultAt(index);
  };

  #resultAt(index: number): SendResult {
    return { id: this.idAt(index), partition: this.#partition, offset: this.#baseOffset + index };
  }
}
