import { MetaqError } from '@metaq/common/protocol';
import type { SendResult } from '../message.ts';
import type { Waiter } from './waiter.ts';

/** Some message of a `sendBatch` failed. The code is that of the first to have failed. */
export class SendBatchError extends MetaqError {
  override readonly name: string = 'SendBatchError';
  /** For each message in turn, its result or its error. */
  readonly results: (SendResult | MetaqError)[];

  constructor(results: (SendResult | MetaqError)[]) {
    const failures = results.filter((result) => result instanceof MetaqError);
    const first = failures[0] as MetaqError;
    // Only then is it safe to send the whole batch again.
    const isUnwritten =
      failures.length === results.length && failures.every(({ outcome }) => outcome === 'not-written');
    super(
      first.code,
      `${failures.length} of ${results.length} messages failed. The first: ${first.message}`,
      {
        outcome: isUnwritten ? 'not-written' : 'unknown',
        cause: first,
      },
    );
    this.results = results;
  }
}

/** Gathers the outcomes of a `sendBatch` under one promise. */
export class BatchResults {
  readonly promise: Promise<SendResult[]>;
  readonly #results: (SendResult | MetaqError)[];
  #finish!: () => void;
  #missing: number;
  #hasFailure = false;

  constructor(count: number) {
    this.#results = new Array(count);
    this.#missing = count;
    this.promise = new Promise((resolve, reject) => {
      this.#finish = () =>
        this.#hasFailure ? reject(new SendBatchError(this.#results)) : resolve(this.#results as SendResult[]);
    });
    if (count === 0) this.#finish();
  }

  waiterAt(index: number): Waiter {
    return new Slot(this, index);
  }

  put(index: number, outcome: SendResult | MetaqError): void {
    this.#results[index] = outcome;
    if (outcome instanceof MetaqError) this.#hasFailure = true;
    if (--this.#missing === 0) this.#finish();
  }
}

class Slot implements Waiter {
  readonly #results: BatchResults;
  readonly #index: number;

  constructor(results: BatchResults, index: number) {
    this.#results = results;
    this.#index = index;
  }

  settle(outcome: SendResult | MetaqError): void {
    this.#results.put(this.#index, outcome);
  }
}
