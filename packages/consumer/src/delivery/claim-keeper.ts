import type { Acknowledgement, OffsetKeeper } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Claim } from '../ownership.ts';

/** What `tx.ack` finds behind a message: its partition's claim, or the reason why that takes no transactions. */
export class ClaimKeeper implements OffsetKeeper {
  readonly clusterId: string | undefined;
  /** It completes "tx.ack cannot be used with". */
  obstacle: string | undefined;
  readonly #claim: Claim;

  constructor(claim: Claim, clusterId: string | undefined, obstacle: string | undefined) {
    this.#claim = claim;
    this.clusterId = clusterId;
    this.obstacle = obstacle;
  }

  acknowledge(offset: number): Acknowledgement {
    const { acknowledgements } = this.#claim;
    if (acknowledgements && this.obstacle === undefined) return acknowledgements.acknowledge(offset);
    const obstacle = this.obstacle ?? 'a consumer that has no group';
    throw new MetaqError('INVALID_OPTION', `tx.ack cannot be used with ${obstacle}.`);
  }
}
