/** The whole cluster at one look, for the dashboard and for metrics. */

import { wallClockMs } from '@metaq/common/async';
import type { Cluster } from '@metaq/common/client';
import { MetaqError, type ReplicaStats } from '@metaq/common/protocol';
import { deadLetterTopicOf } from '@metaq/common/records';
import {
  codecs,
  type MemberReport,
  type PartitionReport,
  paths,
  type RetriesNode,
  type Retry,
} from '@metaq/common/zookeeper';
import {
  type BrokerInfo,
  checkBroker,
  type RegisteredBroker,
  registeredBrokers,
} from './brokers/describe.ts';
import { describeLetterLogs } from './dead-letters/logs.ts';
import {
  type CountedGroup,
  type CountedPartition,
  describeGroups,
  type GroupDescription,
} from './groups/describe.ts';
import { totalOf } from './queries/log-states.ts';
import { placesOf, readChildren, readEach } from './queries/nodes.ts';
import { askLeader, orFailure } from './queries/requests.ts';

export interface SurveyedBroker extends BrokerInfo {
  /** Those of its leader, or why there are none. */
  vitals: ReplicaStats | string;
  /** How far its leader's clock is ahead of this process's, at least. It is 0 if that is not known. */
  clockOffsetMs: number;
}

export interface BrokerSurvey {
  /** When it ended, by the clock that the brokers' offsets refer to. */
  atMs: number;
  brokers: SurveyedBroker[];
  /** Also those whose brokers are all down. */
  topics: string[];
  /** Those that have partitions on a broker that gave no vitals. */
  partialTopics: string[];
}

export interface SurveyedPartition extends CountedPartition {
  /** What its owner reports of itself, and of this partition. Members of version 0.1.0 report neither. */
  member: Pick<MemberReport, 'isCpuBound'> | null;
  report: PartitionReport | null;
  /** The message that holds the committed offset up, if it has failed. */
  retry: Pick<Retry, 'offset' | 'attempt'> | null;
}

export interface SurveyedGroup extends GroupDescription {
  partitions: SurveyedPartition[];
  deadLetterTopics: string[];
  /** How many letters its own dead-letter topic has ever had. It is asked for only if an owner does not report. */
  letterCount: number | null;
}

export async function surveyBrokers(cluster: Cluster): Promise<BrokerSurvey> {
  const { registry } = cluster;
  const [registered, topics] = await Promise.all([
    registeredBrokers(cluster),
    registry.children(paths.topics),
  ]);
  const brokers = await Promise.all(registered.map((broker) => surveyBroker(cluster, broker)));
  const silent = new Set(
    brokers.filter(({ vitals }) => typeof vitals === 'string').map(({ brokerId }) => brokerId),
  );
  const nodes = await readEach(registry, paths.topics, silent.size > 0 ? topics : [], codecs.topic);
  const partial = [...nodes].filter(([, node]) =>
    placesOf(node).some(({ brokerId }) => silent.has(brokerId)),
  );
  return { atMs: wallClockMs(), brokers, topics, partialTopics: partial.map(([topic]) => topic) };
}

async function surveyBroker(cluster: Cluster, broker: RegisteredBroker): Promise<SurveyedBroker> {
  const info = await checkBroker(cluster, broker);
  if (!info.up) return { ...info, vitals: info.problem as string, clockOffsetMs: 0 };
  const askedAtMs = wallClockMs();
  const answer = await orFailure(askLeader(cluster, info.brokerId, 'vitals', {}));
  if (answer instanceof MetaqError) return { ...info, vitals: answer.message, clockOffsetMs: 0 };
  const { nowMs = askedAtMs } = answer.reply;
  // Any time between the question and its answer is one that both clocks may have shown.
  const clockOffsetMs = nowMs - Math.min(Math.max(nowMs, askedAtMs), wallClockMs());
  return { ...info, vitals: answer.reply, clockOffsetMs };
}

/** Of all groups, unless `names` are given. */
export async function surveyGroups(cluster: Cluster, names?: readonly string[]): Promise<SurveyedGroup[]> {
  const groups = await describeGroups(cluster, names ?? (await cluster.registry.children(paths.groups)));
  return Promise.all(groups.map((group) => withReports(cluster, group)));
}

async function withReports(cluster: Cluster, description: CountedGroup): Promise<SurveyedGroup> {
  const { registry } = cluster;
  const { group } = description;
  const [nodes, deadLetterTopics] = await Promise.all([
    readChildren(registry, paths.retries(group), codecs.retries),
    registry.children(paths.deadLetterTopics(group)),
  ]);
  const partitions = description.partitions.map((partition) =>
    withReport(partition, partition.owner === null ? undefined : nodes.get(partition.owner)),
  );
  const ownTopic = deadLetterTopicOf(group);
  const hasSilentOwner = partitions.some(({ owner, member }) => owner !== null && !member);
  const letterCount =
    hasSilentOwner && deadLetterTopics.includes(ownTopic) ? await countWritten(cluster, ownTopic) : null;
  return { ...description, partitions, deadLetterTopics, letterCount };
}

function withReport(counted: CountedPartition, node: RetriesNode | undefined): SurveyedPartition {
  const isHere = ({ topic, partition }: Pick<Retry, 'topic' | 'partition'>): boolean =>
    partition === counted.partition && topic === counted.topic;
  const report = node?.report?.partitions.find(isHere) ?? null;
  const retry = node?.retries.find(isHere);
  // A redriven message lies behind the committed offset, and holds it where it stands.
  const holdsUp = retry && (retry.offset === counted.offset || report?.isRedriving);
  return {
    ...counted,
    member: node?.report ? { isCpuBound: node.report.isCpuBound } : null,
    report,
    retry: holdsUp ? { offset: retry.offset, attempt: retry.attempt } : null,
  };
}

async function countWritten(cluster: Cluster, topic: string): Promise<number | null> {
  const states = [...(await describeLetterLogs(cluster, [topic])).values()];
  return totalOf(states.map((state) => (typeof state === 'string' ? null : state.messagesBefore.end)));
}
