import { MetaqError } from '@metaq/common/protocol';
import type { SendResult } from '../message.ts';

/** Takes the outcome of one message that does not use its batch's promise. */
export interface Waiter {
  readonly signal?: AbortSignal;
  settle(outcome: SendResult | MetaqError): void;
}

export class PromiseWaiter implements Waiter {
  readonly promise: Promise<SendResult>;
  #resolve!: (result: SendResult | Promise<never>) => void;

  constructor() {
    this.promise = new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  settle(outcome: SendResult | MetaqError): void {
    this.#resolve(outcome instanceof MetaqError ? Promise.reject(outcome) : outcome);
  }
}
