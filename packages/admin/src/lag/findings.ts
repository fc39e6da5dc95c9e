/** Sums up a group's partitions by the cause of their lag. The API, the command and the dashboard all show these. */
import type { Partition } from '@metaq/common/protocol';
import {
  comparisonsByTopic,
  type DiagnosedGroup,
  type DiagnosedPartition,
  diagnose,
  LAG_CAUSES,
  type LagCause,
  type TopicLagTotals,
} from './diagnosis.ts';
import { EXPLANATIONS } from './explanations.ts';
import { totalsOf } from './trends.ts';

/** Summarizes the partitions of a group that lag for one reason. */
export interface LagFinding {
  cause: LagCause;
  /**
   * `label` names the cause, `evidence` shows it, and `advice` says what helps. They are for people, and may change.
   */
  label: string;
  evidence: string;
  advice: string;
  partitionCount: number;
  lag: number | null;
  /** These three fields name the worst affected partition and its owner. */
  topic: string;
  partition: Partition;
  owner: string | null;
  /** The offset of the message that blocks that partition, if one does. */
  offset: number | null;
}

export interface Diagnosis {
  /** The findings are ordered with the most urgent first. There are none while the group keeps up. */
  findings: LagFinding[];
  partitions: DiagnosedPartition[];
}

export function explainLag(group: DiagnosedGroup): Diagnosis {
  const topics = comparisonsByTopic(group.partitions);
  const partitions = diagnose(group, topics);
  const findings = LAG_CAUSES.flatMap((cause): LagFinding[] => {
    const some = partitions.filter((each) => (cause === 'expired' ? each.expired : each.cause === cause));
    if (some.length === 0) return [];
    const worst = some.reduce((most, each) => (isWorse(each, most) ? each : most));
    const { topic, partition, owner } = worst;
    const { lag, lagMs } = totalsOf(some);
    const statistics = topics.get(topic) as TopicLagTotals;
    const facts = { group, partitions: some, worst, topic: statistics, lag: lag ?? 0, lagMs };
    const { label, evidence, advice, kafkaAdvice, culprit } = EXPLANATIONS[cause];
    const advise = (group.protocol === 'kafka' && kafkaAdvice) || advice;
    const text = { label, evidence: evidence(facts), advice: advise(facts) };
    const offset = culprit?.(worst) ?? null;
    return [{ cause, ...text, partitionCount: some.length, lag, topic, partition, owner, offset }];
  });
  return { findings, partitions };
}

/** A partition with a hung handler call is worse than those that only wait for it. Otherwise more lag is worse. */
function isWorse(one: DiagnosedPartition, other: DiagnosedPartition): boolean {
  const [hangs, otherHangs] = [one, other].map(({ report }) => report?.isHung === true);
  return hangs === otherHangs ? (one.lag ?? 0) > (other.lag ?? 0) : (hangs as boolean);
}
