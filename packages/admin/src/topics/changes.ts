import { A_FLAG, type Cluster, readOptions } from '@metaq/common/client';
import { isPlainObject, MetaqError, quote } from '@metaq/common/protocol';
import { forgetTopic, paths, removeTree, type TopicNode } from '@metaq/common/zookeeper';
import { checkIdle } from '../groups/changes.ts';
import { totalOf } from '../queries/log-states.ts';
import { readTopic } from '../queries/nodes.ts';
import { askAnyLeader, askLeader, orFailure } from '../queries/requests.ts';
import { brokersOf, describeTopic, type TopicDescription } from './describe.ts';

/** The keys of a [topic] section of server.ini, but for `dataPath`. `null` hands a key back to that file. */
export interface TopicSettings {
  /** On each broker. */
  numPartitions?: number | string | null;
  deletePolicy?: string | null;
  deleteWhen?: string | null;
  retentionBytes?: number | string | null;
  acceptPublish?: boolean | string | null;
  acceptSubscribe?: boolean | string | null;
}

export interface Execution {
  /** Without it, the call changes nothing, and its result says what it would do. */
  execute?: boolean | undefined;
}

export interface TopicChange extends TopicDescription {
  /** Brokers that have not taken the change yet. One that is down takes it when it starts. */
  pending: { brokerId: number; problem: string }[];
}

export interface TopicDeletion extends TopicChange {
  executed: boolean;
  /** Messages that go too, and that `messages` does not count: delayed ones, and those of unfinished transactions. */
  delayedMessages: number | null;
  transactionMessages: number | null;
}

export async function configureTopic(
  cluster: Cluster,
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
  const pending = await spread(cluster, topic);
  return { ...(await describeTopic(cluster, topic)), pending };
}

export async function deleteTopic(
  cluster: Cluster,
  topic: string,
  given?: Execution,
): Promise<TopicDeletion> {
  const options = readOptions('deleteTopic', given, { execute: A_FLAG });
  const { registry } = cluster;
  const node = await readTopic(registry, topic);
  const { id: topicId } = node;
  const [stored, waiting, groups] = await Promise.all([
    describeTopic(cluster, topic),
    countWaiting(cluster, node),
    registry.children(paths.groups),
  ]);
  const description = { ...stored, ...waiting };
  // A member would go on committing, and a topic made again would inherit that.
  await Promise.all(groups.map((group) => checkIdle(registry, group, [topic])));
  if (!options.execute) return { ...description, pending: [], executed: false };

  // Offsets go first. If this is cut short, groups read the topic again; the other way round, they would skip a new one.
  await askAnyLeader(cluster, 'syncTopic', { topic });
  await Promise.all(groups.map((group) => forgetTopic(registry, group, topic)));
  await askAnyLeader(cluster, 'deleteTopic', { topic, topicId }).catch((cause) => {
    const text = `The offsets in ${quote(topic)} are gone, but the topic may not be. Delete it again. ${cause.message}`;
    throw cause instanceof MetaqError
      ? new MetaqError(cause.code, text, { cause, outcome: cause.outcome })
      : cause;
  });
  await removeTree(registry, paths.pastRedrivesIn(topicId));
  return { ...description, pending: await spread(cluster, topic), executed: true };
}

async function countWaiting(
  cluster: Cluster,
  node: TopicNode,
): Promise<Pick<TopicDeletion, 'delayedMessages' | 'transactionMessages'>> {
  const answers = await Promise.all(
    brokersOf(node).map((id) => orFailure(askLeader(cluster, id, 'countWaiting', { topicId: node.id }))),
  );
  const counts = answers.map((answer) => (answer instanceof MetaqError ? undefined : answer.reply));
  return {
    delayedMessages: totalOf(counts.map((count) => count?.delayed ?? null)),
    transactionMessages: totalOf(counts.map((count) => count?.inTransactions ?? null)),
  };
}

/** Waits for each broker to act on what the registry says of the topic. */
async function spread(cluster: Cluster, topic: string): Promise<TopicChange['pending']> {
  const ids = (await cluster.registry.children(paths.replicaSets)).map(Number).sort((a, b) => a - b);
  const answers = await Promise.all(
    ids.map((id) => orFailure(askLeader(cluster, id, 'syncTopic', { topic }))),
  );
  await cluster.registry.sync();
  return ids.flatMap((brokerId, at) => {
    const answer = answers[at];
    return answer instanceof MetaqError ? [{ brokerId, problem: answer.message }] : [];
  });
}
