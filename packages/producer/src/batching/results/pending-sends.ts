import { type Deferred, deferred, setImmediate } from '@metaq/common/async';
import { MetaqError, MIB } from '@metaq/common/protocol';

/** About what a message's promise and its place in a batch take. */
const MESSAGE_OVERHEAD_BYTES = 128;

/** Enough to keep the brokers busy. With more, promises outlive the young generation and cost twice as much. */
const READY_MESSAGES = 16_384;
const READY_BYTES = 32 * MIB;
const READY: Promise<void> = Promise.resolve();

/** A transaction, which is told when some of its messages have been staged or have failed. */
export interface SettledListener {
  onSettled(messages: number, failure: MetaqError | undefined): void;
}

interface Flush {
  /** It waits for the messages numbered below this. */
  end: number;
  /** Whether it waits for transactions' messages too. */
  includesTransactions: boolean;
  unsettled: number;
  failed: number;
  firstFailure?: MetaqError;
  finish(): void;
}

/** Numbers the messages, and counts those that are unsettled and the memory that they take. */
export class PendingSends {
  readonly #maxBytes: number;
  readonly #readyBytes: number;
  readonly #flushes = new Set<Flush>();
  #nextNumber = 0;
  #unsettled = 0;
  /** Of those, the ones in transactions. */
  #inTransactions = 0;
  #bytes = 0;
  #ready: Deferred<void> | undefined;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
    this.#readyBytes = Math.min(READY_BYTES, maxBytes / 4);
  }

  get unsettled(): number {
    return this.#unsettled;
  }

  /** Takes in a message whose record has `recordBytes`, and returns its number. */
  admit(recordBytes: number, isInTransaction: boolean): number {
    const bytes = recordBytes + MESSAGE_OVERHEAD_BYTES;
    if (this.#bytes + bytes > this.#maxBytes) throw this.#full(bytes);
    this.#bytes += bytes;
    this.#unsettled++;
    if (isInTransaction) this.#inTransactions++;
    return this.#nextNumber++;
  }

  /** Counts other memory that unsettled messages need, or, if negative, its release. */
  charge(bytes: number): void {
    this.#bytes += bytes;
  }

  /** `numbers` rise, and `recordBytes` is their total. */
  settle(
    numbers: readonly number[],
    recordBytes: number,
    failure?: MetaqError,
    transaction?: SettledListener,
  ): void {
    if (transaction) this.#inTransactions -= numbers.length;
    transaction?.onSettled(numbers.length, failure);
    this.#unsettled -= numbers.length;
    this.#bytes -= recordBytes + numbers.length * MESSAGE_OVERHEAD_BYTES;
    for (const flush of this.#flushes) {
      if (transaction && !flush.includesTransactions) continue;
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
    this.#ready ??= deferred();
    return this.#ready.promise;
  }

  /** Waits for the messages that are unsettled now, and rejects if any of them fails. */
  async flush({ includesTransactions = true } = {}): Promise<void> {
    const total = this.#unsettled - (includesTransactions ? 0 : this.#inTransactions);
    if (total === 0) return;
    const finished = deferred();
    const flush: Flush = {
      end: this.#nextNumber,
      includesTransactions,
      unsettled: total,
      failed: 0,
      finish: finished.resolve,
    };
    this.#flushes.add(flush);
    await finished.promise;
    const { failed, firstFailure: cause } = flush;
    if (cause)
      throw new MetaqError(cause.code, `${failed} of ${total} sends failed. The first: ${cause.message}`, {
        cause,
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
