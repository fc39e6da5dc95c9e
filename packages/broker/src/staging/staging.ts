import {
  MetaqError,
  type PartitionRef,
  type ReplicaStats,
  type ReplyOf,
  type WaitingMessages,
} from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { checkTransactionTimeout } from '@metaq/common/zookeeper';
import type { Clock } from '../clock.ts';
import type { BatchLocation, LeaderEpoch } from '../replication/leader-epoch.ts';
import type { Replication } from '../replication/replication.ts';
import type { HostedTopic } from '../topics/hosted-topic.ts';
import { sequencingOf, stagingLog } from './logs.ts';
import { KeyMigrationBlockers } from './migration-blockers.ts';
import { RestoreAffectedTransactions, type TransactionServices } from './restore-affected-transactions.ts';
import { RetryingLogAccess } from './retrying-log-access.ts';
import { StagedMessageReleaser } from './staged-message-releaser.ts';
import type { TransactionEnd } from './staged-transactions.ts';
import { TransactionSweeper } from './transaction-sweeper.ts';
import { countWaiting } from './waiting-messages.ts';

export interface StagingOptions extends TransactionServices {
  clock: Clock;
  replication: Replication;
  onBug(error: unknown): void;
}

const STILL_READING = 'The broker is still reading its staged transactions and delayed messages.';

/**
 * The broker's entry point for transactions and delayed messages, which wait in internal logs until they are released to
 * their partitions. It owns the objects that work on those logs, and rebuilds them in each leader epoch.
 *
 * A `target` names its topic by the id in the data folder, which does not change when ZooKeeper gives the topic another.
 */
export class Staging {
  readonly #options: StagingOptions;
  #current:
    | { loop: StagedMessageReleaser; blockers: KeyMigrationBlockers; restored: RestoreAffectedTransactions }
    | undefined;

  constructor(options: StagingOptions) {
    this.#options = options;
    options.replication.on('leading', (leaderEpoch) => this.#begin(leaderEpoch));
  }

  get backlog(): ReplicaStats['staging'] {
    if (!this.#current?.loop.isReady) return null;
    const { transactions, delayedMessages, nextDueMs } = this.#current.loop.state;
    const overdueMs = Math.max(0, this.#options.clock.nowMs() - nextDueMs);
    return { transactions: transactions.size, delayedMessages, overdueMs };
  }

  /** If the batch is a retry, returns where its earlier attempt was staged. */
  originalOf(batch: Batch, target: PartitionRef): BatchLocation | undefined {
    const log = stagingLog(this.#options.store.current, 0);
    const sequencing = sequencingOf(batch, target);
    const baseOffset = sequencing && log.producers.originalOf(sequencing);
    return baseOffset === undefined ? undefined : { log, baseOffset };
  }

  /** Stages a validated batch. If it throws, nothing was written. */
  add(batch: Batch, target: PartitionRef): BatchLocation {
    const { transaction } = batch.extensions;
    if (!transaction) return this.#loop.addDelayed(batch, target);
    const [, , , timeoutMs = 0] = transaction;
    this.#current?.blockers.checkEntry(target, transaction);
    const { brokerId, maxTxTimeoutInSeconds } = this.#options.settings;
    checkTransactionTimeout(timeoutMs, brokerId, maxTxTimeoutInSeconds);
    return this.#loop.addPart(batch, target, transaction);
  }

  /** Calls `done` once the backlog of unmerged delayed messages is small enough to answer producers. */
  afterRoom(done: () => void): void {
    if (this.#current) this.#current.loop.afterRoom(done);
    else done();
  }

  /** Releases or discards a transaction's batches, after ZooKeeper has recorded its commit or abort. */
  end(ending: TransactionEnd): Promise<ReplyOf<'endTransaction'>> {
    const loop = this.#loop;
    const restored = this.#current?.restored;
    if (!restored || restored.isStaged(ending.token) || !ending.isCommitted) return loop.end(ending);
    return restored.checkRepeatedCommit(ending.token).then(() => loop.end(ending));
  }

  /** Returns the stored ids of the topics for which a transaction has staged batches. */
  topicsOf(token: string): Set<number> {
    return new Set(this.#loop.state.partsOf(token).map(({ target: [topicId] }) => topicId));
  }

  countWaiting(storedId: number): Promise<WaitingMessages> {
    return countWaiting(this.#options.store.current, this.#loop.state, storedId);
  }

  sealBlocker({ stored }: HostedTopic, index: number): string | undefined {
    return this.#current?.loop.isReady
      ? this.#current.blockers.sealBlocker([stored.storedId, index])
      : STILL_READING;
  }

  drainBlocker({ stored }: HostedTopic): string | undefined {
    return this.#current?.loop.isReady ? this.#current.blockers.drainBlocker(stored.storedId) : STILL_READING;
  }

  get #loop(): StagedMessageReleaser {
    this.#options.replication.checkLeading();
    if (this.#current?.loop.isReady) return this.#current.loop;
    throw new MetaqError('NOT_LEADER', STILL_READING);
  }

  #begin(leaderEpoch: LeaderEpoch): void {
    const { store, logger, onBug } = this.#options;
    const loop = new StagedMessageReleaser(new RetryingLogAccess(leaderEpoch, store.current, logger));
    const restored = new RestoreAffectedTransactions(loop, leaderEpoch, this.#options);
    const sweeper = new TransactionSweeper(loop, restored, this.#options);
    const blockers = new KeyMigrationBlockers(loop.state, (token) => sweeper.preparedIdOf(token));
    this.#current = { loop, restored, blockers };
    leaderEpoch.signal.addEventListener('abort', () => {
      this.#current = undefined;
    });
    // The loops start in a later microtask, because the replication core is in the middle of handling an event.
    Promise.resolve()
      .then(() => Promise.all([loop.run(), sweeper.run(leaderEpoch.signal)]))
      .catch((error) => leaderEpoch.signal.aborted || onBug(error));
  }
}
