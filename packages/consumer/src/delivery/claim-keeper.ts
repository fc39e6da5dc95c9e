import type { Acknowledgement, OffsetKeeper } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Claim } from '../ownership.ts';
import { describePlace } from '../topic-partition.ts';

/** What `tx.ack` finds behind a message: its partition's claim, or the reason why that takes no transactions. */
export class ClaimKeeper implements OffsetKeeper {
  readonly clusterId: string | undefined;
  /** It completes "tx.ack cannot be used with". */
  obstacle: string | undefined;
  /** Where the partition's reader stands. It has handed out nothing from there on, unless before it went back. */
  cursor: { readonly offset: number } | undefined;
  readonly #claim: Claim;

  constructor(claim: Claim, clusterId: string | undefined, obstacle: string | undefined) {
    this.#claim = claim;
    this.clusterId = clusterId;
    this.obstacle = obstacle;
  }

  acknowledge(offset: number): Acknowledgement {
    const { acknowledgements } = this.#claim;
    if (!acknowledgements || this.obstacle !== undefined) {
      const obstacle = this.obstacle ?? 'a consumer that has no group';
      throw new MetaqError('INVALID_OPTION', `tx.ack cannot be used with ${obstacle}.`);
    }
    if (this.cursor && offset >= this.cursor.offset) {
      const text = `The transaction was aborted: ${describePlace(this.#claim)} has gone back, and will deliver offset ${offset} again.`;
      throw new MetaqError('TRANSACTION_ABORTED', text, { outcome: 'not-written' });
    }
    return acknowledgements.acknowledge(offset);
  }
}
