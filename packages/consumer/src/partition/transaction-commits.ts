import { performance } from '@metaq/common/async';
import type { Acknowledgement, TransactionActivity, TransactionOutcome } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Operation } from '@metaq/common/zookeeper';
import type { Reading } from '../group/ownership.ts';
import { describePlace } from '../topic-partition.ts';

/** What transactions need of one partition's offset node. */
export interface OffsetNode {
  /** Resolves when the earlier writes have ended. Later ones wait for `until`. */
  enqueue(until: Promise<unknown>): Promise<unknown>;
  /** A fenced write, unless the partition has been lost. */
  writeOf(offset: number): Operation | undefined;
  onWritten(offset: number): void;
  /** Makes sure that a write of `offset` can no longer land, and tells whether it has. Unknown means lost. */
  resolve(offset: number): Promise<TransactionOutcome>;
  /** Gives up the partition, so that it is read again from what is committed. */
  lose(): void;
}

/** One transaction's messages in the partition. */
interface Hold {
  readonly holder: TransactionActivity;
  /** Where unfinished work began when it was made. */
  readonly from: number;
  readonly offsets: Set<number>;
  end: number;
  /** `offered`: the transaction has been given its write. `owed`: it cannot commit, and no other has in its place. */
  state: 'open' | 'offered' | 'owed';
  /** How many messages the transaction had when a handler last succeeded. */
  soundMessages: number;
}

/**
 * The transactions that move one partition's offset. A message that one of them has acknowledged is finished by
 * a commit that acknowledges it, and by nothing else that its handler does.
 */
export class Acknowledgements {
  /** Transactions have committed all below it, though its handlers may not have returned. */
  offset = 0;
  readonly #claim: Reading;
  readonly #node: OffsetNode;
  readonly #holds = new Set<Hold>();
  /** Also of those that no longer hold anything, which can then neither acknowledge nor commit. */
  readonly #holders = new WeakMap<TransactionActivity, { hold: Hold; acknowledgement: Acknowledgement }>();
  /** The batch that a handler has, last to first, less some of what is committed. */
  #batch: { readonly offset: number }[] | undefined;
  /** The queue lets one commit be on its way at a time. */
  #offer: { ended: Promise<void>; isOfFailedCall: boolean } | undefined;
  #failedAtMs = Number.NEGATIVE_INFINITY;
  #isLost = false;

  constructor(claim: Reading, node: OffsetNode) {
    this.#claim = claim;
    this.#node = node;
  }

