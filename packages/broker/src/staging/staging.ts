import {
  type Logger,
  MetaqError,
  type PartitionRef,
  type ReplicaStats,
  type WaitingMessages,
} from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import { checkTransactionTimeout, type Registry } from '@metaq/common/zookeeper';
import { crc32 } from '@node-rs/crc32';
import type { Clock } from '../clock.ts';
import type { SystemSettings } from '../config/index.ts';
import type { LogStore } from '../log/log-store.ts';
import type { BatchLocation, LeaderEpoch } from '../replication/leader-epoch.ts';
import type { Replication } from '../replication/replication.ts';
import type { HostedTopic } from '../topics/hosted-topic.ts';
import { Leadership } from './leadership.ts';
import { stagingLog } from './logs.ts';
import { Obstacles } from './obstacles.ts';
import { type RegistryHistory, RestoredTransactions } from './restored-transactions.ts';
import { Stage } from './stage.ts';
import type { Ending } from './staged-transactions.ts';
import { Sweeper } from './sweeper.ts';
import { countWaiting } from './waiting-messages.ts';

export interface StagingOptions {
  settings: SystemSettings;
  clock: Clock;
  store: LogStore;
  replication: Replication;
  registry: Registry;
  history: RegistryHistory;
  logger: Logger;
  onBug(error: unknown): void;
}

const STILL_READING = 'The broker is still reading what is staged.';

/**
 * Transactions and delayed messages, as requests see them. Each leader epoch starts over from what the logs hold.
 * A target names its topic by the stored id, which stays when the registry gives the topic another.
 */
export class Staging {
  readonly #options: StagingOptions;
  #current: { stage: Stage; obstacles: Obstacles; restored: RestoredTransactions } | undefined;

  constructor(options: StagingOptions) {
    this.#options = options;
    options.replication.on('leading', (leaderEpoch) => this.#begin(leaderEpoch));
  }

  get backlog(): ReplicaStats['staging'] {
    if (!this.#current?.stage.isReady) return null;
    const { transactions, delayedMessages, nextDueMs } = this.#current.stage.contents;
    const overdueMs = Math.max(0, this.#options.clock.nowMs() - nextDueMs);
    return { transactions: transactions.size, delayedMessages, overdueMs };
  }

  /** Where the delayed batch that this one repeats was staged. */
  originalOf(batch: Batch, target: PartitionRef): BatchLocation | undefined {
    const log = stagingLog(this.#options.store.current, 0);
    const baseOffset = log.producers.originalOf({
      producerId: senderOf(batch, target),
      sequence: batch.sequence,
    });
    return baseOffset === undefined ? undefined : { log, baseOffset };
  }

  /** Stages a checked batch, whose `records` are unpacked. It throws if it has written nothing. */
  add(batch: Batch, records: Buffer, target: PartitionRef): BatchLocation {
    const { transaction } = batch.extensions;
    if (!transaction) return this.#stage.addDelayed(batch, records, target, senderOf(batch, target));
    const [token, , ageMs, timeoutMs = 0] = transaction;
    this.#current?.obstacles.checkEntry(target, ageMs, token);
    const { brokerId, maxTxTimeoutInSeconds } = this.#options.settings;
    checkTransactionTimeout(timeoutMs, brokerId, maxTxTimeoutInSeconds);
    return this.#stage.addPart(batch, target, transaction);
  }

  /** Calls back when producers may be encouraged to send more delayed messages. */
  afterRoom(done: () => void): void {
    if (this.#current) this.#current.stage.afterRoom(done);
    else done();
  }

  /** Applies a decision that ZooKeeper has taken. */
  end(ending: Ending): Promise<void> {
    const stage = this.#stage;
    const restored = this.#current?.restored;
    if (!restored || restored.isStaged(ending.token) || !ending.isCommitted) return stage.end(ending);
    return restored.checkRepeatedCommit(ending.token).then(() => stage.end(ending));
  }

  /** The stored ids of the topics that a transaction has staged batches for. */
  topicsOf(token: string): Set<number> {
    const parts = this.#stage.contents.transactions.get(token)?.values() ?? [];
    return new Set(Array.from(parts, ({ target: [topicId] }) => topicId));
  }

  countWaiting(storedId: number): Promise<WaitingMessages> {
    return countWaiting(this.#options.store.current, this.#stage.contents, storedId);
  }

  sealBlocker({ stored }: HostedTopic, index: number): string | undefined {
    return this.#current?.stage.isReady
      ? this.#current.obstacles.sealBlocker([stored.storedId, index])
      : STILL_READING;
  }

  drainBlocker({ stored }: HostedTopic): string | undefined {
    return this.#current?.stage.isReady
      ? this.#current.obstacles.drainBlocker(stored.storedId)
      : STILL_READING;
  }

  get #stage(): Stage {
    this.#options.replication.checkLeading();
    if (this.#current?.stage.isReady) return this.#current.stage;
    throw new MetaqError('NOT_LEADER', STILL_READING);
  }

  #begin(leaderEpoch: LeaderEpoch): void {
    const { settings, store, registry, logger, onBug } = this.#options;
    const stage = new Stage(new Leadership(leaderEpoch, store.current, logger));
    const restored = new RestoredTransactions(stage, leaderEpoch, this.#options);
    const sweeper = new Sweeper(stage, restored, registry, settings, logger);
    this.#current = {
      stage,
      restored,
      obstacles: new Obstacles(stage.contents, (token) => sweeper.preparedIdOf(token)),
    };
    leaderEpoch.signal.addEventListener('abort', () => {
      this.#current = undefined;
    });
    // Not from inside the replication core's step.
    Promise.resolve()
      .then(() => Promise.all([stage.run(), sweeper.run(leaderEpoch.signal)]))
      .catch((error) => leaderEpoch.signal.aborted || onBug(error));
  }
}

/** Sequences count for each producer and partition, and here all partitions share a log. Never 0, nor one producer's twice. */
function senderOf({ producerId }: Batch, [topicId, index]: PartitionRef): number {
  const scattered = (Math.floor(producerId / 2 ** 32) % 2 ** 20) * 2 ** 32 + crc32(String(producerId));
  return 1 + scattered + (topicId % 2 ** 35) * 2 ** 16 + index;
}
