/** How a producer's transaction moves a consumer's offset. Neither client imports the other. */
import type { Operation } from '../zookeeper/index.ts';

/** A consumed message has its partition's {@link TransactionalOffsets} under this key. */
export const TRANSACTIONAL_OFFSETS: unique symbol = Symbol.for('metaq.offsetKeeper');

export type TransactionOutcome = 'committed' | 'aborted' | 'unknown';

/** What a consumer knows of a transaction: enough to tell whether a call that failed may have sent to it. */
export interface TransactionActivity {
  readonly messages: number;
  /** On the monotonic clock, and infinite until then. */
  readonly firstSentMs: number;
}

export interface TransactionalOffsets {
  readonly clusterId: string | undefined;
  /** Throws if the transaction cannot move the offset. It has one acknowledgement for each partition. */
  acknowledge(offset: number, holder: TransactionActivity): Acknowledgement;
  /** A transaction could not take this message, which is then as unfinished as after an abort. */
  forfeit(offset: number): void;
}

/** One transaction's hold on one partition. Until it ends, no other commit passes its first message. */
export interface Acknowledgement {
  /**
   * Joins the partition's queue of commits at once, and resolves to the writes when its turn has come. It rejects
   * if the offset is no longer this transaction's to move. The queue then waits for `end`.
   */
  takeTurn(): Promise<Operation | Operation[]>;
  /** Resolves when the partition may go on, to what is known by then. It never rejects. */
  end(verdict: TransactionOutcome): Promise<TransactionOutcome>;
}
