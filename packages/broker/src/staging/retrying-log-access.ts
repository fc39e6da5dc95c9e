import { sleep } from '@metaq/common/async';
import { type Logger, MetaqError, messageOf, type PartitionRef } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import { isSystemError } from '../log/disk/disk.ts';
import type { DiskSpaceGuard } from '../log/disk-space-guard.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { BatchLocation, LeaderEpoch } from '../replication/leader-epoch.ts';
import { stagingLog } from './logs.ts';

export type BatchBytes = [header: Buffer, body: Buffer];

const RETRY_MS = 50;
const WARNING_INTERVAL_MS = 10_000;

/**
 * Reads and writes the broker's logs during one leader epoch, for background work that no client will retry. Its
 * operations wait out a full disk or a missing replica, and fail only when the epoch ends.
 */
export class RetryingLogAccess {
  readonly leaderEpoch: LeaderEpoch;
  readonly logger: Logger;
  readonly #store: OpenLogStore;
  readonly #reported = new Set<string>();
  #warnedMs = Number.NEGATIVE_INFINITY;

  constructor(leaderEpoch: LeaderEpoch, store: OpenLogStore, logger: Logger) {
    this.leaderEpoch = leaderEpoch;
    this.logger = logger;
    this.#store = store;
  }

  get nowMs(): number {
    return this.tier(0).clock.nowMs();
  }

  get freeSpace(): DiskSpaceGuard {
    return this.#store.freeSpace;
  }

  /** Whether producers are being refused for lack of disk space, so that released data should be deleted soon. */
  get isShortOfSpace(): boolean {
    return this.leaderEpoch.isShortOfSpace;
  }

  tier(tier: number): PartitionLog {
    return stagingLog(this.#store, tier);
  }

  get partitions(): PartitionLog[] {
    return this.#store.logs.filter(({ spec }) => !spec.isStaging);
  }

  /** Returns the partition's log, or undefined if its topic has been deleted. */
  partition([storedId, index]: PartitionRef): PartitionLog | undefined {
    return this.#store.log(storedId, index);
  }

  /** Repeats `step` until it succeeds or the epoch ends. A `step` that fails must have had no effect. */
  async retry<T>(step: () => T | Promise<T>): Promise<T> {
    for (let hasFailed = false; ; hasFailed = true) {
      this.leaderEpoch.signal.throwIfAborted();
      try {
        return await step();
      } catch (error) {
        this.#throwUnlessTransient(error);
        if (hasFailed) this.#warn(error, 'Commits and delayed messages have to wait');
      }
      await this.pause();
    }
  }

  pause(): Promise<void> {
    return sleep(RETRY_MS, { signal: this.leaderEpoch.signal, ref: false });
  }

  /** Logs a failed read that the caller will try again later. Rethrows the error if it is a bug or the epoch has ended. */
  reportFailedRead(error: unknown): void {
    this.#throwUnlessTransient(error);
    this.#warn(error, 'Some staged messages cannot be read, and are tried again while the others go on');
  }

  /**
   * Appends without retrying; if it throws, nothing was written. `isAccepted` is false for a batch that a producer has
   * just sent, which may still be refused for lack of space.
   */
  appendNow(log: PartitionLog, [header, body]: BatchBytes, isAccepted = true): BatchLocation {
    const { pool } = log;
    const buffer = pool.take(header.length + body.length);
    const length = header.copy(buffer) + body.copy(buffer, header.length);
    const baseOffset = this.leaderEpoch.append(log, new Batch(buffer.subarray(0, length)), isAccepted);
    pool.give(buffer);
    return { log, baseOffset };
  }

  append(log: PartitionLog, batch: BatchBytes): Promise<BatchLocation> {
    return this.retry(() => this.appendNow(log, batch));
  }

  committed(locations: readonly BatchLocation[]): Promise<void> {
    return this.retry(
      () =>
        new Promise((resolve, reject) =>
          this.leaderEpoch.afterCommit(locations, (problem) => (problem ? reject(problem) : resolve())),
        ),
    );
  }

  /**
   * Tells consumers that damage destroyed staged messages, by committing a gap in each partition that they may have been
   * for. `where` identifies the damage, so that it is reported once in each leader epoch.
   */
  async reportLoss(
    where: string,
    messages: number,
    targets: readonly PartitionRef[] | undefined,
  ): Promise<void> {
    if (this.#reported.has(where)) return;
    const logs = targets?.flatMap((target) => this.partition(target) ?? []) ?? this.partitions;
    const gap = markerBatch('gap', { span: targets?.length === 1 ? messages : 1, reason: 'damage' });
    this.logger.error(
      { place: where, partitions: logs.length },
      'Damage has taken staged messages. Consumers are told of a gap',
    );
    const locations: BatchLocation[] = [];
    for (const log of logs)
      locations.push({ log, baseOffset: await this.retry(() => this.leaderEpoch.append(log, gap, true)) });
    await this.committed(locations);
    this.#reported.add(where);
  }

  /**
   * Calls `visit` for the batches from `from` on, and resolves to the next offset. A batch is valid only during its call.
   * Data that every replica has lost is skipped. It rejects if the disk fails or the data awaits repair.
   */
  async read(
    log: PartitionLog,
    { from, to, maxBytes }: { from: number; to: number; maxBytes: number },
    visit: (batch: Batch) => void,
  ): Promise<number> {
    const { batches, buffer, nextOffset, hole } = await log.read(from, to, maxBytes);
    if (hole?.isLost === false) throw new MetaqError('REPAIRING', `${log.key} is being repaired.`);
    this.leaderEpoch.signal.throwIfAborted();
    for (const batch of batches) visit(batch);
    log.pool.give(buffer);
    return nextOffset;
  }

  /** Visits every batch from `start` to the log's current end, and retries reads that fail. */
  async scan(log: PartitionLog, start: number, visit: (batch: Batch) => void): Promise<void> {
    const to = log.endOffset;
    for (let from = start; from < to; )
      from = await this.retry(() => this.read(log, { from, to, maxBytes: 2 ** 20 }, visit));
  }

  #throwUnlessTransient(error: unknown): void {
    this.leaderEpoch.signal.throwIfAborted();
    if (!(error instanceof MetaqError) && !isSystemError(error)) throw error;
  }

  #warn(error: unknown, consequence: string): void {
    if (performance.now() - this.#warnedMs < WARNING_INTERVAL_MS) return;
    this.#warnedMs = performance.now();
    this.logger.warn({}, `${consequence}. ${messageOf(error)}`);
  }
}
