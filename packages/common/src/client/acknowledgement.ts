/** How a producer's transaction moves a consumer's offset. Neither client imports the other. */
import type { Operation } from '../registry/index.ts';

/** A consumed message has its partition's {@link OffsetKeeper} under this key. */
export const OFFSET_KEEPER: unique symbol = Symbol.for('metaq.offsetKeeper');

export type Verdict = 'committed' | 'aborted' | 'unknown';

export interface OffsetKeeper {
  readonly clusterId: string | undefined;
  /** Throws if a transaction cannot move this partition's offset. */
  acknowledge(offset: number): Acknowledgement;
}

/** One transaction's hold on one partition. Until it ends, no other commit passes its first message. */
export interface Acknowledgement {
  /** Takes in a further message. */
  extend(offset: number): void;
  /**
   * Joins the partition's queue of commits at once, and resolves to the write when its turn has come. It rejects
   * if the offset is no longer this transaction's to move. The queue then waits for `end`.
   */
  takeTurn(): Promise<Operation>;
  /** Resolves when the partition may go on, to what is known by then. It never rejects. */
  end(verdict: Verdict): Promise<Verdict>;
}
