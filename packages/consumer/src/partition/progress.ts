import type { TransactionActivity, TransactionOutcome } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import { OffsetSet } from './offset-set.ts';

/** A commit stores at most this many finished ranges, the lowest. The next owner repeats the work above them. */
export const MAX_COMMITTED_RANGES = 5000;

/** The finished offsets that one write to ZooKeeper stores. */
export interface Commit {
  readonly offsets: OffsetSet;
  readonly generation: number;
}

/** A range of offsets in flight, with the generation in which it was read. */
export interface InFlightRange {
  start: number;
  end: number;
  generation: number;
}

/** The messages of one partition that one transaction has acknowledged. Only `PartitionProgress` writes its fields. */
export interface Hold {
  readonly transaction: TransactionActivity;
  /** The finished offset when the hold began. No ordinary commit passes it while the hold lasts. */
  readonly start: number;
  readonly offsets: Set<number>;
  end: number;
  /** An `aborted` hold stays until its messages have been committed by another transaction, or are to be retried. */
  state: 'open' | 'committing' | 'aborted';
  /** How many messages the transaction had sent when a handler call last succeeded. */
  sentAtLastSuccess: number;
}

/**
 * The state of one consumed partition. It alone knows which offsets are in flight, finished, held by a transaction and
 * committed. It does no I/O and reads no clock: its callers report what happened, and ask what may be committed.
 *
 * An offset below `readOffset` is in flight until it is finished. These always hold:
 * - A commit contains only finished offsets, and none that a transaction may still abort.
 * - A commit contains all that the commit before it did, unless a seek came between them or its ranges are too many.
 * - A message that a transaction has acknowledged is committed only by a transaction that acknowledges it, or together
 *   with its dead letter.
 */
export class PartitionProgress {
  /** Names the partition in error messages. */
  readonly #name: string;
  readonly #maxRanges: number;
  #readOffset: number;
  #finished: OffsetSet;
  /** What ZooKeeper holds, which may be from before a seek. */
  #stored: OffsetSet;
  /** What has been committed since the last seek. */
  #committed: OffsetSet;
  #generation = 0;
  #ackGeneration = 0;
  #isLost = false;
  readonly #holds = new Set<Hold>();
  /** This also remembers holds that have ended, so that their transactions cannot acknowledge again. */
  readonly #holdOf = new WeakMap<TransactionActivity, Hold>();
  /** The offsets of the batch that a handler has, last to first. */
  #batch: number[] = [];
  /** The transaction whose commit is being written. The caller lets only one be written at a time. */
  #committing: { hold: Hold; hasCallFailed: boolean } | undefined;
  #failedAtMs = Number.NEGATIVE_INFINITY;

  constructor(name: string, committed: OffsetSet, maxRanges = MAX_COMMITTED_RANGES) {
    this.#name = name;
    this.#maxRanges = maxRanges;
    this.#readOffset = committed.offset;
    this.#finished = committed.copy();
    this.#stored = committed;
    this.#committed = committed;
  }

  /** Every offset below this has been delivered or skipped. */
  get readOffset(): number {
    return this.#readOffset;
  }

  /** The lowest offset that is not finished. */
  get finishedOffset(): number {
    return this.#finished.offset;
  }

  /** Rises with each seek. Work that began in an earlier generation finishes nothing. */
  get generation(): number {
    return this.#generation;
  }

  /** Rises with each seek, rewind and failed call. A message that was delivered before cannot be acknowledged. */
  get ackGeneration(): number {
    return this.#ackGeneration;
  }

  /** Whether the claim must be given up, so that the partition is read again from what is committed. */
  get isLost(): boolean {
    return this.#isLost;
  }

  /** Whether a failed call left a commit under way. Until it ends, nobody knows which messages are left to retry. */
  get isInDoubt(): boolean {
    return this.#committing?.hasCallFailed === true;
  }

  isFinished(offset: number): boolean {
    return this.#finished.has(offset);
  }

  nextUnfinished(offset: number): number {
    return this.#finished.nextMissing(offset);
  }

