/** Why a group lags, as a pure function of what the surveys have seen. The page puts the evidence into words. */
import {
  type Flow,
  flowOf,
  oldestMs,
  type WatchedGroup,
  type WatchedPartition,
} from '../lookout/group-trends.ts';

/** The most pressing first. */
export const CAUSES = [
  'unavailable',
  'no-members',
  'unsubscribed',
  'unowned',
  'retrying',
  'stuck',
  'hot',
  'slow',
  'measuring',
  'catching-up',
  'expired',
] as const;

export type Cause = (typeof CAUSES)[number];

export interface DiagnosedPartition extends WatchedPartition {
  cause: Cause | null;
}

/** The partitions of a group that lag for one reason. */
export interface Finding extends Flow {
  cause: Cause;
  partitionCount: number;
  lag: number;
  lagMs: number;
  expired: number;
  /** The one with the most lag, and the part of its topic's new messages that it takes. */
  worst: DiagnosedPartition & { share: number | null };
}

export interface Diagnosis {
  findings: Finding[];
  partitions: DiagnosedPartition[];
}

/** Offsets are committed every second, and a rebalance takes a moment, so a younger message is no lag. */
const BEHIND_MS = 5000;
const STUCK_MS = 10_000;
/** Against the mean of its topic's other partitions. */
const HOT_FACTOR = 3;

interface TopicFacts {
  inRate: number;
  partitionCount: number;
  behindCount: number;
}

export function diagnose(group: Pick<WatchedGroup, 'members' | 'partitions'>): Diagnosis {
  const subscribed = new Set(group.members.flatMap(({ topics }) => topics));
  const topics = new Map<string, TopicFacts>();
  for (const partition of group.partitions) {
    const facts = topics.get(partition.topic) ?? { inRate: 0, partitionCount: 0, behindCount: 0 };
    topics.set(partition.topic, facts);
    facts.inRate += partition.inRate ?? 0;
    facts.partitionCount += Number(partition.inRate !== null);
    facts.behindCount += Number(isBehind(partition));
  }

  const causeOf = (partition: WatchedPartition): Cause | null => {
    const { topic, lag, expired, owner } = partition;
    if (lag === null) return 'unavailable';
    if (lag > 0 && group.members.length === 0) return 'no-members';
    if (lag > 0 && !subscribed.has(topic)) return 'unsubscribed';
    if (!isBehind(partition)) return expired ? 'expired' : null;
    return owner === null ? 'unowned' : ownersTrouble(partition, topics.get(topic) as TopicFacts);
  };

  const partitions = group.partitions.map((partition) => ({ ...partition, cause: causeOf(partition) }));
  const findings = CAUSES.flatMap((cause): Finding[] => {
    const some = partitions.filter((partition) =>
      cause === 'expired' ? partition.expired : partition.cause === cause,
    );
    if (some.length === 0) return [];
    const worst = some.reduce((most, each) => ((each.lag ?? 0) > (most.lag ?? 0) ? each : most));
    const { inRate } = topics.get(worst.topic) as TopicFacts;
    const total = (field: 'lag' | 'expired'): number =>
      some.reduce((sum, each) => sum + (each[field] ?? 0), 0);
    return [
      {
        cause,
        partitionCount: some.length,
        ...flowOf(some),
        lag: total('lag'),
        lagMs: oldestMs(some),
        expired: total('expired'),
        worst: { ...worst, share: inRate > 0 && worst.inRate !== null ? worst.inRate / inRate : null },
      },
    ];
  });
  return { findings, partitions };
}

function ownersTrouble({ retry, stillMs, inRate, outRate }: WatchedPartition, topic: TopicFacts): Cause {
  if (retry) return 'retrying';
  if (stillMs >= STUCK_MS) return 'stuck';
  if (inRate === null || !outRate) return 'measuring';
  if (outRate > inRate) return 'catching-up';
  const othersRate = (topic.inRate - inRate) / (topic.partitionCount - 1);
  // If most of the others are behind too, spreading the keys would not help.
  const isHot = inRate >= HOT_FACTOR * othersRate && topic.behindCount <= topic.partitionCount / 2;
  return isHot ? 'hot' : 'slow';
}

function isBehind({ lagMs }: WatchedPartition): boolean {
  return (lagMs ?? 0) >= BEHIND_MS;
}
