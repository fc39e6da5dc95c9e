/** Takes a snapshot of all brokers or all groups, for the dashboard and for metrics. */

import { wallClockMs } from '@metaq/common/async';
import type { ClusterClient } from '@metaq/common/client';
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
import { type BrokerInfo, listBrokers } from './brokers/describe.ts';
import { describeLetterLogs } from './dead-letters/logs.ts';
import { type CountedGroup, type CountedPartition, describeGroups } from './groups/describe.ts';
import { totalOf } from './queries/log-states.ts';
import { locationsOf, readChildren } from './queries/nodes.ts';
import { askLeader, orFailure } from './queries/requests.ts';

export interface SurveyedBroker extends BrokerInfo {
  /** The statistics of the broker's leader, or a sentence that says why they are unavailable. */
  stats: ReplicaStats | string;
  /** The least amount by which the leader's clock is ahead of this process's clock. It is 0 if that is not known. */
  clockOffsetMs: number;
}

export interface BrokerSurvey {
  /** When the snapshot ended, by this process's clock. */
  atMs: number;
  brokers: SurveyedBroker[];
  /** The list includes topics whose brokers are all down. */
  topics: string[];
  /** The topics that have partitions on a broker that gave no statistics. */
  partialTopics: string[];
}

export interface SurveyedPartition extends CountedPartition {
  /** What the partition's owner reports about itself and about the partition. A 0.1.0 member reports neither. */
  member: Pick<MemberReport, 'isCpuBound'> | null;
  report: PartitionReport | null;
  /** The failed message that blocks the committed offset, if there is one. */
  retry: Pick<Retry, 'offset' | 'attempt'> | null;
}

export interface SurveyedGroup extends CountedGroup {
  partitions: SurveyedPartition[];
  deadLetterTopics: string[];
  /** How many letters the group's dead-letter topic has ever had. It is read only if an owner sends no reports. */
  letterCount: number | null;
}

export async function surveyBrokers(cluster: ClusterClient, clock = wallClockMs): Promise<BrokerSurvey> {
  const { registry } = cluster;
  const [infos, topics] = await Promise.all([listBrokers(cluster), registry.children(paths.topics)]);
  const brokers = await Promise.all(infos.map((info) => surveyBroker(cluster, info, clock)));
  const silent = new Set(
    brokers.filter(({ stats }) => typeof stats === 'string').map(({ brokerId }) => brokerId),
  );
  const nodes = await readChildren(registry, paths.topics, codecs.topic, silent.size > 0 ? topics : []);
  const partial = [...nodes].filter(([, node]) =>
    locationsOf(node).some(({ brokerId }) => silent.has(brokerId)),
  );
  return { atMs: clock(), brokers, topics, partialTopics: partial.map(([topic]) => topic) };
}

async function surveyBroker(
  cluster: ClusterClient,
  info: BrokerInfo,
  clock: () => number,
): Promise<SurveyedBroker> {
  if (!info.up) return { ...info, stats: info.problem as string, clockOffsetMs: 0 };
  const askedAtMs = clock();
  const answer = await orFailure(askLeader(cluster, info.brokerId, 'vitals', {}));
  if (answer instanceof MetaqError) return { ...info, stats: answer.message, clockOffsetMs: 0 };
  const { nowMs = askedAtMs } = answer.reply;
  // A broker's time that falls between the request and the reply is consistent with both clocks being equal.
  const clockOffsetMs = nowMs - Math.min(Math.max(nowMs, askedAtMs), clock());
  return { ...info, stats: answer.reply, clockOffsetMs };
}

/** Takes a snapshot of the named groups, or of all groups, together with their members' reports. */
export async function surveyGroups(
  cluster: ClusterClient,
  names?: readonly string[],
): Promise<SurveyedGroup[]> {
  const groups = await describeGroups(cluster, names ?? (await cluster.registry.children(paths.groups)));
  return Promise.all(groups.map((group) => withReports(cluster, group)));
}

async function withReports(cluster: ClusterClient, description: CountedGroup): Promise<SurveyedGroup> {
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
  // A redriven message has an older offset than the committed one, but retrying it blocks the partition too.
  const holdsUp = retry && (retry.offset === counted.offset || report?.isRedriving);
  return {
    ...counted,
    member: node?.report ? { isCpuBound: node.report.isCpuBound } : null,
    report,
    retry: holdsUp ? { offset: retry.offset, attempt: retry.attempt } : null,
  };
}

async function countWritten(cluster: ClusterClient, topic: string): Promise<number | null> {
  const states = [...(await describeLetterLogs(cluster, [topic])).values()];
  return totalOf(states.map((state) => (typeof state === 'string' ? null : state.messagesBefore.end)));
}
