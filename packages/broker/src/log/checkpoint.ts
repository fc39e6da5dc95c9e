import { inParallel } from '@metaq/common/async';
import type { SpaceWait } from './disk/space-wait.ts';
import type { StateFile } from './disk/state-file.ts';
import type { PartitionLog, PartitionState } from './partition-log.ts';
import type { Segment } from './segment.ts';

/** The state of every partition at one moment, with all bytes before it synced in the segments. */
export interface Checkpoint {
  /** The journal's cycles from this one on came after it. */
  cycle: number;
  /** Where those cycles are, if that is not the data folder. */
  journalFolder?: string;
  partitions: [topicId: number, index: number, state: PartitionState][];
}

/** The rest of Node's four file threads stay free for the rounds and for fetches. */
const PARALLEL_WRITES = 2;

/** The logs as they are at one moment, to be written out while they go on growing. */
export class Cut {
  readonly #partitions: Checkpoint['partitions'] = [];
  readonly #segments: { segment: Segment; endPosition: number; savesIndex: boolean }[] = [];

  constructor(logs: Iterable<PartitionLog>, isLast: boolean) {
    for (const log of logs) {
      if (log.endOffset === 0 && log.floorOffset === 0) continue;
      this.#partitions.push([log.spec.topicId, log.spec.index, log.snapshot()]);
      for (const segment of log.segments) {
        const savesIndex = segment.index.isWorthSaving(isLast || segment !== log.active);
        if (savesIndex || segment.hasWaiting)
          this.#segments.push({ segment, endPosition: segment.sizeBytes, savesIndex });
      }
    }
  }

  /** Call it once every batch in the cut is durable. */
  async write(
    file: StateFile<Checkpoint>,
    journal: Omit<Checkpoint, 'partitions'>,
    space: SpaceWait,
  ): Promise<void> {
    await inParallel(this.#segments, PARALLEL_WRITES, async ({ segment, endPosition, savesIndex }) => {
      await space.until(() => segment.persist(endPosition));
      if (savesIndex) await segment.index.save(endPosition);
    });
    await space.until(() => file.write({ ...journal, partitions: this.#partitions }));
  }
}
