import type { SurveyedGroup, SurveyedPartition } from '@metaq/admin/survey';
import type { Principal } from '@metaq/broker';
import { visibleGroup } from '../api/admin/visible.ts';
import { Rates, sumOfKnown } from './rates.ts';

export interface Flow {
  /** Per second: how many messages arrive, and how many the group finishes. */
  inRate: number | null;
  outRate: number | null;
}

export interface WatchedPartition extends SurveyedPartition, Flow {
  /** For how long the committed offset has been seen to stand, with an owner and with messages waiting. */
  stillMs: number;
}

export interface WatchedGroup extends Omit<SurveyedGroup, 'lag' | 'lagMs'>, Flow {
  partitions: WatchedPartition[];
  /** Of the partitions whose brokers answered. */
  lag: number | null;
  lagMs: number;
  /** Whether the lag and the rates leave out some partitions. */
  isPartial: boolean;
  /** At each survey of the last ten minutes. It has `null` where the lag was partial. */
  history: [atMs: number, lag: number | null][];
}

/** A running count of the messages that a group has finished in a partition. */
interface Progress {
  finished: number;
  /** How many messages lay before its committed offset at the last survey, and whether it had an owner then. */
  passed: number;
  wasOwned: boolean;
}

const HISTORY_MS = 600_000;

/** Compares each survey of the groups with those before it. It remembers nothing of a group that has gone. */
export class GroupTrends {
  readonly #rates = new Rates();
  #standstills = new Map<string, { offset: number | null; sinceMs: number }>();
  #progress = new Map<string, Progress>();
  #histories = new Map<string, WatchedGroup['history']>();

  add(groups: readonly SurveyedGroup[], atMs: number): WatchedGroup[] {
    const rates = this.#rates;
    const standstills = this.#standstills;
    this.#standstills = new Map();
    const progresses = this.#progress;
    this.#progress = new Map();
    rates.advance(atMs);

    const watch = (group: string, partition: SurveyedPartition): WatchedPartition => {
      const { topic, offset, messagesBefore, owner, lag } = partition;
      // No name holds a line break.
      const key = `${group}\n${topic}\n${partition.partition}`;
      const before = standstills.get(key);
      const sinceMs = before?.offset === offset && owner !== null && lag ? before.sinceMs : atMs;
      if (owner !== null && lag) this.#standstills.set(key, { offset, sinceMs });
      const progress = progressOf(partition, progresses.get(key));
      if (progress) this.#progress.set(key, progress);
      return {
        ...partition,
        inRate: rates.perSecond(`${key}\nin`, messagesBefore?.end ?? null),
        outRate: rates.perSecond(key, progress?.finished ?? null),
        stillMs: atMs - sinceMs,
      };
    };

    const watched = groups.map((group): WatchedGroup => {
      const partitions = group.partitions.map((partition) => watch(group.group, partition));
      const totals = totalsOf(partitions);
      const past = this.#histories.get(group.group)?.filter(([then]) => atMs - then < HISTORY_MS) ?? [];
      const history: WatchedGroup['history'] = [...past, [atMs, totals.isPartial ? null : totals.lag]];
      return { ...group, ...totals, partitions, history };
    });
    this.#histories = new Map(watched.map(({ group, history }) => [group, history]));
    return watched;
  }
}

/** The group in the topics that `caller` may read. Its history is of all topics, so it goes with any of them. */
export function asSeenBy(caller: Principal, group: WatchedGroup): WatchedGroup {
  const topics = [
    ...group.topics.map(({ topic }) => topic),
    ...group.members.flatMap(({ topics }) => topics),
  ];
  if (topics.every((topic) => caller.maySubscribe(topic))) return group;
  const visible = visibleGroup(group, caller);
  return { ...visible, ...totalsOf(visible.partitions), history: [] };
}

/** The group as if it read only this one of its topics. */
export function inTopic(topic: string, group: WatchedGroup): WatchedGroup {
  if (group.topics.length === 1) return group;
  const partitions = group.partitions.filter((each) => each.topic === topic);
  const topics = group.topics.filter((each) => each.topic === topic);
  return { ...group, ...totalsOf(partitions), topics, partitions, history: [] };
}

/** Messages that a reset skips, or that retention takes, are passed and yet not finished. */
function progressOf({ messagesBefore, owner }: SurveyedPartition, before?: Progress): Progress | undefined {
  if (!messagesBefore) return undefined;
  const { offset: passed, start } = messagesBefore;
  const isOwned = owner !== null;
  const gain = before && (isOwned || before.wasOwned) ? passed - Math.max(before.passed, start) : 0;
  return { finished: (before?.finished ?? 0) + Math.max(0, gain), passed, wasOwned: isOwned };
}

function totalsOf(
  partitions: readonly WatchedPartition[],
): Pick<WatchedGroup, keyof Flow | 'lag' | 'lagMs' | 'isPartial'> {
  return {
    ...flowOf(partitions),
    lag: partitions.length === 0 ? 0 : sumOfKnown(partitions.map(({ lag }) => lag)),
    lagMs: oldestMs(partitions),
    isPartial: partitions.some(({ lag }) => lag === null),
  };
}

export function flowOf(partitions: readonly Flow[]): Flow {
  return {
    inRate: sumOfKnown(partitions.map(({ inRate }) => inRate)),
    outRate: sumOfKnown(partitions.map(({ outRate }) => outRate)),
  };
}

export function oldestMs(partitions: readonly Pick<SurveyedPartition, 'lagMs'>[]): number {
  return partitions.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0);
}
