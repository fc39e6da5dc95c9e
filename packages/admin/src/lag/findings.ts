/** Sums up a group's partitions by the cause of their lag. The API, the command and the dashboard all show these. */
import type { Partition } from '@metaq/common/protocol';
import {
  type DiagnosedGroup,
  type DiagnosedPartition,
  diagnose,
  factsByTopic,
  LAG_CAUSES,
  type LagCause,
  type TopicFacts,
} from './diagnosis.ts';
import { EXPLANATIONS } from './explanations.ts';
import { totalsOf } from './trends.ts';

/** The partitions of a group that lag for one reason. */
export interface LagFinding {
  cause: LagCause;
  /** For people: the cause in a few words, what shows it, and what would help. Their wording may change. */
  label: string;
  evidence: string;
  advice: string;
  partitionCount: number;
  lag: number | null;
  /** The partition that shows it best, and its owner. */
  topic: string;
  partition: Partition;
  owner: string | null;
  /** The message that holds that partition up, if one does. */
  offset: number | null;
}

export interface Diagnosis {
  /** The most pressing first. There are none while the group keeps up. */
  findings: LagFinding[];
  partitions: DiagnosedPartition[];
}

export function explainLag(group: DiagnosedGroup): Diagnosis {
  const topics = factsByTopic(group.partitions);
  const partitions = diagnose(group, topics);
  const findings = LAG_CAUSES.flatMap((cause): LagFinding[] => {
    const some = partitions.filter((each) => (cause === 'expired' ? each.expired : each.cause === cause));
    if (some.length === 0) return [];
    const worst = some.reduce((most, each) => (isWorse(each, most) ? each : most));
    const { topic, partition, owner } = worst;
    const { lag, lagMs } = totalsOf(some);
    const facts = {
      group,
      partitions: some,
      worst,
      topic: topics.get(topic) as TopicFacts,
      lag: lag ?? 0,
      lagMs,
    };
    const { label, evidence, advice, culprit } = EXPLANATIONS[cause];
    return [
      {
        ...{ cause, label, evidence: evidence(facts), advice: advice(facts) },
        ...{ partitionCount: some.length, lag, topic, partition, owner, offset: culprit?.(worst) ?? null },
      },
    ];
  });
  return { findings, partitions };
}

/** One with a call that hangs comes before those that only wait for that call. */
function isWorse(one: DiagnosedPartition, other: DiagnosedPartition): boolean {
  const [hangs, otherHangs] = [one, other].map(({ report }) => report?.isHung === true);
  return hangs === otherHangs ? (one.lag ?? 0) > (other.lag ?? 0) : (hangs as boolean);
}
