import { ArrivalRateMeter, CounterRateMeter } from '@metaq/common/client';
import type { SurveyedGroup, SurveyedPartition } from '../survey.ts';

export interface Flow {
  /** `inRate` is how many messages arrive each second, and `outRate` is how many the group finishes. */
  inRate: number | null;
  outRate: number | null;
}

export interface WatchedPartition extends SurveyedPartition, Flow {
  /** The long-run rates that decide whether lag grows. They average over bursts, and count filtered-out messages. */
  sustained: Flow;
  /** How long the committed offset has stayed the same while the partition had an owner and waiting messages. */
  stillMs: number;
  /** The usual time between two moves of the committed offset. It is 0 if the offset moves at every sample. */
  stepMs: number;
}

export interface WatchedGroup extends Omit<SurveyedGroup, 'lag' | 'lagMs'>, Flow {
  partitions: WatchedPartition[];
  /** The lag counts only the partitions whose brokers answered. */
  lag: number | null;
  lagMs: number;
  /** Whether the lag and the rates leave out some partitions. */
  isPartial: boolean;
  /** How fast `letterCount` rises, per second. */
  letterRate: number | null;
  /** The lag at each sample of the last ten minutes. It is `null` where some partitions could not be counted. */
  history: [atMs: number, lag: number | null][];
}

/** Kafka's clients commit this often by default, so their offsets stand still for that long when all is well. */
export const KAFKA_COMMIT_INTERVAL_MS = 5000;
const HISTORY_MS = 600_000;

/** Derives rates and lag history from successive samples of all groups. It drops a group once that is deleted. */
export class GroupLagTrends {
  #groups = new Map<string, GroupLagTrend>();

  add(groups: readonly SurveyedGroup[], atMs: number): WatchedGroup[] {
    this.#groups = new Map(
      groups.map(({ group }) => [group, this.#groups.get(group) ?? new GroupLagTrend()]),
    );
    return groups.map((group) => (this.#groups.get(group.group) as GroupLagTrend).add(group, atMs));
  }
}

/** Keeps one group's lag history, its rate of dead letters, and the trend of each of its partitions. */
class GroupLagTrend {
  #partitions = new Map<string, PartitionRateTracker>();
  #history: WatchedGroup['history'] = [];
  readonly #letters = new CounterRateMeter();

  add(group: SurveyedGroup, atMs: number): WatchedGroup {
    const before = this.#partitions;
    this.#partitions = new Map();
    const partitions = group.partitions.map((partition) => {
      const key = `${partition.partition}/${partition.topic}`;
      const trend = before.get(key) ?? new PartitionRateTracker();
      if (partition.messagesBefore) this.#partitions.set(key, trend);
      const watched = trend.add(partition, atMs);
      if (group.protocol !== 'kafka') return watched;
      return { ...watched, stepMs: Math.max(watched.stepMs, KAFKA_COMMIT_INTERVAL_MS) };
    });
    if (group.letterCount !== null) this.#letters.add(atMs, group.letterCount);
    const letterRate = group.letterCount === null ? null : (this.#letters.perSecond ?? null);
    const totals = totalsOf(partitions);
    const past = this.#history.filter(([then]) => atMs - then < HISTORY_MS);
    this.#history = [...past, [atMs, totals.isPartial ? null : totals.lag]];
    return { ...group, ...totals, partitions, letterRate, history: this.#history };
  }
}

/** A pause of the offset starts before the first sample that sees it and ends after the last, so this is added. */
const UNSEEN_MS = 2000;
const UNKNOWN_FLOW: Flow = { inRate: null, outRate: null };

/** Tracks one partition's rates. It uses those that the owner reports, or else derives them from committed offsets. */
class PartitionRateTracker {
  readonly #arrivals = new ArrivalRateMeter();
  readonly #commits = new CounterRateMeter();
  #committed = 0;
  #stepMs = 0;
  #last: SurveyedPartition | undefined;

  add(partition: SurveyedPartition, atMs: number): WatchedPartition {
    const { messagesBefore, report } = partition;
    if (!messagesBefore)
      return { ...partition, ...UNKNOWN_FLOW, sustained: UNKNOWN_FLOW, stillMs: 0, stepMs: 0 };
    const last = this.#last;
    this.#last = partition;
    // Messages that a reset skips, or that retention deletes, do not count as finished by the group.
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

/** Adds up the known numbers. The result is `null` only if none is known. */
export function sumOfKnown(parts: readonly (number | null)[]): number | null {
  return parts.reduce((sum, part) => (part === null ? sum : (sum ?? 0) + part), null);
}
