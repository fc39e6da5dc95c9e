/** Creates, alters and deletes a topic's node in ZooKeeper, which every broker watches. */
import { randomInt } from 'node:crypto';
import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import {
  codecs,
  isRefused,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
  updateNode,
} from '@metaq/common/zookeeper';
import type { Clock } from '../../clock.ts';
import { withChanges } from '../../config/topic-overrides.ts';
import type { HostedTopics } from '../../topics/hosted-topics.ts';

export interface TopicChange {
  topic: string;
  isNew: boolean;
  /** The keys and values are those of server.ini. A `null` removes the topic's own value. */
  settings: Record<string, string | null>;
}

export async function configureTopic(
  registry: Registry,
  topics: HostedTopics,
  clock: Clock,
  { topic, isNew, settings }: TopicChange,
): Promise<void> {
  checkName('topic', topic);
  const id = randomInt(1, 2 ** 48);
  await updateNode(registry, paths.topic(topic), codecs.topic, (node) => {
    if (node?.id === id) return undefined;
    if (node && isNew)
      throw new MetaqError(
        'TOPIC_EXISTS',
        `Topic ${quote(topic)} exists already. "metaq topics alter" changes it.`,
      );
    if (!node && !isNew) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)}.`);
    const overrides = {
      // The revision follows the clock, so that it exceeds any that brokers remember from a node that ZooKeeper lost.
      revision: Math.max(clock.nowMs(), (node?.overrides?.revision ?? 0) + 1),
      isEverywhere: isNew || node?.overrides?.isEverywhere === true,
      values: withChanges(node?.overrides?.values ?? {}, settings),
    };
    topics.checkRoomFor([{ name: topic, overrides }]);
    return { id, brokers: {}, ...node, overrides };
  });
}

/** Returns false if the topic was deleted before. The id keeps a repeated call from deleting a topic that was created again. */
export async function deleteTopic(registry: Registry, topic: string, topicId: number): Promise<boolean> {
  checkName('topic', topic);
  await registry.ensure(paths.deletedTopics);
  return repeatIfLost(async () => {
    for (;;) {
      const [, node] = await Promise.all([
        registry.sync(),
        readNode(registry, paths.topic(topic), codecs.topic),
      ]);
      if (node?.value.id !== topicId) {
        if (await registry.read(paths.deletedTopic(topicId))) return false;
        throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)} with the id ${topicId}.`);
      }
      try {
        await registry.transact([
          { type: 'remove', path: paths.topic(topic), version: node.version },
          { type: 'create', path: paths.deletedTopic(topicId), data: topic },
        ]);
        return true;
      } catch (error) {
        if (!isRefused(error, 'bad-version', 'no-node')) throw error;
      }
    }
  });
}
