import { type Deferred, deferred, setImmediate } from '@metaq/common/async';
import { MetaqError, MIB } from '@metaq/common/protocol';

/** Roughly the memory of a message's promise and its bookkeeping in a batch. */
const MESSAGE_OVERHEAD_BYTES = 128;

/** This many sends keep the brokers busy. With more, promises outlive V8's young generation and cost twice as much. */
const READY_MESSAGES = 16_384;
const READY_BYTES = 32 * MIB;
const READY: Promise<void> = Promise.resolve();

/** A transaction, which is told when some of its messages have been staged or have failed. */
export interface SettledListener {
  onSettled(messages: number, failure: MetaqError | undefined): void;
}

interface Flush {
  /** The flush waits for the messages whose numbers are below this. */
  end: number;
  includesTransactions: boolean;
  unsettled: number;
  failed: number;
  firstFailure?: MetaqError;
  finish(): void;
}

/** Numbers a producer's messages, and counts the unsettled ones and their memory, for `flush`, `ready` and `maxBufferBytes`. */
export class PendingSends {
  readonly #maxBytes: number;
  readonly #readyBytes: number;
  readonly #flushes = new Set<Flush>();
  #nextNumber = 0;
  #unsettled = 0;
  /** How many of the unsettled messages belong to transactions. */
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

  /** Counts a new message and returns its number, or throws if `maxBufferBytes` is used up. */
  admit(recordBytes: number, isInTransaction: boolean): number {
    const bytes = recordBytes + MESSAGE_OVERHEAD_BYTES;
    if (this.#bytes + bytes > this.#maxBytes) throw this.#full(bytes);
    this.#bytes += bytes;
    this.#unsettled++;
    if (isInTransaction) this.#inTransactions++;
    return this.#nextNumber++;
  }

  /** Counts other memory that unsettled messages need. A negative value releases it. */
  charge(bytes: number): void {
    this.#bytes += bytes;
  }

  /** Records that messages have succeeded or failed. `numbers` must be ascending, and `recordBytes` is their total size. */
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
      // The flush resolves a turn later, so that the callbacks of the sends' own promises run first.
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
