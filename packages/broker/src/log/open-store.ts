import { join } from 'node:path';
import { inParallel } from '@metaq/common/async';
import type { BufferPool, Logger, MetaqError, Outcome } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Clock } from '../clock.ts';
import type { Checkpoint } from './checkpoint.ts';
import { type Disk, isDiskFull, isFailedSync } from './disk/disk.ts';
import { OpenFiles } from './disk/open-files.ts';
import { StateFile } from './disk/state-file.ts';
import { EndNotes } from './end-notes.ts';
import { FreeSpace } from './free-space.ts';
import { type CommitTuning, GroupCommit } from './group-commit.ts';
import { Journal } from './journal.ts';
import { byPartition, type PartitionReplay, replayJournal } from './journal-replay.ts';
import { LargeReads } from './large-reads.ts';
import { type Hole, PartitionLog } from './partition-log.ts';
import { patchHole } from './patch.ts';
import { Recovery } from './recovery.ts';
import { keyOf, type PartitionSpec, type Storage, type StoreObserver } from './storage.ts';
import { type Truncation, truncateLogs } from './truncation.ts';
import { compressArchives } from './upkeep/archive.ts';
import { discardSegments, retireLog } from './upkeep/discard.ts';
import { applyRetention, compressesArchives, type RetentionPolicy, trimLog } from './upkeep/retention.ts';
import { WriteCache } from './write-cache.ts';

export interface StoreOptions {
  disk: Disk;
  clock: Clock;
  folder: string;
  /** Where the journal goes, if not in `folder`. */
  journalFolder?: string;
  maxOpenFiles: number;
  pool: BufferPool;
  logger: Logger;
  tuning: CommitTuning;
  observer: StoreObserver;
  /** Hears how long each round took to write and sync. */
  onSynced?(durationMs: number): void;
}

interface Recovered {
  storage: Storage;
  notes: EndNotes;
  checkpointFile: StateFile<Checkpoint>;
  logs: PartitionLog[];
  /** No cycle up to this one may be used again. */
  lastCycle: number;
}

const PARALLEL_RECOVERIES = 8;

/** A broker's partitions, from one recovery until the store is closed or its disk fails. */
export class OpenStore {
  readonly freeSpace: FreeSpace;
  readonly #storage: Storage;
  readonly #notes: EndNotes;
  readonly #journal: Journal;
  readonly #commit: GroupCommit;
  /** By topic id and index. */
  readonly #logs = new Map<number, PartitionLog[]>();
  readonly #byKey = new Map<string, PartitionLog>();
  #all: PartitionLog[] | undefined;
  /** Retention, truncation and repair take turns. */
  #maintenance: Promise<unknown> = Promise.resolve();

  static async recover(
    options: StoreOptions,
    specs: readonly PartitionSpec[],
    onFailure: (error: unknown) => void,
  ): Promise<OpenStore> {
    const { disk, clock, folder, pool, logger, observer } = options;
    const storage = {
      disk,
      clock,
      pool,
      logger,
      observer,
      files: new OpenFiles(disk, options.maxOpenFiles),
      cache: new WriteCache(pool),
      scans: new LargeReads(),
      inspections: new LargeReads(),
    };
    const notes = await EndNotes.open(storage, join(folder, 'ends'));
    try {
      return new OpenStore(options, await recoverAll(options, storage, notes, specs), onFailure);
    } catch (error) {
      await Promise.allSettled([notes.close(), storage.files.close()]);
      throw error;
    }
  }

