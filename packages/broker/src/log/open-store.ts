import { join } from 'node:path';
import type { Batch, BufferPool, Logger, MetaqError } from '@metaq/common/protocol';
import type { Checkpoint } from './checkpoint.ts';
import { type Disk, isDiskFull } from './disk.ts';
import { EndNotes } from './end-notes.ts';
import { type CommitTuning, GroupCommit, type Waiter } from './group-commit.ts';
import { inParallel } from './in-parallel.ts';
import { Journal, type JournalEntry, replayJournal } from './journal.ts';
import { OpenFiles } from './open-files.ts';
import { PartitionLog } from './partition-log.ts';
import { Recovery } from './recovery.ts';
import { applyRetention, type RetentionPolicy } from './retention.ts';
import { StateFile } from './state-file.ts';
import { keyOf, type PartitionSpec, type Storage } from './storage.ts';
import { WriteCache } from './write-cache.ts';

export interface StoreOptions {
  disk: Disk;
  folder: string;
  /** Where the journal goes, if not in `folder`. */
  journalFolder?: string;
  maxOpenFiles: number;
  pool: BufferPool;
  logger: Logger;
  tuning: CommitTuning;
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
  readonly #storage: Storage;
  readonly #notes: EndNotes;
  readonly #journal: Journal;
  readonly #commit: GroupCommit;
  /** By topic id and index. */
  readonly #logs = new Map<number, PartitionLog[]>();
  #retaining: Promise<void> = Promise.resolve();

  static async recover(
    options: StoreOptions,
    specs: readonly PartitionSpec[],
    onFailure: (error: unknown) => void,
  ): Promise<OpenStore> {
    const { disk, folder, pool, logger } = options;
    const storage = {
      disk,
      pool,
      logger,
      files: new OpenFiles(disk, options.maxOpenFiles),
      cache: new WriteCache(pool),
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
    const { folder, journalFolder, tuning } = options;
    const { storage, notes, checkpointFile } = recovered;
    this.#storage = storage;
    this.#notes = notes;
    this.#journal = new Journal(storage, journalFolder ?? folder, recovered.lastCycle);
    for (const log of recovered.logs) this.#include(log);
    const logs = (): PartitionLog[] => this.logs;
    this.#commit = new GroupCommit({
      storage,
      logs,
      journal: this.#journal,
      journalFolder,
      notes,
      checkpointFile,
      tuning,
      onFailure,
    });
  }

  get logs(): PartitionLog[] {
    return [...this.#logs.values()].flat();
  }

  /** Why appends are refused just now, if they are. */
  get problem(): MetaqError | undefined {
    return this.#commit.problem('not-written');
  }

  log(topicId: number, index: number): PartitionLog | undefined {
    return this.#logs.get(topicId)?.[index];
  }

  /** Adds a partition that has never held anything. */
  create(spec: PartitionSpec): void {
    this.#include(new PartitionLog(this.#storage, spec));
  }

  /** Copies a checked batch to the end of `log`, and gives its base offset. It is not durable yet. */
  append(log: PartitionLog, batch: Batch, epoch: number): number {
    const { problem } = this;
    if (problem) throw problem;
    log.producers.checkSequence(batch);
    const baseOffset = log.endOffset;
    this.#commit.add(log.append(batch, epoch, Date.now()));
    return baseOffset;
  }

  afterSync(waiter: Waiter): void {
    this.#commit.afterSync(waiter);
  }

  retain(log: PartitionLog, policy: RetentionPolicy, nowMs = Date.now()): Promise<void> {
    this.#retaining = this.#retaining
      .then(() => applyRetention(log, this.#notes, policy, nowMs))
      .catch((err) => {
        if ((err as NodeJS.ErrnoException).syscall?.endsWith('sync')) this.#commit.fail(err);
        const level = isDiskFull(err) ? 'warn' : 'error';
        this.#storage.logger[level](
          { err, partition: log.spec.name },
          'Retention failed, and will try again',
        );
      });
    return this.#retaining;
  }

  async close(): Promise<void> {
    await this.#commit.close();
    await this.#retaining;
    await Promise.allSettled([this.#notes.close(), this.#journal.close(), this.#storage.files.close()]);
    for (const log of this.logs) log.wakeWatchers();
  }

  #include(log: PartitionLog): void {
    const logs = this.#logs.get(log.spec.topicId) ?? [];
    logs[log.spec.index] = log;
    this.#logs.set(log.spec.topicId, logs);
  }
}

async function recoverAll(
  { disk, folder, journalFolder }: StoreOptions,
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
  const journals = new Map(specs.map((spec) => [keyOf(spec), [] as JournalEntry[]]));
  for (const entry of replay.entries) journals.get(keyOf(entry))?.push(entry);

  const logs: PartitionLog[] = [];
  await inParallel(specs, PARALLEL_RECOVERIES, async (spec) => {
    const key = keyOf(spec);
    const evidence = {
      checkpoint: states.get(key),
      isCheckpointLost: checkpoint === undefined,
      note: notes.found.get(key),
      journal: journals.get(key) ?? [],
    };
    logs.push(await new Recovery(storage, spec, evidence).run());
  });
  return { storage, notes, checkpointFile, logs, lastCycle: Math.max(firstCycle + 1, replay.lastCycle) };
}
