import { MetaqError, type Partition } from '@metaq/common/protocol';
import type { SendResult } from '../message.ts';
import type { MessageIds } from './message-ids.ts';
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

/** Who is told a message's outcome, if not the promise that its batch gives it. */
export type Recipient = Waiter | BatchResults;

/**
 * Gathers the outcomes of a `sendBatch` under one promise. A stored message has no object of its own until the end:
 * whatever is kept for the length of a request gets copied by the garbage collector.
 */
export class BatchResults {
  readonly promise: Promise<SendResult[]>;
  /** A message that can be aborted has a waiter of its own. */
  declare readonly signal: undefined;
  /** Of the message that is being submitted. */
  place = 0;
  readonly #ids: MessageIds;
  /** Where one is a partition, the rest of the result is in `#numbers` and `#offsets`. */
  readonly #outcomes: (Partition | SendResult | MetaqError)[];
  readonly #numbers: number[];
  readonly #offsets: number[];
  #finish!: () => void;
  #missing: number;
  #hasFailure = false;

  constructor(count: number, ids: MessageIds) {
    this.#ids = ids;
    this.#outcomes = new Array(count);
    this.#numbers = new Array(count);
    this.#offsets = new Array(count);
    this.#missing = count;
    this.promise = new Promise((resolve, reject) => {
      this.#finish = () =>
        this.#hasFailure ? reject(new SendBatchError(this.#list())) : resolve(this.#list() as SendResult[]);
    });
    if (count === 0) this.#finish();
  }

  /** For a message that leaves the usual path. */
  waiterAt(place: number): Waiter {
    return { settle: (outcome) => this.put(place, outcome) };
  }

  putStored(place: number, number: number, partition: Partition, offset: number): void {
    this.#numbers[place] = number;
    this.#offsets[place] = offset;
    this.#outcomes[place] = partition;
    if (--this.#missing === 0) this.#finish();
  }

  put(place: number, outcome: SendResult | MetaqError): void {
    this.#outcomes[place] = outcome;
    if (outcome instanceof MetaqError) this.#hasFailure = true;
    if (--this.#missing === 0) this.#finish();
  }

  #list(): (SendResult | MetaqError)[] {
    return this.#outcomes.map((outcome, place) =>
      typeof outcome === 'string'
        ? {
            id: this.#ids.of(this.#numbers[place] as number),
            partition: outcome,
            offset: this.#offsets[place] as number,
          }
        : outcome,
    );
  }
}

/** A waiter for the message that is being submitted to `recipient`, and for no other. */
export function waiterOf(recipient: Recipient): Waiter {
  return recipient instanceof BatchResults ? recipient.waiterAt(recipient.place) : recipient;
}
