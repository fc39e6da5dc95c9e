/** Decides why each partition of a group lags, as a pure function of its owner's report and its observed rates. */
import { flowOf, type WatchedGroup, type WatchedPartition } from './trends.ts';

/** The causes are listed with the most urgent first. */
export const LAG_CAUSES = [
  'unavailable',
  'no-members',
  'unsubscribed',
  'unowned',
  'cannot-fetch',
  'retrying',
  'stuck',
  'stalled',
  'dead-lettering',
  'paused',
  'no-receivers',
  'keys-moving',
  'hot',
  'slow-member',
  'slow',
  'redriving',
  'uncommitted',
  'measuring',
  'catching-up',
  'expired',
] as const;

export type LagCause = (typeof LAG_CAUSES)[number];

export interface DiagnosedPartition extends WatchedPartition {
  cause: LagCause | null;
}

export type DiagnosedGroup = Pick<WatchedGroup, 'protocol' | 'members' | 'partitions' | 'letterRate'>;

/** A message younger than this is not lag, because commits come once a second and a rebalance takes a moment. */
const BEHIND_MS = 5000;
/** A member's report may be this old, so a handler call may have run that much longer than the report says. */
const REPORT_AGE_MS = 2500;
/** Without a report, an offset is stalled once it has not moved for this long and for three times its usual pause. */
const STALLED_MS = 30_000;
/** Rates are approximate, so a group counts as catching up only if it finishes this many times what arrives. */
const GAINING_FACTOR = 1.2;
/** A backlog is piling up when it is this many times what the group finishes during a message's normal wait. */
const PILING_UP_FACTOR = 2;
/** A partition is hot when it receives this many times the mean rate of its topic's other partitions. */
const HOT_FACTOR = 3;
/** A member is slow when the other members' partitions of the topic advance this many times as fast as its own. */
const SLOW_MEMBER_FACTOR = 2;
/** Fewer dead letters than this are never reported as a cause, even if nothing else was finished. */
const MIN_DEAD_LETTERS = 3;

/** Holds a group's totals for one topic, against which a partition is judged to be hot or a member to be slow. */
export class TopicLagTotals {
  /** Only the partitions whose brokers answered are included. */
  readonly partitions: readonly WatchedPartition[];
  readonly inRate: number;
  readonly behindCount: number;
  /** How many partitions made dead letters recently. `outcomes` adds up their most recently finished messages. */
  readonly letterPartitionCount: number;
  readonly outcomes = { finished: 0, deadLetters: 0 };
  readonly #outRate: number;
  readonly #owners = new Map<string | null, { count: number; outRate: number }>();

  constructor(partitions: readonly WatchedPartition[]) {
    this.partitions = partitions.filter(({ lag }) => lag !== null);
    const { inRate, outRate } = flowOf(partitions.map(({ sustained }) => sustained));
    this.inRate = inRate ?? 0;
    this.#outRate = outRate ?? 0;
    this.behindCount = partitions.filter(isBehind).length;
    this.letterPartitionCount = partitions.filter(({ report }) => report?.outcomes).length;
    for (const { owner, sustained, report } of this.partitions) {
      const share = this.#owners.get(owner) ?? { count: 0, outRate: 0 };
      this.#owners.set(owner, { count: share.count + 1, outRate: share.outRate + (sustained.outRate ?? 0) });
      const [finished, deadLetters] = report?.outcomes ?? [0, 0];
      this.outcomes.finished += finished;
      this.outcomes.deadLetters += deadLetters;
    }
  }

  /** How many of the topic's partitions a member has. */
  countOf(owner: string | null): number {
    return this.#owners.get(owner)?.count ?? 0;
  }

