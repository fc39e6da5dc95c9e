import { join } from 'node:path';
import { inParallel } from '@metaq/common/async';
import type { Disk } from './disk/disk.ts';
import type { FullDiskRetry } from './disk/full-disk-retry.ts';
import { StateFile } from './disk/state-file.ts';
import type { CheckpointedLog, LocalLog } from './local-log.ts';
import { keyOf } from './partition-log.ts';

/** A checkpoint is the state of the logs at one moment. All batches before that moment are synced in their segments. */
export interface Checkpoint {
  /** The journal's cycles from this one on were written after the checkpoint. */
  cycle: number;
  /** The folder of the journal, if that is not the data folder. */
  journalFolder?: string;
  partitions: [topicId: number, index: number, state: CheckpointedLog][];
}

/** Writes a checkpoint that was captured earlier. Every batch that it covers must be durable by now. */
export type CheckpointWrite = (
  journal: Omit<Checkpoint, 'partitions'>,
  retry: FullDiskRetry,
) => Promise<void>;

/** Two of Node's four file threads stay free for group commits and fetches. */
const PARALLEL_WRITES = 2;

/**
 * Stores a data folder's checkpoints. The file holds one full checkpoint, followed by incremental ones that list only
 * the logs and segments that changed. A full one is written again when the incremental ones have outgrown it.
 */
export class CheckpointFile {
  readonly #file: StateFile<Checkpoint>;
  #needsFull = false;

  constructor(disk: Disk, folder: string) {
    this.#file = new StateFile(disk, join(folder, 'checkpoint'), mergeCheckpoints);
  }

  read(): Promise<Checkpoint | undefined> {
    return this.#file.read();
  }

  /** Makes the next checkpoint a full one. An incremental checkpoint cannot say that a log has been deleted. */
  requireFull(): void {
    this.#needsFull = true;
  }

  /** Captures the logs' state at once, so that appends can go on while it is written. The last write must have ended. */
  capture(logs: readonly LocalLog[], isClosing: boolean): CheckpointWrite {
    const isFull = isClosing || this.#needsFull || this.#file.isDueForRewrite;
    this.#needsFull = false;
    const partitions: Checkpoint['partitions'] = [];
    const flushes: ((retry: FullDiskRetry) => Promise<void>)[] = [];
    for (const log of logs) {
      if (isFull ? log.endOffset === 0 && log.floorOffset === 0 : !log.hasChanged) continue;
      const { state, segments } = log.snapshot(isFull);
      partitions.push([log.spec.topicId, log.spec.index, state]);
      for (const segment of segments) {
        const endPosition = segment.sizeBytes;
        const savesIndex = segment.index.isWorthSaving(isClosing || segment !== log.activeSegment);
        if (!savesIndex && segment.unwritten.bytes === 0) continue;
        flushes.push(async (retry) => {
          await retry.run(() => segment.flush(endPosition));
          if (savesIndex) await segment.index.save(endPosition);
        });
      }
    }
    return async (journal, retry) => {
      await inParallel(flushes, PARALLEL_WRITES, (flush) => flush(retry));
      const checkpoint = { ...journal, partitions };
      await retry.run(() => (isFull ? this.#file.write(checkpoint) : this.#file.append(checkpoint)));
    };
  }
}

/** Applies incremental checkpoints, in order, to the full one that comes first. It reuses their arrays. */
function mergeCheckpoints(checkpoints: Checkpoint[]): Checkpoint {
  const merged = new Map<string, Checkpoint['partitions'][number]>();
  for (const [topicId, index, { firstBaseOffset = 0, ...state }] of checkpoints.flatMap(
    (each) => each.partitions,
  )) {
    const key = keyOf({ topicId, index });
    const segments = merged.get(key)?.[2].segments ?? [];
    segments.length = segments.findLastIndex(([base]) => base < (state.segments[0]?.[0] as number)) + 1;
    for (const segment of state.segments) segments.push(segment);
    const expiredCount = segments.findIndex(([base]) => base >= firstBaseOffset);
    segments.splice(0, expiredCount);
    merged.set(key, [topicId, index, { ...state, segments }]);
  }
  return { ...(checkpoints.at(-1) as Checkpoint), partitions: [...merged.values()] };
}