  /** What an ordinary commit may write: nothing that a transaction may yet abort, and never less than one has. */
  get committableOffset(): number {
    let offset = this.#claim.finishedOffset;
    for (const { from } of this.#holds) offset = Math.min(offset, from);
    return Math.max(offset, this.offset);
  }

  /** A commit that a failed call left on its way. Until it has ended, nobody knows what is left to try again. */
  get doubt(): Promise<void> | undefined {
    return this.#offer?.isOfFailedCall ? this.#offer.ended : undefined;
  }

  acknowledge(offset: number, holder: TransactionActivity): Acknowledgement {
    if (this.#isFinished(offset)) {
      throw new MetaqError(
        'INVALID_OPTION',
        `Offset ${offset} of ${describePlace(this.#claim)} is finished already. Call tx.ack once, while the message is in hand: the handler must return or await producer.transaction().`,
      );
    }
    let known = this.#holders.get(holder);
    if (known) this.#checkOpen(known.hold);
    else if (holder.firstSentMs <= this.#failedAtMs)
      throw this.#refusal('has had a handler fail that may have sent to it');
    else {
      const hold = this.#newHold(holder, 'open');
      known = { hold, acknowledgement: this.#acknowledgementOf(hold) };
      this.#holders.set(holder, known);
    }
    cover(known.hold, offset);
    return known.acknowledgement;
  }

  forfeit(offset: number): void {
    if (!this.#isFinished(offset)) cover(this.#newHold({ messages: 0, firstSentMs: 0 }, 'owed'), offset);
  }

  /** A handler is given several messages. It may work on them in any order, so it must answer for each. */
  onBatch(messages: readonly { readonly offset: number }[]): void {
    this.#batch = messages.toReversed();
  }

  /** A handler has returned. It gives an error if the call must count as failed all the same. */
  onReturn(): MetaqError | undefined {
    this.#batch = undefined;
    if (this.#holds.size === 0) return undefined;
    for (const { state, offsets } of this.#holds) {
      if (state !== 'owed') continue;
      const text = `The handler returned, but the transaction that acknowledged offset ${[...offsets][0]} of ${describePlace(this.#claim)} did not commit.`;
      return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
    }
    for (const hold of this.#holds) hold.soundMessages = hold.holder.messages;
    return undefined;
  }

  /** What is in hand will come again, so no transaction that may hold output for it can be let commit. */
  onFailure(): void {
    this.#failedAtMs = performance.now();
    this.#batch = undefined;
    if (this.#offer) this.#offer.isOfFailedCall = true;
    for (const hold of this.#holds) {
      const isUntouched =
        hold.end <= this.#claim.finishedOffset && hold.holder.messages === hold.soundMessages;
      if (hold.state === 'owed' || (hold.state === 'open' && !isUntouched)) this.#drop(hold);
    }
  }

  /** The transactions that are under way can no longer commit. */
  onSeek(): void {
    this.offset = 0;
    this.#batch = undefined;
    this.#holds.clear();
  }

  /** Has the partition read again from what is committed. Its holds stay, and keep the release from passing them. */
  lose(): void {
    this.#isLost = true;
    this.#node.lose();
  }

  #isFinished(offset: number): boolean {
    return offset < Math.max(this.#claim.finishedOffset, this.offset);
  }

  #newHold(holder: TransactionActivity, state: Hold['state']): Hold {
    const from = this.#claim.finishedOffset;
    const hold = { holder, from, offsets: new Set<number>(), end: 0, state, soundMessages: 0 };
    this.#holds.add(hold);
    return hold;
  }

  #acknowledgementOf(hold: Hold): Acknowledgement {
    let leaveQueue: (() => void) | undefined;
    let wasOffered = false;
    return {
      takeTurn: async () => {
        const ended = new Promise<void>((resolve) => {
          leaveQueue = resolve;
        });
        await this.#node.enqueue(ended);
        const write = this.#writeFor(hold);
        wasOffered = true;
        hold.state = 'offered';
        this.#offer = { ended, isOfFailedCall: false };
        return write;
      },
      end: async (reported) => {
        // A refused write may mean that the node has changed under the claim, which this finds out too.
        const verdict =
          wasOffered && reported !== 'committed' ? await this.#node.resolve(hold.end) : reported;
        if (verdict === 'committed') this.#node.onWritten(hold.end);
        if (verdict === 'unknown') this.lose();
        else if (this.#holds.has(hold)) this.#end(hold, verdict);
        if (wasOffered) this.#offer = undefined;
        leaveQueue?.();
        return reported === 'unknown' ? verdict : reported;
      },
    };
  }

  #checkOpen(hold: Hold): void {
    if (this.#holds.has(hold) && hold.state === 'open') return;
    throw this.#refusal('has been moved on by another transaction or a seek, or its handler has failed');
  }

  #writeFor(hold: Hold): Operation {
    const write = this.#isLost ? undefined : this.#node.writeOf(hold.end);
    if (!write) throw this.#refusal('is no longer owned by the consumer');
    this.#checkOpen(hold);
    for (const { offsets } of this.#holds) {
      for (const offset of offsets === hold.offsets ? [] : offsets) {
        // One that both have acknowledged is a rival attempt's.
        if (offset < hold.end && !hold.offsets.has(offset))
          throw this.#refusal('has an earlier message in a transaction that has not committed');
      }
    }
    const skipped = this.#firstLeftOutOf(hold);
    if (skipped >= hold.end) return write;
    throw this.#refusal(
      `would pass offset ${skipped}, which is not acknowledged. Call tx.ack for each message of a batch, and commit them in order`,
    );
  }

  /** The offset of the batch's first message that is neither committed nor in `hold`. */
  #firstLeftOutOf({ offsets }: Hold): number {
    const batch = this.#batch ?? [];
    batch.length = batch.findLastIndex(({ offset }) => offset >= this.offset) + 1;
    return batch.findLast(({ offset }) => !offsets.has(offset))?.offset ?? Number.POSITIVE_INFINITY;
  }

  #end(hold: Hold, verdict: 'committed' | 'aborted'): void {
    if (verdict === 'aborted') {
      if (hold.state === 'offered' && this.#offer?.isOfFailedCall) this.#drop(hold);
      else this.#owe(hold);
      return;
    }
    this.offset = hold.end;
    this.#holds.delete(hold);
    for (const rival of this.#holds) {
      const { offsets } = rival;
      const before = offsets.size;
      for (const offset of offsets) if (offset < hold.end) offsets.delete(offset);
      if (offsets.size === 0) this.#holds.delete(rival);
      else if (offsets.size < before) this.#owe(rival);
    }
  }

  /** While its messages are in hand, their handler may yet commit them in another transaction. */
  #owe(hold: Hold): void {
    hold.state = 'owed';
    if (!this.#isInHand(hold)) this.lose();
  }

  #drop(hold: Hold): void {
    hold.state = 'owed';
    if (this.#isInHand(hold)) this.#holds.delete(hold);
    else this.lose();
  }

  #isInHand({ from }: Hold): boolean {
    return this.#claim.finishedOffset <= Math.max(from, this.offset);
  }

  #refusal(why: string): MetaqError {
    const text = `The transaction was aborted: ${describePlace(this.#claim)} ${why}.`;
    return new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
  }
}

function cover(hold: Hold, offset: number): void {
  hold.offsets.add(offset);
  hold.end = Math.max(hold.end, offset + 1);
}
