/** Compares replicas' logs by their leader epochs. Two logs with the same epoch at an offset are identical up to it. */
import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import type { LogBatch, ReplicaLog, ReplicaLogs } from './environment.ts';
import type { LogSummary } from './messages.ts';

type LogEpochs = Pick<ReplicaLog, 'endOffset' | 'epochs'>;
type EpochRange = { epoch: number; endOffset: number };

export function summarize(log: ReplicaLog): LogSummary {
  const { key, startOffset, endOffset, highWatermark, epochs, holes } = log;
  return {
    key,
    endOffset,
    // If retention has deleted all the committed batches, there are none to protect or to offer to another replica.
    highWatermark: highWatermark > startOffset ? highWatermark : 0,
    epochs: epochs.map(([epoch, startOffset]) => [epoch, startOffset]),
    holes: holes.map(({ fromOffset, toOffset }) => [fromOffset, toOffset]),
  };
}

/** Returns the end of the damaged range that contains `offset`, if there is one. */
export function holeEnd({ holes }: LogSummary, offset: number): number | undefined {
  return holes.find(([fromOffset, toOffset]) => fromOffset <= offset && offset < toOffset)?.[1];
}

/** Whether truncating the log at `offset` would delete an intact batch below its high watermark. */
export function hasCommittedFrom(summary: LogSummary, offset: number): boolean {
  return (holeEnd(summary, offset) ?? offset) < (summary.highWatermark ?? 0);
}

/** Whether `ours` has skipped offsets for a data loss that an operator accepted, and `theirs` has not yet. */
export function hasAcceptedLossSince(ours: LogEpochs, theirs: LogEpochs): boolean {
  return Math.floor(ours.endOffset / OFFSETS_PER_LOSS) > Math.floor(theirs.endOffset / OFFSETS_PER_LOSS);
}

/**
 * Whether `theirs` has committed batches that `ours` lacks, and `ours` can copy them without truncating committed
 * batches of its own. That happens after ZooKeeper, or the disk that holds `ours`, is restored from a snapshot.
 */
export function isOutdatedBy(ours: ReplicaLog, theirs: LogSummary): boolean {
  const sharedEnd = divergenceOffset(ours, theirs);
  return (
    hasCommittedFrom(theirs, sharedEnd) &&
    ours.highWatermark <= sharedEnd &&
    !hasAcceptedLossSince(ours, theirs)
  );
}

/** Whether `ours` is a proper prefix of `theirs`. */
export function isContinuedBy(ours: LogEpochs, theirs: LogEpochs): boolean {
  return theirs.endOffset > ours.endOffset && divergenceOffset(ours, theirs) === ours.endOffset;
}

/** Returns the leader epoch of the batch at `offset`, and the offset at which that epoch ends in this log. */
export function epochAt({ epochs, endOffset }: LogEpochs, offset: number): EpochRange | undefined {
  const index = epochs.findLastIndex(([, startOffset]) => startOffset <= offset);
  const epoch = epochs[index]?.[0];
  return epoch === undefined || offset >= endOffset
    ? undefined
    : { epoch, endOffset: epochs[index + 1]?.[1] ?? endOffset };
}

/** Returns the end of the prefix that the two logs have in common. */
export function divergenceOffset(ours: LogEpochs, theirs: LogEpochs | undefined): number {
  if (!theirs) return 0;
  for (let index = ours.epochs.length - 1; index >= 0; index--) {
    const at = theirs.epochs.findLastIndex(([epoch]) => epoch === ours.epochs[index]?.[0]);
    if (at < 0) continue;
    return Math.min(
      ours.epochs[index + 1]?.[1] ?? ours.endOffset,
      theirs.epochs[at + 1]?.[1] ?? theirs.endOffset,
    );
  }
  return 0;
}

/** Whether the summarized log contains the batch. A log may be truncated between a read and its summary. */
export function containsBatch(summary: LogEpochs, batch: LogBatch): boolean {
  return epochAt(summary, batch.baseOffset)?.epoch === batch.epoch;
}

/** Builds a gap for `log` in the epoch that `source` has at `fromOffset`. The gap ends with that epoch at the latest. */
export function gapWithinEpoch(
  logs: ReplicaLogs,
  log: ReplicaLog,
  source: LogEpochs,
  fromOffset: number,
  toOffset: number,
): LogBatch {
  const range = epochAt(source, fromOffset);
  if (!range) throw new Error(`${log.key} has no epoch at offset ${fromOffset}.`);
  return logs.createGap(log, fromOffset, Math.min(toOffset, range.endOffset), range.epoch);
}

/** Whether a gap that ends at `offset` marks an accepted loss. Every log gets such a gap, even if it lost nothing. */
export function endsAcceptedLoss(offset: number): boolean {
  return offset > 0 && offset % OFFSETS_PER_LOSS === 0;
}
