import { MetaqError, type PartitionRef, quote } from '@metaq/common/protocol';
import type { Contents, Part } from './contents.ts';

/** How staged messages put off seals and drains, during one leader epoch. Each reason is a sentence for the operator. */
export class Obstacles {
  readonly #contents: Contents;
  readonly #preparedIdOf: (token: string) => string | undefined;
  /** By partition: since when its seal has been waiting for open transactions. */
  readonly #holds = new Map<string, number>();

  constructor(contents: Contents, preparedIdOf: (token: string) => string | undefined) {
    this.#contents = contents;
    this.#preparedIdOf = preparedIdOf;
  }

  /** A transaction's keyed messages must come before the seal. Delayed ones have left the order, and need not. */
  sealBlocker([topicId, index]: PartitionRef): string | undefined {
    const name = `${topicId} ${index}`;
    const { reason, mayLast } = this.#transactionsIn(
      ({ target }) => target[0] === topicId && target[1] === index,
    );
    if (reason === undefined || mayLast) this.#holds.delete(name);
    else if (!this.#holds.has(name)) this.#holds.set(name, performance.now());
    return reason;
  }

  drainBlocker(topicId: number): string | undefined {
    const { reason } = this.#transactionsIn(({ target }) => target[0] === topicId);
    const lastDueMs = this.#contents.lastDueOf(topicId);
    if (reason !== undefined || lastDueMs === undefined) return reason;
    return `Delayed messages wait on the broker, the last until ${new Date(lastDueMs).toISOString()}.`;
  }

  /**
   * Holds back a transaction that began after the seal began to wait. So each only ever waits for older ones,
   * and two that need each other's partitions cannot wait for each other. An age leaves out the batch's time
   * on its way, so one that the seal already waits for is known by its parts.
   */
  checkEntry([topicId, index]: PartitionRef, ageMs: number, token: string): void {
    const sinceMs = this.#holds.size > 0 ? this.#holds.get(`${topicId} ${index}`) : undefined;
    if (sinceMs === undefined || performance.now() - ageMs < sinceMs) return;
    for (const { target } of this.#contents.transactions.get(token)?.values() ?? [])
      if (target[0] === topicId && target[1] === index) return;
    throw new MetaqError(
      'KEYS_MOVED',
      'A partition is giving up keys, and waits for older transactions to end first.',
    );
  }

  #transactionsIn(isIn: (part: Part) => boolean): { reason?: string; mayLast?: boolean } {
    const { parts, unfinished } = this.#contents;
    const staged = [...parts, ...(unfinished?.release.parts ?? [])].filter(isIn);
    const id = staged.map(({ transaction }) => this.#preparedIdOf(transaction)).find(Boolean);
    if (id === undefined) return staged.length > 0 ? { reason: 'Transactions have yet to end.' } : {};
    return { reason: `The transaction ${quote(id)} is prepared. See "metaq transactions".`, mayLast: true };
  }
}
