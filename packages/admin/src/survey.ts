/** The whole cluster at one look, for the dashboard and for metrics. */
import type { Cluster } from '@metaq/common/client';
import { MetaqError, type Vitals } from '@metaq/common/protocol';
import { codecs, paths, type Retry, type Tree } from '@metaq/common/registry';
import { wallClockMs } from '@metaq/common/timers';
import { askLeader, orFailure } from './ask.ts';
import { type BrokerInfo, checkBroker, type RegisteredBroker, registeredBrokers } from './brokers.ts';
import {
  type CountedGroup,
  type CountedPartition,
  describeGroups,
  type GroupDescription,
  type GroupPartition,
} from './groups.ts';
import { placesOf, readChildren, readEach } from './nodes.ts';

export interface SurveyedBroker extends BrokerInfo {
  /** Those of its leader, or why there are none. */
  vitals: Vitals | string;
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
  /** Its owner's last failed attempt, if the committed offset has yet to pass that message. */
  retry: Pick<Retry, 'offset' | 'attempt'> | null;
}

export interface SurveyedGroup extends GroupDescription {
  partitions: SurveyedPartition[];
  deadLetterTopics: string[];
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

export async function surveyGroups(cluster: Cluster): Promise<SurveyedGroup[]> {
  const { registry } = cluster;
  const groups = await describeGroups(cluster, await registry.children(paths.groups));
  return Promise.all(groups.map((group) => withFailures(registry, group)));
}

async function withFailures(tree: Tree, description: CountedGroup): Promise<SurveyedGroup> {
  const { group, partitions } = description;
  const [notes, deadLetterTopics] = await Promise.all([
    readChildren(tree, paths.retries(group), codecs.retries),
    tree.children(paths.deadLetterTopics(group)),
  ]);
  const retryIn = ({ topic, partition, owner, offset }: GroupPartition): SurveyedPartition['retry'] => {
    const retries = owner === null ? [] : (notes.get(owner)?.retries ?? []);
    const retry = retries.find((each) => each.topic === topic && each.partition === partition);
    return retry && retry.offset >= (offset ?? 0) ? { offset: retry.offset, attempt: retry.attempt } : null;
  };
  return {
    ...description,
    partitions: partitions.map((partition) => ({ ...partition, retry: retryIn(partition) })),
    deadLetterTopics,
  };
}
