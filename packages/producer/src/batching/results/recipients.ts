import { MetaqError } from '@metaq/common/protocol';
import type { SendResult } from '../../message.ts';

/** Receives the outcome of one message that is settled apart from the rest of its batch. */
export interface SendCallback {
  readonly signal?: AbortSignal;
  settle(outcome: SendResult | MetaqError): void;
}

/** A callback that settles a promise. A transaction's is no unhandled rejection, because the commit reports the error. */
export class PromiseCallback implements SendCallback {
  readonly promise: Promise<SendResult>;
  readonly #isInTransaction: boolean;
  #resolve!: (result: SendResult | Promise<never>) => void;

  constructor(isInTransaction = false) {
    this.#isInTransaction = isInTransaction;
    this.promise = new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  settle(outcome: SendResult | MetaqError): void {
    if (this.#isInTransaction) this.promise.catch(() => {});
    this.#resolve(outcome instanceof MetaqError ? Promise.reject(outcome) : outcome);
  }
}

/** The error of a `sendBatch` in which some message failed. Its code is that of the first failed message. */
export class SendBatchError extends MetaqError {
  override readonly name: string = 'SendBatchError';
  /** The result or the error of each message, in the order in which the messages were given. */
  readonly results: (SendResult | MetaqError)[];

  constructor(results: (SendResult | MetaqError)[]) {
    const failures = results.filter((result) => result instanceof MetaqError);
    const first = failures[0] as MetaqError;
    // Sending the whole batch again is safe only if none of its messages can have been stored.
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

/** Receives a message's outcome in place of a promise of the message's own. */
export type ResultRecipient = SendCallback | SendBatchResults;

/** Writes the results of some of a call's messages at their indexes. */
export type ResultWriter = (outcomes: (SendResult | MetaqError)[]) => void;

/**
 * Collects the outcomes of one `sendBatch` call, and owns its promise. Result objects are made only at the end, because
 * the garbage collector has to copy every object that lives as long as a request.
 */
export class SendBatchResults {
  readonly promise: Promise<SendResult[]>;
  /** This is never set, because a message with a signal has a callback of its own. */
  declare readonly signal: undefined;
  /** The index, within the call, of the message that is being submitted. */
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

  /** Returns a callback for one message, which is needed when the message is settled apart from its batch. */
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

/** Returns a callback for just the message that is being submitted to `recipient`. */
export function callbackOf(recipient: ResultRecipient): SendCallback {
  return recipient instanceof SendBatchResults ? recipient.callbackAt(recipient.callIndex) : recipient;
}
