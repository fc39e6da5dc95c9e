import { MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import type { TransactionLabel } from '@metaq/common/records';
import type { StagingState, TransactionPart } from './staging-state.ts';

/**
 * Says why staged messages prevent a partition's seal or a broker's drain, in sentences for the operator. It owns the
 * time at which each seal began to wait, and refuses newer transactions so that the wait ends.
 */
export class KeyMigrationBlockers {
  readonly #state: StagingState;
  readonly #preparedIdOf: (token: string) => string | undefined;
  /** By partition, the time at which its seal began to wait for open transactions. */
  readonly #sealWaitsSinceMs = new Map<string, number>();

  constructor(state: StagingState, preparedIdOf: (token: string) => string | undefined) {
    this.#state = state;
    this.#preparedIdOf = preparedIdOf;
  }

  /** A seal waits for transactions, whose keyed messages must precede it. It does not wait for delayed messages. */
  sealBlocker([topicId, index]: PartitionRef): string | undefined {
    const name = `${topicId} ${index}`;
    const { reason, isPrepared } = this.#transactionsIn(
      ({ target }) => target[0] === topicId && target[1] === index,
    );
    if (reason === undefined || isPrepared) this.#sealWaitsSinceMs.delete(name);
    else if (!this.#sealWaitsSinceMs.has(name)) this.#sealWaitsSinceMs.set(name, performance.now());
    return reason;
  }

  drainBlocker(topicId: number): string | undefined {
    const { reason } = this.#transactionsIn(({ target }) => target[0] === topicId);
    const lastDueMs = this.#state.lastDueOf(topicId);
    if (reason !== undefined || lastDueMs === undefined) return reason;
    return `Delayed messages wait on the broker, the last until ${new Date(lastDueMs).toISOString()}.`;
  }

  /**
   * Refuses a transaction that began after the seal began to wait. Transactions then wait only for older ones, so they
   * cannot deadlock. The age omits the batch's time in transit, so a transaction that already has a batch for this
   * partition is always admitted.
   */
  checkEntry([topicId, index]: PartitionRef, [token, , ageMs, , isSequenced]: TransactionLabel): void {
    const sinceMs =
      this.#sealWaitsSinceMs.size > 0 ? this.#sealWaitsSinceMs.get(`${topicId} ${index}`) : undefined;
    if (sinceMs === undefined || performance.now() - ageMs < sinceMs) return;
    for (const { target } of this.#state.partsOf(token))
      if (target[0] === topicId && target[1] === index) return;
    throw new MetaqError(
      // A producer of version 0.1.0 retries only the codes that it knows.
      isSequenced ? 'SEAL_PENDING' : 'KEYS_MOVED',
      'A partition is giving up keys, and waits for older transactions to end first.',
    );
  }

  #transactionsIn(isIn: (part: TransactionPart) => boolean): { reason?: string; isPrepared?: boolean } {
    const { parts, unfinished } = this.#state;
    const staged = [...parts, ...(unfinished?.release.parts ?? [])].filter(isIn);
    const id = staged.map(({ transaction }) => this.#preparedIdOf(transaction)).find(Boolean);
    if (id === undefined) return staged.length > 0 ? { reason: 'Transactions have yet to end.' } : {};
    return {
      reason: `The transaction ${quote(id)} is prepared. See "metaq transactions".`,
      isPrepared: true,
    };
  }
}
