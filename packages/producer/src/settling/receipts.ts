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

/** Neighbouring messages of one `sendBatch`, from the index `start` up to `end`. */
interface Run {
  readonly results: BatchResults;
  /** How far each message's number is above its place in that call. */
  readonly skew: number;
  readonly start: number;
  end: number;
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
  /** In order. A message has a run, a waiter or a promise. */
  #runs: Run[] | undefined;
  #settled: Promise<void> | undefined;
  #resolve: (() => void) | undefined;
  #answered = 0;
  #passedRuns = 0;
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
    if (recipient instanceof BatchResults) this.#addToRun(index, recipient, number - recipient.place);
    else this.#setWaiter(index, recipient);
    return undefined;
  }

  /** Only a message that came with a waiter has one here. */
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
    this.#waiters?.forEach((waiter, index) => void waiter?.settle(this.#resultAt(index)));
    for (const { results, skew, start, end } of this.#runs ?? []) {
      results.putMany(end - start, (outcomes) => {
        for (let index = start; index < end; index++)
          outcomes[(this.numbers[index] as number) - skew] = this.#resultAt(index);
      });
    }
  }

  fail(reason: MetaqError, outcome: Outcome): void {
    this.#failure = { reason, outcome };
    this.#resolve?.();
    this.#dissolveRuns();
    for (const index of this.#waiters?.keys() ?? [])
      this.waiterAt(index)?.settle(failureOf(reason, outcome, this.idAt(index)));
  }

  /** Ends this, and gives every message a waiter of its own, so that they can meet different ends. */
  separate(): Receipt[] {
    const forwards: Promise<SendResult>[] = [];
    this.#forwards = forwards;
    this.#resolve?.();
    this.#dissolveRuns();
    return this.numbers.map((number, index) => {
      const waiter = this.waiterAt(index) ?? new PromiseWaiter();
      if (!this.waiterAt(index)) forwards[index] = (waiter as PromiseWaiter).promise;
      return { number, id: this.#ownIds?.[index], waiter };
    });
  }

  #addToRun(index: number, results: BatchResults, skew: number): void {
    this.#runs ??= [];
    const last = this.#runs.at(-1);
    if (last?.results === results && last.end === index && last.skew === skew) last.end++;
    else this.#runs.push({ results, skew, start: index, end: index + 1 });
  }

  #setWaiter(index: number, waiter: Waiter): void {
    this.#waiters ??= [];
    this.#waiters[index] = waiter;
  }

  #dissolveRuns(): void {
    for (const { results, skew, start, end } of this.#runs?.splice(0) ?? []) {
      for (let index = start; index < end; index++)
        this.#setWaiter(index, results.waiterAt((this.numbers[index] as number) - skew));
    }
  }

  #promise(): Promise<void> {
    this.#settled = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    return this.#settled;
  }

  /** Callbacks run in the order of their `then` calls, which is that of the messages without a recipient. */
  readonly #answerNext = (): SendResult | Promise<SendResult> => {
    const index = this.#waiters || this.#runs ? this.#promisedFrom(this.#answered) : this.#answered;
    this.#answered = index + 1;
    if (this.#failure) throw failureOf(this.#failure.reason, this.#failure.outcome, this.idAt(index));
    return this.#forwards?.[index] ?? this.#resultAt(index);
  };

  #promisedFrom(start: number): number {
    for (let index = start; ; ) {
      const run = this.#runs?.[this.#passedRuns];
      if (run?.start === index) {
        index = run.end;
        this.#passedRuns++;
      } else if (this.waiterAt(index)) index++;
      else return index;
    }
  }

  #resultAt(index: number): SendResult {
    return { id: this.idAt(index), partition: this.#partition, offset: this.#baseOffset + index };
  }
}
