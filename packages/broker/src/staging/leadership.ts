import { setTimeout as sleep } from 'node:timers/promises';
import { type Logger, MetaqError, messageOf, type PartitionRef } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import { isSystemError } from '../log/disk/disk.ts';
import type { FreeSpace } from '../log/free-space.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { OpenStore } from '../log/open-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { BatchLocation, LeaderEpoch } from '../replication/leader-epoch.ts';
import { isStagingLog, stagingLog } from './logs.ts';

export type BatchBytes = [header: Buffer, body: Buffer];

const RETRY_MS = 50;
const WARNING_INTERVAL_MS = 10_000;

/**
 * The logs during one leader epoch, for work that has no client to retry it. Each step outlasts a full disk or a
 * missing replica, and fails only when the leader epoch ends.
 */
export class Leadership {
  readonly leaderEpoch: LeaderEpoch;
  readonly logger: Logger;
  readonly #store: OpenStore;
  readonly #reported = new Set<string>();
  #warnedMs = Number.NEGATIVE_INFINITY;

  constructor(leaderEpoch: LeaderEpoch, store: OpenStore, logger: Logger) {
    this.leaderEpoch = leaderEpoch;
    this.logger = logger;
    this.#store = store;
  }

  get nowMs(): number {
    return this.tier(0).clock.nowMs();
  }

  get freeSpace(): FreeSpace {
    return this.#store.freeSpace;
  }

  /** Whether producers are refused for lack of space, so that what has been released must be deleted soon. */
  get isShortOfSpace(): boolean {
    return this.leaderEpoch.isShortOfSpace;
  }

  tier(tier: number): PartitionLog {
    return stagingLog(this.#store, tier);
  }

  get partitions(): PartitionLog[] {
    return this.#store.logs.filter((log) => !isStagingLog(log));
  }

  /** Nothing, if its topic has been deleted. */
  partition([storedId, index]: PartitionRef): PartitionLog | undefined {
    return this.#store.log(storedId, index);
  }

  /** `step` must have done nothing when it fails. */
  async insist<T>(step: () => T | Promise<T>): Promise<T> {
    for (let hasFailed = false; ; hasFailed = true) {
      this.leaderEpoch.signal.throwIfAborted();
      try {
        return await step();
      } catch (error) {
        this.#checkPassing(error);
        if (hasFailed) this.#warn(error, 'Commits and delayed messages have to wait');
      }
      await this.pause();
    }
  }

  pause(): Promise<void> {
    return sleep(RETRY_MS, undefined, { signal: this.leaderEpoch.signal, ref: false });
  }

  /** For a read that has failed, and that other work does not wait for. Throws if trying later is of no use. */
  putOff(error: unknown): void {
    this.#checkPassing(error);
    this.#warn(error, 'Some staged messages cannot be read, and are tried again while the others go on');
  }

  /** It throws if it has written nothing. `isAccepted` is false for messages that a producer is sending just now. */
  appendNow(log: PartitionLog, [header, body]: BatchBytes, isAccepted = true): BatchLocation {
    const { pool } = log;
    const buffer = pool.take(header.length + body.length);
    const length = header.copy(buffer) + body.copy(buffer, header.length);
    const baseOffset = this.leaderEpoch.append(log, new Batch(buffer.subarray(0, length)), isAccepted);
    pool.give(buffer);
    return { log, baseOffset };
  }

  append(log: PartitionLog, batch: BatchBytes): Promise<BatchLocation> {
    return this.insist(() => this.appendNow(log, batch));
  }

  committed(places: readonly BatchLocation[]): Promise<void> {
    return this.insist(
      () =>
        new Promise((resolve, reject) =>
          this.leaderEpoch.afterCommit(places, (problem) => (problem ? reject(problem) : resolve())),
        ),
    );
  }

  /**
   * Tells consumers that damage has taken staged messages, by a gap in each partition that they may have been
   * for. It is committed before anything forgets them. `place` names the damage, so that a leader epoch tells of it once.
   */
  async reportLoss(
    place: string,
    messages: number,
    targets: readonly PartitionRef[] | undefined,
  ): Promise<void> {
    if (this.#reported.has(place)) return;
    const logs = targets?.flatMap((target) => this.partition(target) ?? []) ?? this.partitions;
    const gap = markerBatch('gap', { span: targets?.length === 1 ? messages : 1, reason: 'damage' });
    this.logger.error(
      { place, partitions: logs.length },
      'Damage has taken staged messages. Consumers are told of a gap',
    );
    const places: BatchLocation[] = [];
    for (const log of logs)
      places.push({ log, baseOffset: await this.insist(() => this.leaderEpoch.append(log, gap, true)) });
    await this.committed(places);
    this.#reported.add(place);
  }

  /**
   * Shows `visit` the batches from `from` on, each valid only during the call, and resolves to the offset
   * after them. It passes over what no replica has, and rejects if the disk fails or a repair is due.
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

  /** Reads on to where the log ends now, and waits for what cannot be read yet. */
  async scan(log: PartitionLog, start: number, visit: (batch: Batch) => void): Promise<void> {
    const to = log.endOffset;
    for (let from = start; from < to; )
      from = await this.insist(() => this.read(log, { from, to, maxBytes: 2 ** 20 }, visit));
  }

  #checkPassing(error: unknown): void {
    this.leaderEpoch.signal.throwIfAborted();
    if (!(error instanceof MetaqError) && !isSystemError(error)) throw error;
  }

  #warn(error: unknown, consequence: string): void {
    if (performance.now() - this.#warnedMs < WARNING_INTERVAL_MS) return;
    this.#warnedMs = performance.now();
    this.logger.warn({}, `${consequence}. ${messageOf(error)}`);
  }
}
