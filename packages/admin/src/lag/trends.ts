import { ArrivalRate, ProgressRate } from '@metaq/common/client';
import type { SurveyedGroup, SurveyedPartition } from '../survey.ts';

export interface Flow {
  /** Per second: how many messages arrive, and how many the group finishes. */
  inRate: number | null;
  outRate: number | null;
}

export interface WatchedPartition extends SurveyedPartition, Flow {
  /** What decides whether the lag grows: the arrivals over whole bursts, and the progress past filtered messages too. */
  sustained: Flow;
  /** For how long the committed offset has been seen to stand, with an owner and with messages waiting. */
  stillMs: number;
  /** About how long it stands between two moves. It is 0 if it moves from each survey to the next. */
  stepMs: number;
}

export interface WatchedGroup extends Omit<SurveyedGroup, 'lag' | 'lagMs'>, Flow {
  partitions: WatchedPartition[];
  /** Of the partitions whose brokers answered. */
  lag: number | null;
  lagMs: number;
  /** Whether the lag and the rates leave out some partitions. */
  isPartial: boolean;
  /** How fast `letterCount` rises, per second. */
  letterRate: number | null;
  /** At each survey of the last ten minutes. It has `null` where the lag was partial. */
  history: [atMs: number, lag: number | null][];
}

const HISTORY_MS = 600_000;

/** Compares each survey of the groups with those before it. It remembers nothing of a group that has gone. */
export class GroupTrends {
  #groups = new Map<string, GroupTrend>();

  add(groups: readonly SurveyedGroup[], atMs: number): WatchedGroup[] {
    this.#groups = new Map(groups.map(({ group }) => [group, this.#groups.get(group) ?? new GroupTrend()]));
    return groups.map((group) => (this.#groups.get(group.group) as GroupTrend).add(group, atMs));
  }
}

class GroupTrend {
  #partitions = new Map<string, PartitionTrend>();
  #history: WatchedGroup['history'] = [];
  readonly #letters = new ProgressRate();

  add(group: SurveyedGroup, atMs: number): WatchedGroup {
    const before = this.#partitions;
    this.#partitions = new Map();
    const partitions = group.partitions.map((partition) => {
      const key = `${partition.partition}/${partition.topic}`;
      const trend = before.get(key) ?? new PartitionTrend();
      if (partition.messagesBefore) this.#partitions.set(key, trend);
      return trend.add(partition, atMs);
    });
    if (group.letterCount !== null) this.#letters.add(atMs, group.letterCount);
    const letterRate = group.letterCount === null ? null : (this.#letters.perSecond ?? null);
    const totals = totalsOf(partitions);
    const past = this.#history.filter(([then]) => atMs - then < HISTORY_MS);
    this.#history = [...past, [atMs, totals.isPartial ? null : totals.lag]];
    return { ...group, ...totals, partitions, letterRate, history: this.#history };
  }
}

/** A standstill begins a little before a survey first sees it, and ends a little after the last one does. */
const UNSEEN_MS = 2000;
const UNKNOWN_FLOW: Flow = { inRate: null, outRate: null };

/** Takes the rates that a partition's owner reports, and otherwise works them out from its committed offsets. */
class PartitionTrend {
  readonly #arrivals = new ArrivalRate();
  readonly #commits = new ProgressRate();
  #committed = 0;
  #stepMs = 0;
  #last: SurveyedPartition | undefined;

  add(partition: SurveyedPartition, atMs: number): WatchedPartition {
    const { messagesBefore, report } = partition;
    if (!messagesBefore)
      return { ...partition, ...UNKNOWN_FLOW, sustained: UNKNOWN_FLOW, stillMs: 0, stepMs: 0 };
    const last = this.#last;
    this.#last = partition;
    // Messages that a reset skips, or that retention takes, are passed and yet not finished.
    if (last?.messagesBefore && (partition.owner ?? last.owner) !== null) {
      const from = Math.max(last.messagesBefore.offset, messagesBefore.start);
      this.#committed += Math.max(0, messagesBefore.offset - from);
    }
    const commits = this.#commits;
    if (last?.offset !== partition.offset)
      this.#stepMs = commits.stillMs > 0 ? commits.stillMs + UNSEEN_MS : 0;
    commits.add(
      atMs,
      this.#committed,
      last !== undefined && hasWork(last) && hasWork(partition) && last.offset === partition.offset,
    );
    this.#arrivals.add(atMs, messagesBefore.end);

    const inRate = this.#arrivals.perSecond ?? null;
    const outRate = (report ? report.rate : commits.perSecond) ?? null;
    const sustained = {
      inRate: this.#arrivals.perSecondOverBursts ?? report?.burstRate ?? inRate,
      outRate: report?.offsetRate ?? outRate,
    };
    return { ...partition, inRate, outRate, sustained, stillMs: commits.stillMs, stepMs: this.#stepMs };
  }
}

function hasWork({ owner, lag }: SurveyedPartition): boolean {
  return owner !== null && Boolean(lag);
}

export function totalsOf(
  partitions: readonly WatchedPartition[],
): Pick<WatchedGroup, keyof Flow | 'lag' | 'lagMs' | 'isPartial'> {
  return {
    ...flowOf(partitions),
    lag: partitions.length === 0 ? 0 : sumOfKnown(partitions.map(({ lag }) => lag)),
    lagMs: partitions.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0),
    isPartial: partitions.some(({ lag }) => lag === null),
  };
}

export function flowOf(partitions: readonly Flow[]): Flow {
  return {
    inRate: sumOfKnown(partitions.map(({ inRate }) => inRate)),
    outRate: sumOfKnown(partitions.map(({ outRate }) => outRate)),
  };
}

/** The sum of those that are known, if any is. */
export function sumOfKnown(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (part === null ? sum : (sum ?? 0) + part), null);
}
