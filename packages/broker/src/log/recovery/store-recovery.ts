import { inParallel } from '@metaq/common/async';
import { LogBoundsFile } from '../bounds-file.ts';
import { CheckpointFile } from '../checkpoint.ts';
import { FileHandleCache } from '../disk/file-handle-cache.ts';
import { LargeReadLimiter } from '../large-reads.ts';
import type { LocalLog } from '../local-log.ts';
import { keyOf, type PartitionSpec } from '../partition-log.ts';
import type { Storage, StorageOptions } from '../storage.ts';
import { WriteCacheAllocator } from '../write-cache.ts';
import { byPartition, type PartitionReplay, replayJournal } from './journal-replay.ts';
import { LogRecovery } from './log-recovery.ts';

export interface RecoveredStore {
  storage: Storage;
  checkpointFile: CheckpointFile;
  isCheckpointLost: boolean;
  logs: LocalLog[];
  /** No journal cycle up to this one may be used again. */
  lastCycle: number;
}

const PARALLEL_RECOVERIES = 8;

/** Opens a data folder and recovers the logs of `specs`. The caller ends with `closeStorage`. */
export async function recoverStore(
  options: StorageOptions,
  specs: readonly PartitionSpec[],
): Promise<RecoveredStore> {
  const storage: Storage = {
    ...options,
    files: new FileHandleCache(options.disk, options.maxOpenFiles),
    cache: new WriteCacheAllocator(options.pool),
    bounds: await LogBoundsFile.open(options.disk, options.folder, options.logger),
    scans: new LargeReadLimiter(),
    inspections: new LargeReadLimiter(),
  };
  return recoverLogs(storage, specs).catch((error) =>
    closeStorage(storage).then(() => Promise.reject(error)),
  );
}

export function closeStorage({ bounds, files }: Storage): Promise<unknown> {
  return Promise.allSettled([bounds.close(), files.close()]);
}

async function recoverLogs(storage: Storage, specs: readonly PartitionSpec[]): Promise<RecoveredStore> {
  const { disk, folder, journalFolder, bounds } = storage;
  const checkpointFile = new CheckpointFile(disk, folder);
  const checkpoint = await checkpointFile.read();
  const isCheckpointLost = checkpoint === undefined;
  const states = new Map(
    checkpoint?.partitions.map(([topicId, index, state]) => [keyOf({ topicId, index }), state]),
  );

  // `dataLogPath` may have changed since the crash, and the journal may have been moved with it or left behind.
  const firstCycle = checkpoint?.cycle ?? 1;
  let replay = await replayJournal(disk, checkpoint?.journalFolder ?? folder, firstCycle);
  if (replay.lastCycle === 0 && journalFolder !== checkpoint?.journalFolder)
    replay = await replayJournal(disk, journalFolder ?? folder, firstCycle);
  const journals = byPartition(replay, specs, bounds.stored);

  const logs: LocalLog[] = [];
  await inParallel(specs, PARALLEL_RECOVERIES, async (spec) => {
    const key = keyOf(spec);
    const journal = journals.get(key) as PartitionReplay;
    const input = { checkpoint: states.get(key), isCheckpointLost, bounds: bounds.stored.get(key), journal };
    logs.push(await new LogRecovery(storage, spec, input).run());
  });
  bounds.keepOnly(specs);
  return {
    storage,
    checkpointFile,
    isCheckpointLost,
    logs,
    lastCycle: Math.max(firstCycle + 1, replay.lastCycle),
  };
}
