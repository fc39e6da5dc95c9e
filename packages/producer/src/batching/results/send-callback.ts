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