  /** Returns the mean rate of progress in one member's partitions, and in the partitions of all other members. */
  pacesOf(owner: string | null): { own: number; others: number } {
    const { count, outRate } = this.#owners.get(owner) ?? { count: 0, outRate: 0 };
    return {
      own: outRate / count || 0,
      others: (this.#outRate - outRate) / Math.max(1, this.partitions.length - count),
    };
  }
}

export function comparisonsByTopic(partitions: readonly WatchedPartition[]): Map<string, TopicLagTotals> {
  const topics = new Map<string, WatchedPartition[]>();
  for (const partition of partitions) {
    if (!topics.get(partition.topic)?.push(partition)) topics.set(partition.topic, [partition]);
  }
  return new Map(Array.from(topics, ([topic, some]) => [topic, new TopicLagTotals(some)]));
}

export function diagnose(
  group: DiagnosedGroup,
  topics: ReadonlyMap<string, TopicLagTotals>,
): DiagnosedPartition[] {
  const { members, partitions, letterRate } = group;
  const subscribed = new Set(members.flatMap(({ topics }) => topics));
  const hungLoops = new Set(
    partitions.filter(({ report }) => report?.reader === 'loop' && report.isHung).map(loopOf),
  );
  const isMostlyLetters = Boolean(letterRate && 2 * letterRate >= (flowOf(partitions).outRate ?? 0));

  const causeOf = (partition: WatchedPartition): LagCause | null => {
    const { topic, lag, lagMs, expired, owner, member, report, outRate } = partition;
    const facts = topics.get(topic) as TopicLagTotals;
    if (lag === null) return 'unavailable';
    if (lag > 0 && members.length === 0) return 'no-members';
    if (lag > 0 && !subscribed.has(topic)) return 'unsubscribed';
    if ((lagMs ?? 0) >= BEHIND_MS) {
      if (owner === null) return 'unowned';
      if (partition.offset === null) return isBehind(partition) ? 'uncommitted' : null;
      // A `messages()` loop takes one message at a time, so if it hangs it blocks all of its partitions.
      const obstacle =
        report?.reader === 'loop' && hungLoops.has(loopOf(partition)) ? 'stuck' : obstacleOf(partition);
      if (obstacle) return obstacle;
    }
    if (member ? report?.outcomes && makesLetters(facts) : outRate && isMostlyLetters)
      return 'dead-lettering';
    if (isBehind(partition)) return paceOf(partition, facts);
    // A Kafka client's commits are too far apart to give this early sign.
    if (group.protocol !== 'kafka' && isPilingUp(partition)) return 'measuring';
    return expired ? 'expired' : null;
  };
  return partitions.map((partition) => ({ ...partition, cause: causeOf(partition) }));
}

/** Returns the cause that keeps a partition's committed offset from moving, if there is one. */
function obstacleOf({ member, report, retry, stillMs, stepMs }: WatchedPartition): LagCause | undefined {
  if (!report) {
    // A 0.1.0 member never clears its record of a retry, so the record counts only if the offset is not moving.
    if (retry && (member || stillMs > 0)) return 'retrying';
    return stillMs >= Math.max(STALLED_MS, 3 * stepMs) ? 'stalled' : undefined;
  }
  const { waitsFor, oldestCall, isHung, rate } = report;
  if (isHung && !(retry && retry.offset < (oldestCall?.offset ?? 0))) return 'stuck';
  if (waitsFor === 'resume') return 'paused';
  // HTTP receivers come and go, so this cause needs no message to be leased and none to have been finished lately.
  if (waitsFor === 'receiver' && !oldestCall && !rate) return 'no-receivers';
  if (retry) return 'retrying';
  if (waitsFor === 'broker') return 'cannot-fetch';
  return waitsFor === 'keys' ? 'keys-moving' : undefined;
}

/** Classifies a partition that is behind but not blocked, by comparing its arrival and processing rates. */
function paceOf(partition: WatchedPartition, topic: TopicLagTotals): LagCause {
  const { owner, report, sustained } = partition;
  const { inRate, outRate } = sustained;
  if (report?.isRedriving) return 'redriving';
  if (inRate === null || !outRate || isUnusuallyLong(partition)) return 'measuring';
  if (outRate > GAINING_FACTOR * inRate) return 'catching-up';
  const { length } = topic.partitions;
  // If most other partitions are behind too, spreading the keys would not help, so this one is not called hot.
  if (inRate > HOT_FACTOR * ((topic.inRate - inRate) / (length - 1)) && topic.behindCount <= length / 2)
    return 'hot';
  const { own, others } = topic.pacesOf(owner);
  return others > SLOW_MEMBER_FACTOR * own ? 'slow-member' : 'slow';
}

/** Returns whether a handler call has run much longer than earlier ones, but not yet long enough to count as hung. */
export function isUnusuallyLong({ report, stillMs, stepMs }: WatchedPartition): boolean {
  const [runsForMs, usualMs] = report
    ? [report.oldestCall?.forMs ?? 0, report.longestCallMs ?? 0]
    : [stillMs, stepMs];
  return runsForMs >= (report ? BEHIND_MS - REPORT_AGE_MS : BEHIND_MS) + 2 * usualMs;
}

/** Even in a group that keeps up, a message may wait for the previous handler call and then for its own. */
function normalWaitMs({ report, stepMs }: WatchedPartition): number {
  return BEHIND_MS + 2 * (report ? (report.longestCallMs ?? 0) : stepMs);
}

function isBehind(partition: WatchedPartition): boolean {
  return (partition.lagMs ?? 0) >= normalWaitMs(partition);
}

/** Returns whether the backlog far exceeds what the group finishes in a normal wait. Slow handlers show this first. */
function isPilingUp(partition: WatchedPartition): boolean {
  const { lag, lagMs, sustained } = partition;
  const finishable = ((sustained.outRate ?? 0) * normalWaitMs(partition)) / 1000;
  return (lagMs ?? 0) >= BEHIND_MS && (lag ?? 0) > PILING_UP_FACTOR * Math.max(1, finishable);
}

function makesLetters({ outcomes: { finished, deadLetters } }: TopicLagTotals): boolean {
  return deadLetters >= MIN_DEAD_LETTERS && 2 * deadLetters >= finished;
}

function loopOf({ owner, topic }: WatchedPartition): string {
  return `${owner}\n${topic}`;
}
