/** Compares logs by their epochs. Two logs with the same epoch at one offset are the same up to there. */
import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import type { LogSummary } from './messages.ts';
import type { Entry, Logs, ReplicaLog } from './world.ts';

type Shape = Pick<LogSummary, 'endOffset' | 'epochs'>;

export function summarize({
  key,
  startOffset,
  endOffset,
  highWatermark,
  epochs,
  holes,
}: ReplicaLog): LogSummary {
  return {
    key,
    endOffset,
    // A log whose committed batches have all expired has none to keep or to offer.
    highWatermark: highWatermark > startOffset ? highWatermark : 0,
    epochs: epochs.map(([epoch, startOffset]) => [epoch, startOffset]),
    holes: holes.map(({ fromOffset, toOffset }) => [fromOffset, toOffset]),
  };
}

/** Where the hole at `offset` ends, if there is one. */
export function holeEnd({ holes }: LogSummary, offset: number): number | undefined {
  return holes.find(([fromOffset, toOffset]) => fromOffset <= offset && offset < toOffset)?.[1];
}

/** Whether a cut at `offset` would delete a batch that the log's replica knows to be committed. */
export function hasCommittedFrom(summary: LogSummary, offset: number): boolean {
  return (holeEnd(summary, offset) ?? offset) < (summary.highWatermark ?? 0);
}

/** Whether an operator has accepted a loss in `ours` that `theirs` has not heard of. */
export function hasAcceptedLossSince(ours: Shape, theirs: Shape): boolean {
  return Math.floor(ours.endOffset / OFFSETS_PER_LOSS) > Math.floor(theirs.endOffset / OFFSETS_PER_LOSS);
}

/**
 * Whether `theirs` has committed batches that `ours` lacks, and could take without giving up committed ones of its own.
 * That happens when ZooKeeper, or the disk that holds `ours`, has gone back in time.
 */
export function isOutdatedBy(ours: ReplicaLog, theirs: LogSummary): boolean {
  const sharedEnd = commonEnd(ours, theirs);
  return (
    hasCommittedFrom(theirs, sharedEnd) &&
    ours.highWatermark <= sharedEnd &&
    !hasAcceptedLossSince(ours, theirs)
  );
}

/** Whether `theirs` is `ours` with more at its end. */
export function isContinuedBy(ours: Shape, theirs: Shape): boolean {
  return theirs.endOffset > ours.endOffset && commonEnd(ours, theirs) === ours.endOffset;
}

/** The epoch that holds `offset`, and where that epoch ends in this log. */
export function epochAt(
  { epochs, endOffset }: Shape,
  offset: number,
): { epoch: number; endOffset: number } | undefined {
  const index = epochs.findLastIndex(([, startOffset]) => startOffset <= offset);
  const epoch = epochs[index]?.[0];
  return epoch === undefined || offset >= endOffset
    ? undefined
    : { epoch, endOffset: epochs[index + 1]?.[1] ?? endOffset };
}

/** Where two logs part. */
export function commonEnd(ours: Shape, theirs: Shape | undefined): number {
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

/** Whether the log that `summary` describes has this entry. It may have been cut between a read and the summary. */
export function holds(summary: Shape, entry: Entry): boolean {
  return epochAt(summary, entry.baseOffset)?.epoch === entry.epoch;
}

/** A gap for `log` that keeps the history of `shape`, and so ends with its epoch at the latest. */
export function gapIn(
  logs: Logs,
  log: ReplicaLog,
  shape: Shape,
  fromOffset: number,
  toOffset: number,
): Entry {
  const stretch = epochAt(shape, fromOffset);
  if (!stretch) throw new Error(`${log.key} has no epoch at offset ${fromOffset}.`);
  return logs.gap(log, fromOffset, Math.min(toOffset, stretch.endOffset), stretch.epoch);
}

/** Whether a gap that ends at `offset` marks an accepted loss. Every log gets such a gap, even if it lost nothing. */
export function endsAcceptedLoss(offset: number): boolean {
  return offset > 0 && offset % OFFSETS_PER_LOSS === 0;
}
