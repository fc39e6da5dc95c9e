import { CoalescedTask } from '@metaq/common/async';
import { hasCode, type Logger, messageOf } from '@metaq/common/protocol';
import { type Clock, CONFIRMATION_MS } from '../clock.ts';
import { nextRetentionRun } from '../config/index.ts';
import type { LogStore } from '../log/log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import { compressesArchives, endOfExpired, type RetentionPolicy } from '../log/upkeep/retention.ts';
import type { DeadLetterRetention } from './dead-letter-retention.ts';
import type { HostedTopic } from './hosted-topic.ts';
import type { HostedTopics } from './hosted-topics.ts';

const TICK_MS = 1000;

/**
 * Applies each topic's retention at the times that its `deleteWhen` setting gives, and every second while the disk is
 * full. It also deletes, within a second, the segments whose messages were all deleted on request.
 */
export class RetentionSchedule {
  readonly #topics: HostedTopics;
  readonly #store: LogStore;
  readonly #clock: Clock;
  readonly #letters: DeadLetterRetention;
  readonly #logger: Logger;
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  /** Maps each `deleteWhen` value, which most topics share, to the time of its next run. */
  readonly #dueMs = new Map<string | undefined, number>();
  readonly #retention = new CoalescedTask(() => this.#run());
  /** Lists the dead-letter topics that are due. A separate task handles them, because it waits for ZooKeeper. */
  readonly #dueLetterTopics = new Set<number>();
  readonly #deadLetterExpiry = new CoalescedTask(() => this.#expireLetters());
  #lastRunMs = 0;
  #isStopped = false;

  constructor(
    topics: HostedTopics,
    store: LogStore,
    clock: Clock,
    letters: DeadLetterRetention,
    logger: Logger,
  ) {
    this.#logger = logger;
    this.#letters = letters;
    this.#clock = clock;
    this.#topics = topics;
    this.#store = store;
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearInterval(this.#ticker);
    await Promise.all([this.#retention.idle(), this.#deadLetterExpiry.idle()]);
  }

  #tick(): void {
    for (const task of [this.#retention, this.#deadLetterExpiry])
      task.run().catch((err) => this.#logger.error({ err }, 'Retention failed, and will try again'));
  }

  async #run(): Promise<void> {
    const nowMs = this.#clock.nowMs();
    // After the clock has been set back, the runs that were planned are too far away.
    if (nowMs < this.#lastRunMs) this.#dueMs.clear();
    this.#lastRunMs = nowMs;
    const topics = this.#topics.all;
    const due = new Set<string | undefined>();
    for (const line of new Set(topics.map(({ settings }) => settings.deleteWhen))) {
      const dueMs = this.#dueMs.get(line);
      if (dueMs !== undefined && nowMs < dueMs) continue;
      if (dueMs !== undefined) due.add(line);
      this.#dueMs.set(line, nextRetentionRun(line, nowMs) ?? Number.POSITIVE_INFINITY);
    }
    if (this.#store.isOpen)
      this.#store.current.freeSpace.compressesArchives = topics.some(({ retention }) =>
        compressesArchives(retention),
      );
    await this.#trimDeleted(topics);
    // While the disk is full, retention runs for every topic, whatever its schedule says.
    const isFull = this.#store.problem?.code === 'DISK_FULL';
    for (const topic of topics.filter(({ settings }) => isFull || due.has(settings.deleteWhen))) {
      if (topic.redrivenRetention) this.#dueLetterTopics.add(topic.stored.id);
      for (let index = 0; index < topic.stored.partitions; index++) {
        if (this.#isStopped || !this.#store.isOpen) return;
        // During an earlier await, the topic may have been deleted or given a longer retention.
        const current = this.#topics.withId(topic.stored.id);
        if (current)
          await this.#store.current.retain(current.log(index), this.#guardedByClock(current.retention));
      }
    }
  }

  async #trimDeleted(topics: readonly HostedTopic[]): Promise<void> {
    if (!this.#store.isOpen) return;
    const store = this.#store.current;
    const logs = topics
      .flatMap(
        ({ stored }) => stored.deletedBefore?.flatMap((_, at) => store.log(stored.storedId, at) ?? []) ?? [],
      )
      .filter(hasDeletedSegment);
    // A recovery finds producers' sequence numbers in the checkpoint or in the segments, so a checkpoint comes first.
    if (logs.length > 0) await store.checkpointUnlessFull();
    for (const log of logs) {
      if (this.#isStopped || !this.#store.isOpen || this.#store.current !== store) return;
      if (!log.isDiscarded) await store.trim(log, log.startOffset);
    }
  }

  async #expireLetters(): Promise<void> {
    for (const topicId of [...this.#dueLetterTopics]) {
      this.#dueLetterTopics.delete(topicId);
      const partitions = this.#topics.withId(topicId)?.stored.partitions ?? 0;
      for (let index = 0; index < partitions; index++) await this.#expireLettersIn(topicId, index);
    }
  }

  async #expireLettersIn(topicId: number, index: number): Promise<void> {
    const topic = this.#topics.withId(topicId);
    if (this.#isStopped || !this.#store.isOpen || !topic?.redrivenRetention) return;
    const store = this.#store.current;
    const log = topic.log(index);
    const policy = this.#guardedByClock(topic.redrivenRetention);
    const retain = async (keepFrom: number): Promise<void> => {
      // The store may have been recovered meanwhile, or the topic altered or deleted.
      const isSame =
        this.#store.isOpen && this.#store.current === store && this.#topics.withId(topicId) === topic;
      if (isSame && !this.#isStopped) await store.retain(log, { ...policy, keepFrom });
    };
    try {
      // The first call only rolls the active segment when that is due, so that later dead letters do not share it.
      await retain(0);
      await retain(
        await this.#letters.firstNeeded(topic.stored, log, endOfExpired(log, policy, this.#clock.nowMs())),
      );
    } catch (error) {
      if (hasCode(error, 'ZOOKEEPER_UNAVAILABLE') || hasCode(error, 'CLOSED')) return;
      this.#logger.warn(
        { partition: log.key },
        `Redriven dead letters cannot expire yet. ${messageOf(error)}`,
      );
    }
  }

  /**
   * Suspends expiry by age until the clock is confirmed, since it may be days ahead. A retention under a minute cannot
   * wait.
   */
  #guardedByClock(policy: RetentionPolicy): RetentionPolicy {
    if (this.#clock.isConfirmed || policy.ageMs <= CONFIRMATION_MS) return policy;
    return { ...policy, ageMs: Number.POSITIVE_INFINITY };
  }
}

function hasDeletedSegment({ spec, segments: [first, second], endOffset }: PartitionLog): boolean {
  const firstEnd = second?.baseOffset ?? endOffset;
  return firstEnd > (first?.baseOffset ?? 0) && firstEnd <= (spec.deletedBefore ?? 0);
}
