import { deferred } from '@metaq/common/async';
import type { Acknowledgement, TransactionalOffsets, TransactionOutcome } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import type { Claim, ProgressNode } from './claim.ts';
import type { Commit, Hold, InFlightRange } from './progress.ts';

/**
 * Lets producers' transactions commit one claim's progress. It is what `tx.ack` finds behind a message. `PartitionProgress`
 * decides what each transaction may commit, and this class takes the node's lock and finds out how the write ended.
 */
export class TransactionalOffsetCommits {
  readonly #claim: Claim;
  readonly #clusterId: string | undefined;
  readonly #ackConflict: string | undefined;
  readonly #acknowledgements = new WeakMap<Hold, Acknowledgement>();
  #lastCommit: Promise<void> | undefined;

  /** `ackConflict` names the option that rules `tx.ack` out, if any does. */
  constructor(claim: Claim, clusterId: string | undefined, ackConflict: string | undefined) {
    this.#claim = claim;
    this.#clusterId = clusterId;
    this.#ackConflict = ackConflict;
  }

  /** Resolves when the commit that a failed call left under way has ended. It is absent if there is no such commit. */
  get commitInDoubt(): Promise<void> | undefined {
    return this.#claim.progress.isInDoubt ? this.#lastCommit : undefined;
  }

  /** Serves the messages that are delivered now. A redriven message is committed at `logOffset`, its dead letter's. */
  forMessages(logOffset?: number): TransactionalOffsets {
    const { progress, node } = this.#claim;
    const { ackGeneration } = progress;
    const conflict = this.#ackConflict ?? (node ? undefined : 'a consumer that has no group');
    return {
      clusterId: this.#clusterId,
      acknowledge: (offset, transaction) => {
        if (conflict) throw new MetaqError('INVALID_OPTION', `tx.ack cannot be used with ${conflict}.`);
        return this.#acknowledgementOf(progress.acknowledge(logOffset ?? offset, ackGeneration, transaction));
      },
      forfeit(offset) {
        if (!conflict) progress.forfeit(logOffset ?? offset, ackGeneration);
      },
    };
  }

  /** Serves the transaction that writes the dead letters of the messages in these ranges, if the claim has a node. */
  forDeadLetters(ranges: readonly InFlightRange[]): TransactionalOffsets | undefined {
    const { progress, node } = this.#claim;
    const acknowledge = (): Acknowledgement =>
      this.#newAcknowledgement(
        () => progress.deadLetterCommit(ranges),
        (outcome) => outcome === 'unknown' && progress.lose(),
      );
    return node && { clusterId: this.#clusterId, acknowledge, forfeit() {} };
  }

  /** Call it after any event that may have made the progress give up its claim. */
  releaseIfLost(): void {
    if (this.#claim.progress.isLost) this.#claim.node?.lose();
  }

  #acknowledgementOf(hold: Hold): Acknowledgement {
    const { progress } = this.#claim;
    const acknowledgement =
      this.#acknowledgements.get(hold) ??
      this.#newAcknowledgement(
        () => progress.transactionCommit(hold),
        (outcome) => progress.endTransaction(hold, outcome),
      );
    this.#acknowledgements.set(hold, acknowledgement);
    return acknowledgement;
  }

  #newAcknowledgement(decide: () => Commit, onEnd: (outcome: TransactionOutcome) => void): Acknowledgement {
    const node = this.#claim.node as ProgressNode;
    const ended = deferred();
    let offered: Commit | undefined;
    return {
      takeTurn: async () => {
        void ended.promise.then(await node.lock());
        const commit = decide();
        this.#lastCommit = ended.promise;
        const operations = await node.operationsFor(commit);
        offered = commit;
        return operations;
      },
      end: async (reported) => {
        let outcome = reported;
        // A refused write may mean that someone else has changed the node, which `resolve` finds out too.
        if (offered && reported !== 'committed') outcome = await node.resolve(offered).catch(() => 'unknown');
        if (offered && outcome === 'committed') node.onWritten(offered);
        onEnd(outcome);
        this.releaseIfLost();
        ended.resolve();
        return reported === 'unknown' ? outcome : reported;
      },
    };
  }
}
