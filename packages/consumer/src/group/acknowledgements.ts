import type { Acknowledgement, Verdict } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Operation } from '@metaq/common/registry';
import type { Claim } from '../ownership.ts';
import { describePlace } from '../topic-partition.ts';

/** What transactions need of one partition's offset node. */
export interface OffsetNode {
  /** Resolves when the earlier writes have ended. Later ones wait for `until`. */
  enqueue(until: Promise<unknown>): Promise<unknown>;
  /** A fenced write, unless the partition has been lost. */
  writeOf(offset: number): Operation | undefined;
  onWritten(offset: number): void;
  /** Makes sure that a write of `offset` can no longer land, and tells whether it has. Unknown means lost. */
  resolve(offset: number): Promise<Verdict>;
  /** Gives up the partition, so that it is read again from what is committed. */
  lose(): void;
}

interface Hold {
  /** Where unfinished work began when it was made. */
  readonly from: number;
  readonly first: number;
  end: number;
  /** Whether the transaction has been given its write. */
  wasOffered: boolean;
}

/** The transactions that move one partition's offset. */
export class Acknowledgements {
  /** Transactions have committed all below it, though its handlers may not have returned. */
  offset = 0;
  readonly #claim: Claim;
  readonly #node: OffsetNode;
  readonly #holds = new Set<Hold>();

  constructor(claim: Claim, node: OffsetNode) {
    this.#claim = claim;
    this.#node = node;
  }

  /** What an ordinary commit may write: nothing that a transaction may yet abort, and never less than one has. */
  get committableOffset(): number {
    let offset = this.#claim.finishedOffset;
    for (const { from } of this.#holds) offset = Math.min(offset, from);
    return Math.max(offset, this.offset);
  }

  /** The transactions that are under way can no longer commit. */
  onSeek(): void {
    this.offset = 0;
    this.#holds.clear();
  }

  acknowledge(offset: number): Acknowledgement {
    const from = this.#claim.finishedOffset;
    if (offset < Math.max(from, this.offset)) {
      throw new MetaqError(
        'INVALID_OPTION',
        `Offset ${offset} of ${describePlace(this.#claim)} is finished already. Call tx.ack while the message is in hand, and once.`,
      );
    }
    const hold = { from, first: offset, end: offset + 1, wasOffered: false };
    this.#holds.add(hold);
    let leaveQueue: (() => void) | undefined;
    return {
      extend(further) {
        hold.end = Math.max(hold.end, further + 1);
      },
      takeTurn: async () => {
        await this.#node.enqueue(
          new Promise<void>((resolve) => {
            leaveQueue = resolve;
          }),
        );
        return this.#writeFor(hold);
      },
      end: async (reported) => {
        // A refused write may mean that the node has changed under the claim, which this finds out too.
        const verdict =
          hold.wasOffered && reported !== 'committed' ? await this.#node.resolve(hold.end) : reported;
        this.#end(hold, verdict);
        leaveQueue?.();
        return reported === 'unknown' ? verdict : reported;
      },
    };
  }

  #writeFor(hold: Hold): Operation {
    const refuse = (why: string): MetaqError =>
      new MetaqError(
        'TRANSACTION_ABORTED',
        `The transaction was aborted: ${describePlace(this.#claim)} ${why}.`,
        {
          outcome: 'not-written',
        },
      );
    const write = this.#node.writeOf(hold.end);
    if (!write) throw refuse('is no longer owned by the consumer');
    if (!this.#holds.has(hold)) throw refuse('has been moved on by another transaction or by a seek');
    // The offset would pass a message whose output may yet be aborted. One with the same start is a rival attempt.
    if ([...this.#holds].some(({ first }) => first < hold.end && first !== hold.first))
      throw refuse('has an earlier message in a transaction that has not ended');
    hold.wasOffered = true;
    return write;
  }

  #end(hold: Hold, verdict: Verdict): void {
    if (verdict === 'committed') this.#node.onWritten(hold.end);
    if (!this.#holds.has(hold) && verdict !== 'unknown') return;
    if (verdict === 'committed') {
      this.offset = hold.end;
      for (const other of this.#holds) if (other.first < hold.end) this.#holds.delete(other);
    } else if (verdict === 'aborted' && this.#claim.finishedOffset <= hold.first) {
      // The message is still in hand, so what becomes of it is up to its handler.
      this.#holds.delete(hold);
    } else this.#node.lose();
  }
}
