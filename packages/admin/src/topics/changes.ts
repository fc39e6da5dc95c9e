import type { ClusterClient } from '@metaq/common/client';
import { isPlainObject, MetaqError, quote } from '@metaq/common/protocol';
import {
  forgetTopicInGroups,
  ignoreRefusal,
  paths,
  removeTree,
  type TopicNode,
} from '@metaq/common/zookeeper';
import { type Execution, readExecute } from '../execution.ts';
import { checkIdle } from '../groups/changes.ts';
import { totalOf } from '../queries/log-states.ts';
import { readBrokerIds, readTopic } from '../queries/nodes.ts';
import { askAnyLeader, askLeader, orFailure } from '../queries/requests.ts';
import { brokersOf, describeTopic, type TopicDescription } from './describe.ts';

/** These are the keys of a [topic] section, except `dataPath`, and `totalPartitions`. `null` makes a key follow server.ini again. */
export interface TopicSettings {
  /** The number of partitions on each broker. */
  numPartitions?: number | string | null;
  /** Makes a new topic fixed, with this many partitions in all, or grows a fixed one. It excludes `numPartitions`. */
  totalPartitions?: number | string;
  deletePolicy?: string | null;
  deleteWhen?: string | null;
  retentionBytes?: number | string | null;
  /** The largest value that the topic takes, up to 64 MiB. It may be above or below the broker's limit. */
  maxMessageSize?: number | string | null;
  acceptPublish?: boolean | string | null;
  acceptSubscribe?: boolean | string | null;
}

export interface TopicChange extends TopicDescription {
  /** The brokers that have not applied the change yet. One that is down applies it when it starts. */
  pending: { brokerId: number; problem: string }[];
}

export interface TopicDeletion extends TopicChange {
  executed: boolean;
  /** Delayed messages and those of unfinished transactions are deleted too, and `messages` does not count them. */
  delayedMessages: number | null;
  transactionMessages: number | null;
}

export async function configureTopic(
  cluster: ClusterClient,
  topic: string,
  settings: TopicSettings,
  { isNew }: { isNew: boolean },
): Promise<TopicChange> {
  if (!isPlainObject(settings))
    throw new MetaqError('INVALID_OPTION', "A topic's settings must be an object.");
  const texts = Object.entries(settings).flatMap(([key, value]) =>
    value === undefined ? [] : [[key, value === null ? null : String(value)]],
  );
  if (!isNew) await readTopic(cluster.registry, topic);
  if (!isNew && texts.length === 0) throw new MetaqError('INVALID_OPTION', 'No setting to change was given.');
  await askAnyLeader(cluster, 'configureTopic', { topic, isNew, settings: Object.fromEntries(texts) });
  const pending = await syncBrokers(cluster, topic);
  return { ...(await describeTopic(cluster, topic)), pending };
}

export async function deleteTopic(
  cluster: ClusterClient,
  topic: string,
  given?: Execution,
): Promise<TopicDeletion> {
  const execute = readExecute('deleteTopic', given);
  const { registry } = cluster;
  const node = await readTopic(registry, topic);
  const { id: topicId } = node;
  const [stored, waiting, groups] = await Promise.all([
    describeTopic(cluster, topic),
    countWaiting(cluster, node),
    registry.children(paths.groups),
  ]);
  const description = { ...stored, ...waiting };
  // A running member would go on committing offsets, which a new topic of the same name would inherit.
  await Promise.all(groups.map((group) => checkIdle(registry, group, [topic])));
  if (!execute) return { ...description, pending: [], executed: false };

  // The offsets are deleted first. An interruption then makes groups reread this topic, never skip part of a new one.
  await askAnyLeader(cluster, 'syncTopic', { topic });
  await forgetTopicInGroups(registry, topic).catch(ignoreRefusal('not-empty'));
  await askAnyLeader(cluster, 'deleteTopic', { topic, topicId }).catch((cause) => {
    const text = `The offsets in ${quote(topic)} are gone, but the topic may not be. Delete it again. ${cause.message}`;
    throw cause instanceof MetaqError
      ? new MetaqError(cause.code, text, { cause, outcome: cause.outcome })
      : cause;
  });
  // A Kafka client that is no member may have committed meanwhile. Now that the topic is gone, it cannot.
  await forgetTopicInGroups(registry, topic).catch(ignoreRefusal('not-empty'));
  await removeTree(registry, paths.pastRedrivesIn(topicId));
  return { ...description, pending: await syncBrokers(cluster, topic), executed: true };
}

async function countWaiting(
  cluster: ClusterClient,
  node: TopicNode,
): Promise<Pick<TopicDeletion, 'delayedMessages' | 'transactionMessages'>> {
  const requests = brokersOf(node).map((id) => askLeader(cluster, id, 'countWaiting', { topicId: node.id }));
  const answers = await Promise.all(requests.map(orFailure));
  const total = (kind: 'delayed' | 'inTransactions'): number | null =>
    totalOf(answers.map((answer) => (answer instanceof MetaqError ? null : answer.reply[kind])));
  return { delayedMessages: total('delayed'), transactionMessages: total('inTransactions') };
}

/** Asks each broker to apply the topic's node in ZooKeeper now, and lists the brokers that did not. */
async function syncBrokers(cluster: ClusterClient, topic: string): Promise<TopicChange['pending']> {
  const answers = (await readBrokerIds(cluster.registry)).map(async (brokerId) => {
    const answer = await orFailure(askLeader(cluster, brokerId, 'syncTopic', { topic }));
    return answer instanceof MetaqError ? [{ brokerId, problem: answer.message }] : [];
  });
  const pending = (await Promise.all(answers)).flat();
  await cluster.registry.sync();
  return pending;
}
