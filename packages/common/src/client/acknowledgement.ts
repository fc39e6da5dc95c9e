/** These interfaces let a producer's transaction commit a consumer's offset, while neither client imports the other. */
import type { Operation } from '../zookeeper/index.ts';

/** A consumed message has its partition's {@link TransactionalOffsets} under this key. */
export const TRANSACTIONAL_OFFSETS: unique symbol = Symbol.for('metaq.offsetKeeper');

export type TransactionOutcome = 'committed' | 'aborted' | 'unknown';

/** Tells a consumer whether a handler call that failed may have sent messages in a transaction. */
export interface TransactionActivity {
  readonly messages: number;
  /** The first message was sent at this time of the monotonic clock. It is infinite before the first send. */
  readonly firstSentMs: number;
}

export interface TransactionalOffsets {
  readonly clusterId: string | undefined;
  /** Throws if the transaction cannot commit the offset. A transaction has one acknowledgement for each partition. */
  acknowledge(offset: number, holder: TransactionActivity): Acknowledgement;
  /**
   * Reports that a transaction could not acknowledge this message, which then counts as unfinished, as after an abort.
   */
  forfeit(offset: number): void;
}

/** Reserves a partition's offset for one transaction. Until it ends, no other commit passes its first message. */
export interface Acknowledgement {
  /**
   * Joins the partition's queue of commits at once, and resolves to the writes when its turn has come. It rejects
   * if the offset is no longer this transaction's to move. The queue then waits for `end`.
   */
  takeTurn(): Promise<Operation[]>;
  /** Resolves when the partition may go on, to the outcome that is known by then. It never rejects. */
  end(verdict: TransactionOutcome): Promise<TransactionOutcome>;
}
