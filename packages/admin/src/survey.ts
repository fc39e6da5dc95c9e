/** The whole cluster at one look, for the dashboard and for metrics. */
import type { Cluster } from '@metaq/common/client';
import { MetaqError, type Vitals } from '@metaq/common/protocol';
import { codecs, paths, type Retry, type Tree } from '@metaq/common/registry';
import { askLeader, orFailure } from './ask.ts';
import { type BrokerInfo, listBrokers } from './brokers.ts';
import {
  type CountedGroup,
  type CountedPartition,
  describeGroups,
  type GroupDescription,
  type GroupPartition,
} from './groups.ts';
import { readChildren } from './nodes.ts';

export interface SurveyedBroker extends BrokerInfo {
  /** Those of its leader, or why there are none. */
  vitals: Vitals | string;
}

export interface BrokerSurvey {
  brokers: SurveyedBroker[];
  /** Also those whose brokers are all down. */
  topics: string[];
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
  const [infos, topics] = await Promise.all([listBrokers(cluster), cluster.registry.children(paths.topics)]);
  const brokers = infos.map(async (info) => {
    const answer = await orFailure(askLeader(cluster, info.brokerId, 'vitals', {}));
    return { ...info, vitals: answer instanceof MetaqError ? answer.message : answer.reply };
  });
  return { brokers: await Promise.all(brokers), topics };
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