  /** Puts a range in flight. The offsets that were skipped to reach it held no message to deliver, and are finished. */
  start(start: number, end: number): void {
    if (start > this.#readOffset) this.finish(this.#readOffset, start, this.#generation);
    this.#readOffset = end;
  }

  finish(start: number, end: number, generation: number): void {
    if (generation === this.#generation && !this.#isLost) this.#finished.add(start, end);
  }

  /** Takes back all that is in flight, to be read again. */
  rewind(): void {
    this.#readOffset = this.#finished.offset;
    this.#ackGeneration++;
  }

  /** Makes `offset` the lowest unfinished one. No transaction that is open by now can commit. */
  seek(offset: number): void {
    this.#generation++;
    this.#finished = new OffsetSet(offset);
    this.#committed = new OffsetSet(offset);
    this.#batch = [];
    this.#holds.clear();
    this.rewind();
  }

  /** From now on no handler finishes a message and no transaction begins to commit. The holds stay in force. */
  lose(): void {
    this.#isLost = true;
  }

  /** A handler is given a batch. It may work on the messages in any order, so it must acknowledge each of them. */
  onBatch(offsets: number[]): void {
    this.#batch = offsets.toReversed();
  }

  /** A handler call has returned. The result is an error if the call has failed all the same. */
  onReturn(): MetaqError | undefined {
    if (this.#batch.length > 0) this.#batch = [];
    if (this.#holds.size === 0) return undefined;
    for (const { state, offsets } of this.#holds) {
      if (state !== 'aborted') continue;
      const text = `The handler returned, but the transaction that acknowledged offset ${[...offsets][0]} of ${this.#name} did not commit.`;
      return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
    }
    for (const hold of this.#holds) hold.sentAtLastSuccess = hold.transaction.messages;
    return undefined;
  }

  /** A handler call has failed. Its messages will come again, so no transaction that may hold their output can commit. */
  onFailure(nowMs: number): void {
    this.#failedAtMs = nowMs;
    this.#ackGeneration++;
    this.#batch = [];
    if (this.#committing) this.#committing.hasCallFailed = true;
    for (const hold of this.#holds) {
      const isUntouched =
        hold.end <= this.#finished.offset && hold.transaction.messages === hold.sentAtLastSuccess;
      if (hold.state === 'aborted' || (hold.state === 'open' && !isUntouched)) this.#dropForRetry(hold);
    }
  }

  /** Adds a message to the transaction's hold. It throws if the transaction could not commit that message. */
  acknowledge(offset: number, ackGeneration: number, transaction: TransactionActivity): Hold {
    if (ackGeneration !== this.#ackGeneration)
      throw this.#refusal(
        `gave offset ${offset} to a call that has failed or timed out, or that a seek has overtaken`,
      );
    if (this.isFinished(offset)) {
      throw new MetaqError(
        'INVALID_OPTION',
        `Offset ${offset} of ${this.#name} is finished already. Call tx.ack once, before the handler ends: the handler must return or await producer.transaction().`,
      );
    }
    const known = this.#holdOf.get(transaction);
    if (known) this.#checkOpen(known);
    else if (transaction.firstSentMs <= this.#failedAtMs)
      throw this.#refusal('has had a handler fail that may have sent messages in this transaction');
    return extend(known ?? this.#newHold(transaction, 'open'), offset);
  }

  /** A transaction has failed to acknowledge this message, which is then as unfinished as after an abort. */
  forfeit(offset: number, ackGeneration: number): void {
    if (ackGeneration === this.#ackGeneration && !this.isFinished(offset))
      extend(this.#newHold({ messages: 0, firstSentMs: 0 }, 'aborted'), offset);
  }

  /** Returns what an ordinary commit may store now. */
  commit(): Commit {
    return this.#commitWith([]);
  }

  /** Returns a commit of the same offsets that ZooKeeper holds. */
  unchangedCommit(): Commit {
    return { offsets: this.#stored, generation: -1 };
  }

  isStored({ offsets }: Commit): boolean {
    return offsets.equals(this.#stored);
  }

  /** Returns the commit that goes with some dead letters. It throws if one of their messages no longer needs one. */
  deadLetterCommit(ranges: readonly InFlightRange[]): Commit {
    for (const { start, generation } of ranges) {
      if (this.#isLost || generation !== this.#generation || this.isFinished(start))
        throw this.#refusal(`no longer has offset ${start} in flight`);
    }
    return this.#commitWith(ranges);
  }

  /** Returns the commit that goes with a transaction. It throws if that would pass a message which is not its own. */
  transactionCommit(hold: Hold): Commit {
    if (this.#isLost) throw this.#refusal('is no longer owned by the consumer');
    this.#checkOpen(hold);
    // A message that two transactions have acknowledged is committed by the first of them to get here.
    const isPassed = (offset: number): boolean => offset < hold.end && !hold.offsets.has(offset);
    for (const other of this.#holds) {
      if (other !== hold && [...other.offsets].some(isPassed))
        throw this.#refusal('has an earlier message in a transaction that has not committed');
    }
    const batch = this.#batch;
    batch.length = batch.findLastIndex((offset) => !this.isFinished(offset)) + 1;
    const omitted = batch.findLast((offset) => !hold.offsets.has(offset));
    if (omitted !== undefined && omitted < hold.end) {
      throw this.#refusal(
        `would pass offset ${omitted}, which is not acknowledged. Call tx.ack for each message of a batch, and commit them in order`,
      );
    }
    hold.state = 'committing';
    this.#committing = { hold, hasCallFailed: false };
    const offsets = this.#committed.copy();
    offsets.add(0, hold.end);
    return { offsets, generation: this.#generation };
  }

  /** ZooKeeper has stored the commit. */
  onCommitted({ offsets, generation }: Commit): void {
    this.#stored = offsets;
    if (generation !== this.#generation) return;
    this.#committed = offsets;
    this.#finished.addAll(offsets);
  }

  /** A transaction has ended. If it has committed, `onCommitted` comes first. */
  endTransaction(hold: Hold, outcome: TransactionOutcome): void {
    const committing = this.#committing?.hold === hold ? this.#committing : undefined;
    if (committing) this.#committing = undefined;
    if (outcome === 'unknown') this.lose();
    if (outcome === 'unknown' || !this.#holds.has(hold)) return;
    if (outcome === 'committed') this.#releaseBelow(hold.end);
    else if (committing?.hasCallFailed) this.#dropForRetry(hold);
    else this.#abort(hold);
  }

  #commitWith(deadLetters: readonly InFlightRange[]): Commit {
    let heldFrom = Number.POSITIVE_INFINITY;
    for (const hold of this.#holds) heldFrom = Math.min(heldFrom, hold.start);
    const offsets = this.#finished.below(heldFrom);
    if (this.#holds.size > 0) offsets.addAll(this.#committed);
    for (const { start, end } of deadLetters) offsets.add(start, end);
    return { offsets: offsets.copy(this.#maxRanges), generation: this.#generation };
  }

  #newHold(transaction: TransactionActivity, state: Hold['state']): Hold {
    const start = this.#finished.offset;
    const hold = { transaction, start, offsets: new Set<number>(), end: 0, state, sentAtLastSuccess: 0 };
    this.#holds.add(hold);
    this.#holdOf.set(transaction, hold);
    return hold;
  }

  #checkOpen(hold: Hold): void {
    if (this.#holds.has(hold) && hold.state === 'open') return;
    throw this.#refusal('has been moved on by another transaction or a seek, or its handler has failed');
  }

  /** A transaction has committed all below `end`. Any other that holds some of those messages can no longer commit. */
  #releaseBelow(end: number): void {
    for (const hold of this.#holds) {
      const { offsets } = hold;
      const before = offsets.size;
      for (const offset of offsets) if (offset < end) offsets.delete(offset);
      if (offsets.size === 0) this.#holds.delete(hold);
      else if (offsets.size < before) this.#abort(hold);
    }
  }

  /** A handler that still has the messages may commit them in another transaction. Otherwise they must be read again. */
  #abort(hold: Hold): void {
    hold.state = 'aborted';
    if (this.#finished.offset > Math.max(hold.start, this.#committed.offset)) this.lose();
  }

  #dropForRetry(hold: Hold): void {
    this.#abort(hold);
    if (!this.#isLost) this.#holds.delete(hold);
  }

  #refusal(reason: string): MetaqError {
    const text = `The transaction was aborted: ${this.#name} ${reason}.`;
    return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
  }
}

function extend(hold: Hold, offset: number): Hold {
  hold.offsets.add(offset);
  hold.end = Math.max(hold.end, offset + 1);
  return hold;
}
