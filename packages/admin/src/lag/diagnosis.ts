/** Why each partition of a group lags, as a pure function of what its owner reports and the surveys have seen. */
import { flowOf, type WatchedGroup, type WatchedPartition } from './trends.ts';

/** The most pressing first. */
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
  'measuring',
  'catching-up',
  'expired',
] as const;

export type LagCause = (typeof LAG_CAUSES)[number];

export interface DiagnosedPartition extends WatchedPartition {
  cause: LagCause | null;
}

export type DiagnosedGroup = Pick<WatchedGroup, 'members' | 'partitions' | 'letterRate'>;

/** Offsets are committed every second, and a rebalance takes a moment, so a younger message is no lag. */
const BEHIND_MS = 5000;
/** A report may be this old, so a call has run for longer than it says. */
const REPORT_AGE_MS = 2500;
/** Without a report, an offset has stalled once it has stood this long, and three times longer than it did before. */
const STALLED_MS = 30_000;
/** Rates are measured roughly, so a group gains ground only if it finishes this many times more than arrives. */
const GAINING_FACTOR = 1.2;
/** Against what a group finishes while a message waits normally. */
const PILING_UP_FACTOR = 2;
/** Against the mean of its topic's other partitions. */
const HOT_FACTOR = 3;
/** Against the mean of the partitions that other members have in its topic. */
const SLOW_MEMBER_FACTOR = 2;
/** Fewer dead letters than this are no pattern, even if nothing else was finished. */
const MIN_DEAD_LETTERS = 3;

/** What a partition is compared with. */
export class TopicFacts {
  /** Those whose brokers answered. */
  readonly partitions: readonly WatchedPartition[];
  readonly inRate: number;
  readonly behindCount: number;
  /** How many partitions have made dead letters lately, and what became of the messages that those finished last. */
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

