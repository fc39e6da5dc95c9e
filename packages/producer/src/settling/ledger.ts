import { setImmediate } from '@metaq/common/async';
import { MetaqError, MIB } from '@metaq/common/protocol';

/** About what a message's promise and its place in a batch take. */
const MESSAGE_OVERHEAD_BYTES = 128;

/** Enough to keep the brokers busy. With more, promises outlive the young generation and cost twice as much. */
const READY_MESSAGES = 16_384;
const READY_BYTES = 32 * MIB;
const READY: Promise<void> = Promise.resolve();

interface Flush {
  /** It waits for the messages numbered below this. */
  end: number;
  /** Whether it waits for transactions' messages too. */
  countsStaged: boolean;
  unsettled: number;
  failed: number;
  firstFailure?: MetaqError;
  finish(): void;
}

/** Numbers the messages, and counts those that are unsettled and the memory that they take. */
export class Ledger {
  readonly #maxBytes: number;
  readonly #readyBytes: number;
  readonly #flushes = new Set<Flush>();
  #nextNumber = 0;
  #unsettled = 0;
  /** Of those, the ones in transactions. */
  #staged = 0;
  #bytes = 0;
  #ready: { promise: Promise<void>; resolve(): void } | undefined;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
    this.#readyBytes = Math.min(READY_BYTES, maxBytes / 4);
  }

  get unsettled(): number {
    return this.#unsettled;
  }

  /** Takes in a message whose record has `recordBytes`, and returns its number. */
  admit(recordBytes: number): number {
    const bytes = recordBytes + MESSAGE_OVERHEAD_BYTES;
    if (this.#bytes + bytes > this.#maxBytes) throw this.#full(bytes);
    this.#bytes += bytes;
    this.#unsettled++;
    return this.#nextNumber++;
  }

  /** Like `admit`, for a transaction's message, which `settleStaged` then settles. */
  admitStaged(recordBytes: number): number {
    const number = this.admit(recordBytes);
    this.#staged++;
    return number;
  }

  /** Counts other memory that unsettled messages need, or, if negative, its release. */
  charge(bytes: number): void {
    this.#bytes += bytes;
  }

  /** `numbers` rise, and `recordBytes` is their total. */
  settle(numbers: readonly number[], recordBytes: number, failure?: MetaqError): void {
    this.#settle(numbers, recordBytes, failure, false);
  }

  settleStaged(numbers: readonly number[], recordBytes: number, failure?: MetaqError): void {
    this.#staged -= numbers.length;
    this.#settle(numbers, recordBytes, failure, true);
  }

  #settle(
    numbers: readonly number[],
    recordBytes: number,
    failure: MetaqError | undefined,
    isStaged: boolean,
  ): void {
    this.#unsettled -= numbers.length;
    this.#bytes -= recordBytes + numbers.length * MESSAGE_OVERHEAD_BYTES;
    for (const flush of this.#flushes) {
      if (isStaged && !flush.countsStaged) continue;
      const count = numbers.findLastIndex((number) => number < flush.end) + 1;
      if (failure && count > 0) {
        flush.failed += count;
        flush.firstFailure ??= failure;
      }
      flush.unsettled -= count;
      if (flush.unsettled > 0) continue;
      this.#flushes.delete(flush);
      // By then the sends' own promises have run their callbacks.
      setImmediate(flush.finish);
    }
    if (this.#ready && this.#hasFew()) {
      this.#ready.resolve();
      this.#ready = undefined;
    }
  }

  ready(): Promise<void> {
    if (this.#hasFew()) return READY;
    if (!this.#ready) {
      let resolve!: () => void;
      const promise = new Promise<void>((settle) => {
        resolve = settle;
      });
      this.#ready = { promise, resolve };
    }
    return this.#ready.promise;
  }

  /** Waits for the messages that are unsettled now, and rejects if any of them fails. */
  flush({ countsStaged = true } = {}): Promise<void> {
    const total = this.#unsettled - (countsStaged ? 0 : this.#staged);
    return new Promise((resolve, reject) => {
      const finish = (): void => {
        const { failed, firstFailure: cause } = flush;
        if (!cause) resolve();
        else
          reject(
            new MetaqError(cause.code, `${failed} of ${total} sends failed. The first: ${cause.message}`, {
              cause,
            }),
          );
      };
      const flush: Flush = { end: this.#nextNumber, countsStaged, unsettled: total, failed: 0, finish };
      if (total === 0) finish();
      else this.#flushes.add(flush);
    });
  }

  #hasFew(): boolean {
    return this.#unsettled < READY_MESSAGES && this.#bytes < this.#readyBytes;
  }

  #full(bytes: number): MetaqError {
    return new MetaqError(
      'BUFFER_FULL',
      bytes > this.#maxBytes
        ? `The message needs ${bytes} bytes, and maxBufferBytes is only ${this.#maxBytes}. Raise it.`
        : `${this.#unsettled} unsettled sends fill the ${this.#maxBytes} bytes of maxBufferBytes. ` +
            'Await producer.ready() between sends.',
    );
  }
}
