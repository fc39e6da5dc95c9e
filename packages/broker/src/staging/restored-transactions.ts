import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import { paths, type Registry, readTransaction } from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import type { LogStore } from '../log/log-store.ts';
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { Stage } from './stage.ts';

/** What staging has to know about restores of ZooKeeper. */
export interface RegistryHistory {
  /** This process found a restored registry when it started. */
  wasRestored: boolean;
  /** Rejects if the registry has been restored since then. */
  check(): Promise<void>;
}

export interface RestoreParts {
  settings: SystemSettings;
  store: LogStore;
  registry: Registry;
  history: RegistryHistory;
  logger: Logger;
}

/**
 * Finds the transactions that a restore of ZooKeeper has taken away or brought back. It lasts for one leader epoch.
 *
 * A broker keeps no record of a transaction that has ended, so a commit that finds nothing staged normally counts as a
 * repeat of one that was delivered. That does not hold for a node that comes from a restored copy.
 */
export class RestoredTransactions {
  readonly #stage: Stage;
  readonly #leaderEpoch: LeaderEpoch;
  readonly #parts: RestoreParts;
  #inherited: Set<string> | undefined;

  constructor(stage: Stage, leaderEpoch: LeaderEpoch, parts: RestoreParts) {
    this.#stage = stage;
    this.#leaderEpoch = leaderEpoch;
    this.#parts = parts;
  }

  /** Whether a missing node may yet return. A replica that the leader waits for puts back those that it remembers. */
  get mayBePutBack(): boolean {
    return this.#leaderEpoch.isShortOfReplicas;
  }

  /** The other transactions have neither a node nor batches, so a node that appears for one of them has come back. */
  forgetAllBut(tokens: ReadonlySet<string>): void {
    for (const token of this.#inherited ?? []) if (!tokens.has(token)) this.#inherited?.delete(token);
  }

  /** Whether the transaction has batches here, or had when the leader epoch began. Ask before ending any transaction. */
  isStaged(token: string): boolean {
    return this.#wasInherited(token) || this.#stage.contents.transactions.has(token);
  }

  /** Whether a node that lists this broker has come back from a copy, after the transaction had ended here. */
  async hasReturned(token: string): Promise<boolean> {
    if (this.isStaged(token)) return false;
    const [node, cluster] = await Promise.all([
      this.#parts.registry.read(paths.transaction(token)),
      this.#parts.registry.read(paths.cluster),
    ]);
    // Only the repair of a restored registry writes the cluster's node.
    return node !== undefined && cluster !== undefined && node.createdZxid < cluster.modifiedZxid;
  }

  /** For a commit that finds nothing staged. Rejects unless it is a repeat of a commit that was delivered. */
  async checkRepeatedCommit(token: string): Promise<void> {
    await this.#parts.history.check();
    const node = await readTransaction(this.#parts.registry, token);
    if (!node?.value.brokers.includes(this.#parts.settings.brokerId) || !(await this.hasReturned(token)))
      return;
    throw new MetaqError('TRANSACTION_ENDED', this.describeReturned(node.value.id), { outcome: 'unknown' });
  }

  describeReturned(id: string): string {
    return (
      `The transaction ${quote(id)} had already ended on broker ${this.#parts.settings.brokerId} when ZooKeeper was restored from an ` +
      'older copy. That broker has none of its messages left to deliver.'
    );
  }

  /** For staged batches that have no node. Rejects if they must not be discarded yet, and logs a possible loss. */
  async checkDiscard(token: string): Promise<void> {
    await this.#parts.history.check();
    if (!this.#wasInherited(token)) return;
    this.#inherited?.delete(token);
    if (!this.#parts.history.wasRestored) return;
    const batches = [...(this.#stage.contents.transactions.get(token)?.values() ?? [])];
    this.#parts.logger.error(
      {
        token,
        messages: batches.reduce((sum, { messages }) => sum + messages, 0),
        partitions: [
          ...new Set(batches.flatMap(({ target }) => this.#parts.store.current.log(...target)?.key ?? [])),
        ],
      },
      'The restored ZooKeeper has no record of an unfinished transaction, so its messages are discarded',
    );
  }

  #wasInherited(token: string): boolean {
    this.#inherited ??= new Set(this.#stage.contents.transactions.keys());
    return this.#inherited.has(token);
  }
}
