import { Mutex } from '@metaq/common/async';
import type { MetaqError, Outcome } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { CheckpointFile } from './checkpoint.ts';
import { isDiskFull, isFailedSync } from './disk/disk.ts';
import { DiskSpaceGuard } from './disk-space-guard.ts';
import { type CommitOptions, GroupCommit } from './group-commit.ts';
import { LocalLog } from './local-log.ts';
import type { Hole, PartitionLog, PartitionSpec } from './partition-log.ts';
import { closeStorage, type RecoveredStore } from './recovery/store-recovery.ts';
import { patchHole } from './repair.ts';
import type { Storage } from './storage.ts';
import { type Truncation, truncateLogs } from './truncation.ts';
import { compressArchives } from './upkeep/archive.ts';
import { applyRetention, compressesArchives, type RetentionPolicy, trimLog } from './upkeep/retention.ts';

/**
 * Holds a broker's partition logs from one recovery until the store is closed or its disk fails. Every change to the
 * logs' files goes through it. It hands its logs out as `PartitionLog`, and takes back only logs that it handed out.
 */
export class OpenLogStore {
  readonly freeSpace: DiskSpaceGuard;
  readonly #storage: Storage;
  readonly #checkpointFile: CheckpointFile;
  readonly #commit: GroupCommit;
  readonly #byTopicId = new Map<number, LocalLog[]>();
  readonly #byKey = new Map<string, LocalLog>();
  #all: LocalLog[] | undefined;
  /** Retention, truncation and repair run one at a time. */
  readonly #maintenance = new Mutex();

  constructor(recovered: RecoveredStore, options: CommitOptions, onFailure: (error: unknown) => void) {
    this.#storage = recovered.storage;
    this.#checkpointFile = recovered.checkpointFile;
    for (const log of recovered.logs) this.#include(log);
    const logs = (): readonly LocalLog[] => this.logs as LocalLog[];
    const freeSpace = new DiskSpaceGuard(this.#storage, logs);
    this.freeSpace = freeSpace;
    this.#commit = new GroupCommit({ ...options, ...recovered, logs, freeSpace, onFailure });
  }

  /** The array is replaced when a log is created or discarded, so a caller may iterate over it across an await. */
  get logs(): readonly PartitionLog[] {
    this.#all ??= [...this.#byKey.values()];
    return this.#all;
  }

  /** The latest timestamp in any log. It is `undefined` if no log has ever held a batch. */
  get latestTimeMs(): number | undefined {
    return this.logs.reduce((latest, log) => Math.max(latest, log.lastTimeMs), 0) || undefined;
  }

  /** Returns the reason why batches cannot be made durable now, if any, as an error with the given outcome. */
  problem(outcome: Outcome): MetaqError | undefined {
    return this.#commit.problem(outcome);
  }

  named(key: string): PartitionLog | undefined {
    return this.#byKey.get(key);
  }

  log(topicId: number, index: number): PartitionLog | undefined {
    return this.#byTopicId.get(topicId)?.[index];
  }

  /** Adds a partition that has never held a message. */
  create(spec: PartitionSpec): void {
    this.#include(new LocalLog(this.#storage, spec));
  }

  /** Removes a topic's logs from the store at once, and resolves when nothing will touch their folders again. */
  async discard(topicId: number): Promise<void> {
    const logs = this.#byTopicId.get(topicId) ?? [];
    this.#byTopicId.delete(topicId);
    for (const { key } of logs) this.#byKey.delete(key);
    this.#all = undefined;
    for (const log of logs) log.discard();
    this.#checkpointFile.requireFull();
    this.#storage.observer.onDiscarded?.();
    const segments = logs.flatMap((log) => [...log.expiredSegments]);
    const deleteFiles = (): Promise<void> =>
      this.#maintain(async () => {
        for (const segment of segments) await segment.dispose('delete');
      });
    // The checkpoint may need the files' space. The second pass is for what a commit or a checkpoint was still writing.
    await deleteFiles();
    const finished = this.checkpoint().then(deleteFiles);
    finished.catch(() => {});
    // It does not wait on a disk that is still full, because the next deletion may be the one that frees the disk.
    if ((await this.checkpointUnlessFull()) || this.problem('unknown')?.code !== 'DISK_FULL') await finished;
  }

  /** Appends a copy of `batch`. A leader passes its epoch to stamp the copy. A follower's batch is already stamped. */
  append(log: PartitionLog, batch: Batch, epoch?: number): void {
    this.#commit.add((log as LocalLog).append(batch, epoch));
  }

  /** Calls `done` asynchronously when every batch appended so far is durable. After a disk failure it never does. */
  afterSync(done: () => void): void {
    this.#commit.afterSync(done);
  }

  async checkpoint(): Promise<void> {
    await this.#commit.checkpoint();
    const problem = this.problem('unknown');
    if (problem?.code === 'STORAGE_FAILED') throw problem;
  }

  /** Resolves to whether a checkpoint was written. It does not wait for a full disk to have space. */
  checkpointUnlessFull(): Promise<boolean> {
    return this.#commit.checkpointUnlessFull();
  }

  /** Nothing may be appended until the truncation ends. If it fails, the store fails too, and is recovered. */
  truncate(truncations: readonly Truncation[]): Promise<void> {
    const work = (): Promise<void> =>
      truncateLogs(this.#storage, truncations as Truncation<LocalLog>[], () => this.checkpoint());
    return this.#maintain(work, () => true);
  }

  /** Resets the log's `floorOffset`. A checkpoint follows, or a recovery would take the stored floor for a lost tail. */
  clearFloor(log: PartitionLog): void {
    if (log.floorOffset === 0) return;
    (log as LocalLog).clearFloor();
    void this.#commit.checkpoint();
  }

  /** Writes another replica's batches over the start of a hole. Resolves to whether the hole has changed. */
  patch(log: PartitionLog, hole: Hole, batches: readonly Batch[]): Promise<boolean> {
    return this.#maintain(() => patchHole(log as LocalLog, hole, batches));
  }

  /** Deletes or archives the log's expired segments. A failure is logged and not thrown. */
  retain(log: PartitionLog, policy: RetentionPolicy, nowMs = this.#storage.clock.nowMs()): Promise<void> {
    return this.#maintain(async () => {
      await applyRetention(log as LocalLog, policy, nowMs);
      if (compressesArchives(policy))
        await compressArchives(this.#storage.disk, log.spec.folder, this.freeSpace);
    }).catch((err) => {
      const level = isDiskFull(err) ? 'warn' : 'error';
      this.#storage.logger[level]({ err, partition: log.key }, 'Retention failed, and will try again');
    });
  }

  /** Deletes the segments that lie wholly below `offset`. */
  trim(log: PartitionLog, offset: number): Promise<void> {
    return this.#maintain(() => trimLog(log as LocalLog, offset));
  }

  async close(): Promise<void> {
    await this.#commit.close();
    await this.#maintenance.idle();
    await this.freeSpace.close();
    await closeStorage(this.#storage);
  }

  #maintain<T>(work: () => Promise<T>, failsStore = isFailedSync): Promise<T> {
    return this.#maintenance.run(() =>
      work().catch((error) => {
        if (failsStore(error)) this.#commit.fail(error);
        throw error;
      }),
    );
  }

  #include(log: LocalLog): void {
    const logs = this.#byTopicId.get(log.spec.topicId) ?? [];
    logs[log.spec.index] = log;
    this.#byTopicId.set(log.spec.topicId, logs);
    this.#byKey.set(log.key, log);
    this.#all = undefined;
  }
}
