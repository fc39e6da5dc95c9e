import { inParallel, sleep } from '@metaq/common/async';
import { MetaqError, messageOf } from '@metaq/common/protocol';
import {
  abortOperations,
  codecs,
  isRefused,
  paths,
  readTransaction,
  type TransactionNode,
  transactionTokens,
  type Versioned,
} from '@metaq/common/zookeeper';
import type { RestoreAffectedTransactions, TransactionServices } from './restore-affected-transactions.ts';
import type { StagedMessageReleaser } from './staged-message-releaser.ts';

const SWEEP_MS = 400;
/** While the sweeper knows of no transaction, it queries ZooKeeper only once in this many intervals. */
const QUIET_TURNS = 5;
const PARALLEL_READS = 64;

interface SeenTransaction {
  /** When the transaction was first seen. Times are on this broker's monotonic clock, so clocks need not agree. */
  firstMs: number;
  committedMs?: number;
  preparedId?: string;
  /** Whether a restore of ZooKeeper brought the transaction's node back. It is undefined until that has been checked. */
  hasReturned?: boolean;
}

/**
 * Finishes the transactions that their producers have abandoned, according to their nodes in ZooKeeper: it releases
 * committed ones and aborts overdue ones. It owns the time at which each was first seen in this leader epoch.
 */
export class TransactionSweeper {
  readonly #loop: StagedMessageReleaser;
  readonly #restored: RestoreAffectedTransactions;
  readonly #services: TransactionServices;
  #seenByToken = new Map<string, SeenTransaction>();

  constructor(
    loop: StagedMessageReleaser,
    restored: RestoreAffectedTransactions,
    services: TransactionServices,
  ) {
    this.#loop = loop;
    this.#restored = restored;
    this.#services = services;
  }

  /** Returns the transaction's id if the last sweep found it prepared. */
  preparedIdOf(token: string): string | undefined {
    return this.#seenByToken.get(token)?.preparedId;
  }

  /** Looks for abandoned transactions at intervals, and ends them. It rejects when `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    // A broker that runs without ZooKeeper cannot learn outcomes, so its transactions stay staged.
    for (let turn = 0; !this.#services.registry.isLocal; turn++) {
      await sleep(SWEEP_MS, { signal, ref: false });
      const isQuiet = this.#seenByToken.size === 0 && this.#loop.state.transactions.size === 0;
      if (isQuiet && turn % QUIET_TURNS > 0) continue;
      if (this.#loop.isReady && this.#services.registry.connected)
        await this.#sweep().catch(this.#leaveToNextSweep);
    }
  }

  /** Checks every transaction that has a node in ZooKeeper or batches staged here, and ends the abandoned ones. */
  async #sweep(): Promise<void> {
    const listed = await transactionTokens(this.#services.registry);
    const tokens = new Set([...listed, ...this.#loop.state.transactions.keys()]);
    this.#restored.forgetAllBut(tokens);
    const before = this.#seenByToken;
    const firstMs = performance.now();
    this.#seenByToken = new Map([...tokens].map((token) => [token, before.get(token) ?? { firstMs }]));
    // Only nodes seen by two sweeps in a row are read. Nearly all transactions end sooner than that.
    const lingering = [...before].filter(([token]) => tokens.has(token));
    await inParallel(lingering, PARALLEL_READS, ([token, seen]) =>
      this.#review(token, seen).catch(this.#leaveToNextSweep),
    );
  }

  async #review(token: string, seen: SeenTransaction): Promise<void> {
    const node = await readTransaction(this.#services.registry, token);
    seen.preparedId = node?.value.state === 'prepared' ? node.value.id : undefined;
    if (node?.value.brokers.includes(this.#services.settings.brokerId))
      seen.hasReturned ??= await this.#hasReturned(token, node);
    if (!node) await this.#discardIfGone(token);
    else if (node.value.state === 'prepared' && seen.hasReturned) await this.#removeReturned(token, node);
    else if (node.value.state === 'committed') await this.#finish(token, node, seen);
    else if (node.value.state === 'open') await this.#abortIfOverdue(token, node, seen);
  }

  async #hasReturned(token: string, { value }: Versioned<TransactionNode>): Promise<boolean> {
    if (!(await this.#restored.hasReturned(token))) return false;
    this.#services.logger.warn({ transaction: value.id, token }, this.#restored.describeReturned(value.id));
    return true;
  }

  /** Removes a restored prepared node, unless it lists other brokers, which may still hold batches of the transaction. */
  async #removeReturned(token: string, node: Versioned<TransactionNode>): Promise<void> {
    if (node.value.brokers.length > 1) return;
    // Ending the transaction first proves that this replica still leads, and so knows that nothing is staged.
    await this.#loop.end({ token, isCommitted: false, withdrawn: [] });
    await this.#services.registry.transact(abortOperations(token, node));
  }

  /** Discards batches whose transaction has no node. A read may be stale, so a refused ZooKeeper write is the proof. */
  async #discardIfGone(token: string): Promise<void> {
    if (!this.#loop.state.transactions.has(token) || this.#restored.mayBePutBack) return;
    try {
      await this.#services.registry.transact([
        // If ZooKeeper has been wiped, the missing node proves nothing, so this broker's own node must exist.
        { type: 'check', path: paths.replicaSet(this.#services.settings.brokerId) },
        { type: 'check', path: paths.transaction(token) },
      ]);
    } catch (error) {
      if (!isRefused(error, 'no-node') || error.index === 0) throw error;
      await this.#restored.checkDiscard(token);
      await this.#loop.end({ token, isCommitted: false, withdrawn: [] });
    }
  }

  async #finish(
    token: string,
    { value, version }: Versioned<TransactionNode>,
    seen: SeenTransaction,
  ): Promise<void> {
    const { brokerId } = this.#services.settings;
    const path = paths.transaction(token);
    seen.committedMs ??= performance.now();
    const isKept = performance.now() - seen.committedMs <= value.keepMs;
    // This broker stays in the restored node for now, so that a committing producer is told that nothing was delivered.
    if (seen.hasReturned && isKept) return;
    if (value.brokers.includes(brokerId)) {
      const ending = { token, isCommitted: true, withdrawn: value.withdrawn };
      // A large or unreadable transaction would hold up the others, so a later sweep continues after the release.
      if (this.#loop.state.transactions.has(token))
        return void this.#loop.end(ending).catch(this.#leaveToNextSweep);
      await this.#loop.end(ending);
      const brokers = value.brokers.filter((id) => id !== brokerId);
      await this.#services.registry.write(path, codecs.transaction.encode({ ...value, brokers }), version);
    } else if (value.brokers.length === 0 && !isKept) {
      await this.#services.registry.remove(path, version);
    }
  }

  async #abortIfOverdue(
    token: string,
    node: Versioned<TransactionNode>,
    { firstMs }: SeenTransaction,
  ): Promise<void> {
    const timeoutMs = Math.min(node.value.timeoutMs, 1000 * this.#services.settings.maxTxTimeoutInSeconds);
    if (performance.now() - firstMs < timeoutMs) return;
    await this.#services.registry.transact(abortOperations(token, node));
    this.#services.logger.warn(
      { transaction: node.value.id, timeoutMs },
      'Aborted a transaction at its timeout',
    );
    await this.#discardIfGone(token);
  }

  /** Logs a failure and goes on, because the next sweep reads the transaction's node again. */
  readonly #leaveToNextSweep = (error: unknown): void => {
    if (!(error instanceof MetaqError)) throw error;
    this.#services.logger.debug({}, `A transaction is left to the next sweep. ${messageOf(error)}`);
  };
}
