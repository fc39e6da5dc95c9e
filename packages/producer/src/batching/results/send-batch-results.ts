import { MetaqError } from '@metaq/common/protocol';
import type { SendResult } from '../../message.ts';
import type { SendCallback } from './send-callback.ts';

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

/** Who is told a message's outcome, if not the promise that its batch gives it. */
export type ResultRecipient = SendCallback | SendBatchResults;

/** Writes the results of some of a call's messages into their places. */
export type ResultWriter = (outcomes: (SendResult | MetaqError)[]) => void;

/**
 * Gathers the outcomes of a `sendBatch` under one promise. Nothing is kept for a single stored message until the end:
 * whatever lives for the length of a request gets copied by the garbage collector.
 */
export class SendBatchResults {
  readonly promise: Promise<SendResult[]>;
  /** A message that can be aborted has a waiter of its own. */
  declare readonly signal: undefined;
  /** Of the message that is being submitted. */
  callIndex = 0;
  readonly #count: number;
  readonly #writers: ResultWriter[] = [];
  #resolve!: (results: SendResult[]) => void;
  #reject!: (error: SendBatchError) => void;
  #missing: number;
  #hasFailure = false;

  constructor(count: number) {
    this.#count = count;
    this.#missing = count;
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    if (count === 0) this.#finish();
  }

  /** For a message that leaves the usual path. */
  callbackAt(callIndex: number): SendCallback {
    return { settle: (outcome) => this.put(callIndex, outcome) };
  }

  put(callIndex: number, outcome: SendResult | MetaqError): void {
    if (outcome instanceof MetaqError) this.#hasFailure = true;
    this.putMany(1, (outcomes) => {
      outcomes[callIndex] = outcome;
    });
  }

  putMany(count: number, fill: ResultWriter): void {
    this.#writers.push(fill);
    this.#missing -= count;
    if (this.#missing === 0) this.#finish();
  }

  #finish(): void {
    const outcomes = new Array<SendResult | MetaqError>(this.#count);
    for (const fill of this.#writers.splice(0)) fill(outcomes);
    if (this.#hasFailure) this.#reject(new SendBatchError(outcomes));
    else this.#resolve(outcomes as SendResult[]);
  }
}

/** A waiter for the message that is being submitted to `recipient`, and for no other. */
export function callbackOf(recipient: ResultRecipient): SendCallback {
  return recipient instanceof SendBatchResults ? recipient.callbackAt(recipient.callIndex) : recipient;
}
