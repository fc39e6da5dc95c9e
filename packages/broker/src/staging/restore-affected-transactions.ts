import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import { paths, type Registry, readTransaction } from '@metaq/common/zookeeper';
import type { LogStore } from '../log/log-store.ts';
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { StagedMessageReleaser } from './staged-message-releaser.ts';

/** Tells staging whether ZooKeeper has been restored from a backup. */
export interface RegistryHistory {
  /** Whether this process found at its start that ZooKeeper had been restored. */
  wasRestored: boolean;
  /** Rejects if ZooKeeper has been restored since this process started. */
  check(): Promise<void>;
}

/** What the broker provides to the code that checks transactions against ZooKeeper. */
export interface TransactionServices {
  settings: { readonly brokerId: number; readonly maxTxTimeoutInSeconds: number };
  store: LogStore;
  registry: Registry;
  history: RegistryHistory;
  logger: Logger;
}

/**
 * Detects transactions whose nodes were removed or brought back by a restore of ZooKeeper. It owns the set of
 * transactions that were already staged when the leader epoch began.
 *
 * A broker keeps no record of an ended transaction, so a commit that finds nothing staged normally counts as a retry of
 * one that was delivered. That is not true if the transaction's node comes from a backup.
 */
export class RestoreAffectedTransactions {
  readonly #loop: StagedMessageReleaser;
  readonly #leaderEpoch: LeaderEpoch;
  readonly #options: TransactionServices;
  #inherited: Set<string> | undefined;

  constructor(loop: StagedMessageReleaser, leaderEpoch: LeaderEpoch, options: TransactionServices) {
    this.#loop = loop;
    this.#leaderEpoch = leaderEpoch;
    this.#options = options;
  }

  /** Whether a missing node may yet reappear: a replica that the leader is waiting for recreates those that it remembers. */
  get mayBePutBack(): boolean {
    return this.#leaderEpoch.isShortOfReplicas;
  }

  /** Forgets the transactions that have neither a node nor batches, so that a node which reappears counts as restored. */
  forgetAllBut(tokens: ReadonlySet<string>): void {
    for (const token of this.#inherited ?? []) if (!tokens.has(token)) this.#inherited?.delete(token);
  }

  /** Whether the transaction has batches here, or had when the epoch began. Call this before ending any transaction. */
  isStaged(token: string): boolean {
    return this.#wasInherited(token) || this.#loop.state.transactions.has(token);
  }

  /** Whether a node that lists this broker was restored from a backup after the transaction had ended here. */
  async hasReturned(token: string): Promise<boolean> {
    if (this.isStaged(token)) return false;
    const [node, cluster] = await Promise.all([
      this.#options.registry.read(paths.transaction(token)),
      this.#options.registry.read(paths.cluster),
    ]);
    // The cluster's node is rewritten only after a restore, so an older transaction node comes from the backup.
    return node !== undefined && cluster !== undefined && node.createdZxid < cluster.modifiedZxid;
  }

  /** Checks a commit that finds nothing staged, and rejects unless it is a retry of a commit that was delivered. */
  async checkRepeatedCommit(token: string): Promise<void> {
    await this.#options.history.check();
    const node = await readTransaction(this.#options.registry, token);
    if (!node?.value.brokers.includes(this.#options.settings.brokerId) || !(await this.hasReturned(token)))
      return;
    throw new MetaqError('TRANSACTION_ENDED', this.describeReturned(node.value.id), { outcome: 'unknown' });
  }

  describeReturned(id: string): string {
    return (
      `The transaction ${quote(id)} had already ended on broker ${this.#options.settings.brokerId} when ZooKeeper was restored from an ` +
      'older copy. That broker has none of its messages left to deliver.'
    );
  }

  /** Checks staged batches that have no node. Rejects if they must not be discarded yet, and logs a possible loss. */
  async checkDiscard(token: string): Promise<void> {
    await this.#options.history.check();
    if (!this.#wasInherited(token)) return;
    this.#inherited?.delete(token);
    if (!this.#options.history.wasRestored) return;
    const batches = this.#loop.state.partsOf(token);
    this.#options.logger.error(
      {
        token,
        messages: batches.reduce((sum, { messages }) => sum + messages, 0),
        partitions: [
          ...new Set(batches.flatMap(({ target }) => this.#options.store.current.log(...target)?.key ?? [])),
        ],
      },
      'The restored ZooKeeper has no record of an unfinished transaction, so its messages are discarded',
    );
  }

  #wasInherited(token: string): boolean {
    this.#inherited ??= new Set(this.#loop.state.transactions.keys());
    return this.#inherited.has(token);
  }
}
