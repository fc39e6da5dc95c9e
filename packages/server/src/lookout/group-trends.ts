import type { SurveyedGroup, SurveyedPartition } from '@metaq/admin/survey';
import type { Principal } from '@metaq/broker';
import { visibleGroup } from '../api/admin/visible.ts';
import { Rates, sumOfKnown } from './rates.ts';

export interface Flow {
  /** Per second: how fast the end of the log moves, and the committed offset. */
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
  /** At each survey of the last ten minutes. */
  history: [atMs: number, lag: number | null][];
}

const HISTORY_MS = 600_000;

/** Compares each survey of the groups with those before it. It remembers nothing of a group that has gone. */
export class GroupTrends {
  readonly #rates = new Rates();
  #standstills = new Map<string, { offset: number | null; sinceMs: number }>();
  #histories = new Map<string, WatchedGroup['history']>();

  add(groups: readonly SurveyedGroup[], atMs: number): WatchedGroup[] {
    const rates = this.#rates;
    const standstills = this.#standstills;
    this.#standstills = new Map();
    rates.advance(atMs);

    const watch = (group: string, partition: SurveyedPartition): WatchedPartition => {
      const { topic, offset, endOffset, owner, lag } = partition;
      // No name holds a line break.
      const key = `${group}\n${topic}\n${partition.partition}`;
      const before = standstills.get(key);
      const sinceMs = before?.offset === offset && owner !== null && lag ? before.sinceMs : atMs;
      if (owner !== null && lag) this.#standstills.set(key, { offset, sinceMs });
      return {
        ...partition,
        inRate: rates.perSecond(`${key}\nin`, endOffset),
        outRate: rates.perSecond(key, offset),
        stillMs: atMs - sinceMs,
      };
    };

    const watched = groups.map((group): WatchedGroup => {
      const partitions = group.partitions.map((partition) => watch(group.group, partition));
      const lag = partitions.length === 0 ? 0 : sumOfKnown(partitions.map(({ lag }) => lag));
      const past = this.#histories.get(group.group)?.filter(([then]) => atMs - then < HISTORY_MS) ?? [];
      const history: WatchedGroup['history'] = [...past, [atMs, lag]];
      return { ...group, ...flowOf(partitions), partitions, lag, lagMs: oldestMs(partitions), history };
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
  const { partitions } = visible;
  const lag = sumOfKnown(partitions.map(({ lag }) => lag));
  return { ...visible, ...flowOf(partitions), lag, lagMs: oldestMs(partitions), history: [] };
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