  private constructor(options: StoreOptions, recovered: Recovered, onFailure: (error: unknown) => void) {
    const { folder, journalFolder, tuning, onSynced } = options;
    const { storage, notes, checkpointFile } = recovered;
    this.#storage = storage;
    this.#notes = notes;
    notes.keepOnly(recovered.logs);
    this.#journal = new Journal(storage, journalFolder ?? folder, recovered.lastCycle);
    for (const log of recovered.logs) this.#include(log);
    const logs = (): readonly PartitionLog[] => this.logs;
    this.freeSpace = new FreeSpace(storage, folder, logs);
    this.#commit = new GroupCommit({
      storage,
      freeSpace: this.freeSpace,
      logs,
      journal: this.#journal,
      journalFolder,
      notes,
      checkpointFile,
      tuning,
      onSynced,
      onFailure,
    });
  }

  get logs(): readonly PartitionLog[] {
    this.#all ??= [...this.#byKey.values()];
    return this.#all;
  }

  /** The latest timestamp that any log holds, unless all are empty. */
  get latestTimeMs(): number | undefined {
    return this.logs.reduce((latest, { active }) => Math.max(latest, active.lastTimeMs), 0) || undefined;
  }

  /** Why nothing can be made durable just now, if so. `outcome` is that of the batch that it is about. */
  problem(outcome: Outcome): MetaqError | undefined {
    return this.#commit.problem(outcome);
  }

  named(key: string): PartitionLog | undefined {
    return this.#byKey.get(key);
  }

  log(topicId: number, index: number): PartitionLog | undefined {
    return this.#logs.get(topicId)?.[index];
  }

  /** Adds a partition that has never held anything. */
  create(spec: PartitionSpec): void {
    this.#include(new PartitionLog(this.#storage, spec));
  }

  /** Takes a topic's partitions out at once, and resolves when nothing will touch their folders again. */
  async discard(topicId: number): Promise<void> {
    const logs = this.#logs.get(topicId) ?? [];
    this.#logs.delete(topicId);
    for (const { key } of logs) this.#byKey.delete(key);
    this.#all = undefined;
    const segments = logs.flatMap(retireLog);
    for (const log of logs) this.#notes.forget(log);
    this.#storage.observer.onDiscarded?.();
    // First, since the checkpoint may need the space. Then again, for what a round or a checkpoint still held.
    await this.#maintain(() => discardSegments(segments));
    const finished = this.checkpoint().then(() => this.#maintain(() => discardSegments(segments)));
    finished.catch(() => {});
    // On a disk that is still full, the next topic to be deleted may be the one that frees it.
    if ((await this.checkpointUnlessFull()) || this.problem('unknown')?.code !== 'DISK_FULL') await finished;
  }

  /** Copies a batch to the end of `log`. With an epoch it stamps the copy; without, the batch has its stamp. */
  append(log: PartitionLog, batch: Batch, epoch?: number): void {
    this.#commit.add(log.append(batch, epoch));
  }

  /** Calls back, never at once, when everything appended so far is durable. After a failure it never does. */
  afterSync(done: () => void): void {
    this.#commit.afterSync(done);
  }

  async checkpoint(): Promise<void> {
    await this.#commit.checkpoint();
    const problem = this.problem('unknown');
    if (problem?.code === 'STORAGE_FAILED') throw problem;
  }

  /** The end notes take the new value in a moment, and the next checkpoint makes it durable. */
  advanceHighWatermark(log: PartitionLog, offset: number): void {
    if (offset <= log.highWatermark) return;
    log.highWatermark = offset;
    this.#notes.note(log);
  }

  /** Says whether it was written. */
  checkpointUnlessFull(): Promise<boolean> {
    return this.#commit.checkpointUnlessFull();
  }

  /** Nothing may be appended meanwhile. A failure leaves the store to recover. */
  truncate(cuts: readonly Truncation[]): Promise<void> {
    return this.#maintain(() =>
      truncateLogs(cuts, this.#notes, () => this.checkpoint()).catch((error) => {
        this.#commit.fail(error);
        throw error;
      }),
    );
  }

  /** The end notes and the checkpoint both hold the floor, and a recovery would take either for a lost tail. */
  clearFloor(log: PartitionLog): void {
    if (log.floorOffset === 0) return;
    log.floorOffset = 0;
    this.#notes.note(log);
    void this.#commit.checkpoint();
  }

  /** Resolves to whether the hole has changed. */
  patch(log: PartitionLog, hole: Hole, batches: readonly Batch[]): Promise<boolean> {
    return this.#maintain(() => patchHole(log, hole, batches));
  }

  retain(log: PartitionLog, policy: RetentionPolicy, nowMs = this.#storage.clock.nowMs()): Promise<void> {
    return this.#maintain(async () => {
      await applyRetention(log, this.#notes, policy, nowMs);
      if (compressesArchives(policy))
        await compressArchives(this.#storage.disk, log.spec.folder, this.freeSpace);
    }).catch((err) => {
      const level = isDiskFull(err) ? 'warn' : 'error';
      this.#storage.logger[level]({ err, partition: log.key }, 'Retention failed, and will try again');
    });
  }

  trim(log: PartitionLog, offset: number): Promise<void> {
    return this.#maintain(() => trimLog(log, this.#notes, offset));
  }

  async close(): Promise<void> {
    await this.#commit.close();
    await this.#maintenance;
    await this.freeSpace.close();
    await Promise.allSettled([this.#notes.close(), this.#journal.close(), this.#storage.files.close()]);
  }

  #maintain<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#maintenance.then(work);
    this.#maintenance = done.catch((error) => isFailedSync(error) && this.#commit.fail(error));
    return done;
  }

  #include(log: PartitionLog): void {
    const logs = this.#logs.get(log.spec.topicId) ?? [];
    logs[log.spec.index] = log;
    this.#logs.set(log.spec.topicId, logs);
    this.#byKey.set(log.key, log);
    this.#all = undefined;
  }
}

export async function recoverAll(
  { disk, folder, journalFolder }: Pick<StoreOptions, 'disk' | 'folder' | 'journalFolder'>,
  storage: Storage,
  notes: EndNotes,
  specs: readonly PartitionSpec[],
): Promise<Recovered> {
  const checkpointFile = new StateFile<Checkpoint>(disk, join(folder, 'checkpoint'));
  const checkpoint = await checkpointFile.read();
  const states = new Map(
    checkpoint?.partitions.map(([topicId, index, state]) => [keyOf({ topicId, index }), state]),
  );

  // `dataLogPath` may have changed since the crash, with the journal moved along or left behind.
  const firstCycle = checkpoint?.cycle ?? 1;
  let replay = await replayJournal(disk, checkpoint?.journalFolder ?? folder, firstCycle);
  if (replay.lastCycle === 0 && journalFolder !== checkpoint?.journalFolder) {
    replay = await replayJournal(disk, journalFolder ?? folder, firstCycle);
  }
  const journals = byPartition(replay, specs, notes.found);

  const logs: PartitionLog[] = [];
  await inParallel(specs, PARALLEL_RECOVERIES, async (spec) => {
    const key = keyOf(spec);
    const evidence = {
      checkpoint: states.get(key),
      isCheckpointLost: checkpoint === undefined,
      note: notes.found.get(key),
      journal: journals.get(key) as PartitionReplay,
    };
    logs.push(await new Recovery(storage, spec, evidence).run());
  });
  return { storage, notes, checkpointFile, logs, lastCycle: Math.max(firstCycle + 1, replay.lastCycle) };
}
