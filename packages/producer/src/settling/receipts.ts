import type { MetaqError, Outcome, Partition } from '@metaq/common/protocol';
import type { SendResult } from '../message.ts';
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
  #waiters: (Waiter | undefined)[] | undefined;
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

  /** Returns the message's promise, unless it comes with a waiter. */
  add(number: number, id: string | undefined, waiter: Waiter | undefined): Promise<SendResult> | undefined {
    const index = this.numbers.push(number) - 1;
    if (id !== undefined) {
      this.#ownIds ??= [];
      this.#ownIds[index] = id;
    }
    if (waiter === undefined) return (this.#settled ?? this.#promise()).then(this.#answerNext);
    this.#waiters ??= [];
    this.#waiters[index] = waiter;
    return undefined;
  }

  waiterAt(index: number): Waiter | undefined {
    return this.#waiters?.[index];
  }

  idAt(index: number): string {
    return this.#ownIds?.[index] ?? this.#ids.of(this.numbers[index] as number);
  }

  acknowledge(partition: Partition, baseOffset: number): void {
    this.#partition = partition;
    this.#baseOffset = baseOffset;
    this.#resolve?.();
    this.#waiters?.forEach((waiter, index) => {
      waiter?.settle(this.#resultAt(index));
    });
  }

  fail(reason: MetaqError, outcome: Outcome): void {
    this.#failure = { reason, outcome };
    this.#resolve?.();
    this.#waiters?.forEach((waiter, index) => {
      waiter?.settle(failureOf(reason, outcome, this.idAt(index)));
    });
  }

  /** Ends this, and gives every message a waiter of its own, so that they can meet different ends. */
  separate(): Receipt[] {
    const forwards: Promise<SendResult>[] = [];
    this.#forwards = forwards;
    this.#resolve?.();
    return this.numbers.map((number, index) => {
      const waiter = this.waiterAt(index) ?? new PromiseWaiter();
      if (waiter !== this.waiterAt(index)) forwards[index] = (waiter as PromiseWaiter).promise;
      return { number, id: this.#ownIds?.[index], waiter };
    });
  }

  #promise(): Promise<void> {
    this.#settled = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    return this.#settled;
  }

  /** Callbacks run in the order of their `then` calls, which is that of the messages without a waiter. */
  readonly #answerNext = (): SendResult | Promise<SendResult> => {
    let index = this.#answered;
    if (this.#waiters) while (this.#waiters[index]) index++;
    this.#answered = index + 1;
    if (this.#failure) throw failureOf(this.#failure.reason, this.#failure.outcome, this.idAt(index));
    return this.#forwards?.[index] ?? this.#resultAt(index);
  };

  #resultAt(index: number): SendResult {
    return { id: this.idAt(index), partition: this.#partition, offset: this.#baseOffset + index };
  }
}