  /** The mean progress in a member's partitions, and in those of all the others. */
  pacesOf(owner: string | null): { own: number; others: number } {
    const { count, outRate } = this.#owners.get(owner) ?? { count: 0, outRate: 0 };
    return {
      own: outRate / count || 0,
      others: (this.#outRate - outRate) / Math.max(1, this.partitions.length - count),
    };
  }
}

export function factsByTopic(partitions: readonly WatchedPartition[]): Map<string, TopicFacts> {
  const topics = new Map<string, WatchedPartition[]>();
  for (const partition of partitions) {
    if (!topics.get(partition.topic)?.push(partition)) topics.set(partition.topic, [partition]);
  }
  return new Map(Array.from(topics, ([topic, some]) => [topic, new TopicFacts(some)]));
}

export function diagnose(
  group: DiagnosedGroup,
  topics: ReadonlyMap<string, TopicFacts>,
): DiagnosedPartition[] {
  const { members, partitions, letterRate } = group;
  const subscribed = new Set(members.flatMap(({ topics }) => topics));
  const hungLoops = new Set(
    partitions.filter(({ report }) => report?.reader === 'loop' && report.isHung).map(loopOf),
  );
  const isMostlyLetters = Boolean(letterRate && 2 * letterRate >= (flowOf(partitions).outRate ?? 0));

  const causeOf = (partition: WatchedPartition): LagCause | null => {
    const { topic, lag, lagMs, expired, owner, member, report, outRate } = partition;
    const facts = topics.get(topic) as TopicFacts;
    if (lag === null) return 'unavailable';
    if (lag > 0 && members.length === 0) return 'no-members';
    if (lag > 0 && !subscribed.has(topic)) return 'unsubscribed';
    if ((lagMs ?? 0) >= BEHIND_MS) {
      if (owner === null) return 'unowned';
      // A loop takes one message at a time, so one that hangs holds up all of its partitions.
      const obstacle =
        report?.reader === 'loop' && hungLoops.has(loopOf(partition)) ? 'stuck' : obstacleOf(partition);
      if (obstacle) return obstacle;
    }
    if (member ? report?.outcomes && makesLetters(facts) : outRate && isMostlyLetters)
      return 'dead-lettering';
    if (isBehind(partition)) return paceOf(partition, facts);
    if (isPilingUp(partition)) return 'measuring';
    return expired ? 'expired' : null;
  };
  return partitions.map((partition) => ({ ...partition, cause: causeOf(partition) }));
}

/** What keeps the committed offset where it is, if anything does. */
function obstacleOf({ member, report, retry, stillMs, stepMs }: WatchedPartition): LagCause | undefined {
  if (!report) {
    // A member of version 0.1.0 never takes a retry back, so a replay may be passing that offset just now.
    if (retry && (member || stillMs > 0)) return 'retrying';
    return stillMs >= Math.max(STALLED_MS, 3 * stepMs) ? 'stalled' : undefined;
  }
  const { waitsFor, oldestCall, isHung, rate } = report;
  if (isHung && !(retry && retry.offset < (oldestCall?.offset ?? 0))) return 'stuck';
  if (waitsFor === 'resume') return 'paused';
  // Receivers come and go, so their absence at one moment says little.
  if (waitsFor === 'receiver' && !oldestCall && !rate) return 'no-receivers';
  if (retry) return 'retrying';
  if (waitsFor === 'broker') return 'cannot-fetch';
  return waitsFor === 'keys' ? 'keys-moving' : undefined;
}

/** For a partition that is behind, and that nothing is known to hold up. */
function paceOf(partition: WatchedPartition, topic: TopicFacts): LagCause {
  const { owner, report, sustained } = partition;
  const { inRate, outRate } = sustained;
  if (report?.isRedriving) return 'redriving';
  if (inRate === null || !outRate || isUnusuallyLong(partition)) return 'measuring';
  if (outRate > GAINING_FACTOR * inRate) return 'catching-up';
  const { length } = topic.partitions;
  // If most of the others are behind too, spreading the keys would not help.
  if (inRate > HOT_FACTOR * ((topic.inRate - inRate) / (length - 1)) && topic.behindCount <= length / 2)
    return 'hot';
  const { own, others } = topic.pacesOf(owner);
  return others > SLOW_MEMBER_FACTOR * own ? 'slow-member' : 'slow';
}

/** Whether a call is under way that has run for longer than those before it. Time will tell whether it hangs. */
export function isUnusuallyLong({ report, stillMs, stepMs }: WatchedPartition): boolean {
  const [runsForMs, usualMs] = report
    ? [report.oldestCall?.forMs ?? 0, report.longestCallMs ?? 0]
    : [stillMs, stepMs];
  return runsForMs >= (report ? BEHIND_MS - REPORT_AGE_MS : BEHIND_MS) + 2 * usualMs;
}

/** Even where a group keeps up, a message may wait for the call before it, and then for its own. */
function normalWaitMs({ report, stepMs }: WatchedPartition): number {
  return BEHIND_MS + 2 * (report ? (report.longestCallMs ?? 0) : stepMs);
}

function isBehind(partition: WatchedPartition): boolean {
  return (partition.lagMs ?? 0) >= normalWaitMs(partition);
}

/** Whether far more messages wait than the group finishes in a normal wait. With long calls, that shows first. */
function isPilingUp(partition: WatchedPartition): boolean {
  const { lag, lagMs, sustained } = partition;
  const finishable = ((sustained.outRate ?? 0) * normalWaitMs(partition)) / 1000;
  return (lagMs ?? 0) >= BEHIND_MS && (lag ?? 0) > PILING_UP_FACTOR * Math.max(1, finishable);
}

function makesLetters({ outcomes: { finished, deadLetters } }: TopicFacts): boolean {
  return deadLetters >= MIN_DEAD_LETTERS && 2 * deadLetters >= finished;
}

function loopOf({ owner, topic }: WatchedPartition): string {
  return `${owner}\n${topic}`;
}
