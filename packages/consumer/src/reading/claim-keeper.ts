import type { Acknowledgement, TransactionActivity, TransactionalOffsets } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Reading } from '../group/ownership.ts';
import { describePlace } from '../topic-partition.ts';

/** What `tx.ack` finds behind a message: its partition's claim, or the reason why that takes no transactions. */
export class ClaimKeeper implements TransactionalOffsets {
  readonly clusterId: string | undefined;
  /** It completes "tx.ack cannot be used with". */
  obstacle: string | undefined;
  readonly #claim: Reading;
  #isReplaced = false;

  constructor(claim: Reading, clusterId: string | undefined, obstacle: string | undefined) {
    this.#claim = claim;
    this.clusterId = clusterId;
    this.obstacle = obstacle;
  }

  /** What has been handed out will come again under a new keeper, and only those copies can be acknowledged. */
  replace(): ClaimKeeper {
    this.#isReplaced = true;
    return new ClaimKeeper(this.#claim, this.clusterId, this.obstacle);
  }

  /** For a message that is kept at `offset`, whatever its own is. */
  at(offset: number): TransactionalOffsets {
    return {
      clusterId: this.clusterId,
      acknowledge: (_, holder) => this.acknowledge(offset, holder),
      forfeit: () => this.forfeit(offset),
    };
  }

  acknowledge(offset: number, holder: TransactionActivity): Acknowledgement {
    const { acknowledgements } = this.#claim;
    if (!acknowledgements || this.obstacle !== undefined) {
      const obstacle = this.obstacle ?? 'a consumer that has no group';
      throw new MetaqError('INVALID_OPTION', `tx.ack cannot be used with ${obstacle}.`);
    }
    if (this.#isReplaced) {
      const text = `The transaction was aborted: offset ${offset} of ${describePlace(this.#claim)} was given to a call that has failed or timed out, or that a seek has overtaken.`;
      throw new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
    }
    return acknowledgements.acknowledge(offset, holder);
  }

  forfeit(offset: number): void {
    if (this.obstacle === undefined && !this.#isReplaced) this.#claim.acknowledgements?.forfeit(offset);
  }
}
