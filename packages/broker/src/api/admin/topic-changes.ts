/** An operator's changes to a topic's node. Any leader makes them, and every broker follows the node. */
import { randomInt } from 'node:crypto';
import { checkName, MetaqError, quote, type RequestOf } from '@metaq/common/protocol';
import { codecs, isRefused, paths, readNode, repeatIfLost, updateNode } from '@metaq/common/zookeeper';
import { withChanges } from '../../config/topic-overrides.ts';
import type { Service } from '../service.ts';

export async function configureTopic(
  { registry, topics, clock }: Service,
  { topic, isNew, settings }: RequestOf<'configureTopic'>,
): Promise<void> {
  checkName('topic', topic);
  const id = randomInt(1, 2 ** 48);
  const exists = (): Error =>
    new MetaqError('TOPIC_EXISTS', `Topic ${quote(topic)} exists already. "metaq topics alter" changes it.`);
  await updateNode(registry, paths.topic(topic), codecs.topic, (node) => {
    if (node?.id === id) return undefined;
    if (node && isNew) throw exists();
    if (!node && !isNew) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)}.`);
    const overrides = {
      // By the clock too, so that it passes what brokers remember of a node that was lost.
      revision: Math.max(clock.nowMs(), (node?.overrides?.revision ?? 0) + 1),
      isEverywhere: isNew || node?.overrides?.isEverywhere === true,
      values: withChanges(node?.overrides?.values ?? {}, settings),
    };
    topics.checkRoomFor([{ name: topic, overrides }]);
    return { id, brokers: {}, ...node, overrides };
  });
}

/** It names the id, so that a repeat cannot take a topic that has been created again. */
export async function deleteTopic(
  { registry, logger }: Service,
  { topic, topicId }: RequestOf<'deleteTopic'>,
): Promise<void> {
  checkName('topic', topic);
  await registry.ensure(paths.deletedTopics);
  await repeatIfLost(async () => {
    for (;;) {
      const [, node] = await Promise.all([
        registry.sync(),
        readNode(registry, paths.topic(topic), codecs.topic),
      ]);
      if (node?.value.id !== topicId) {
        if (await registry.read(paths.deletedTopic(topicId))) return;
        throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)} with the id ${topicId}.`);
      }
      try {
        await registry.transact([
          { type: 'remove', path: paths.topic(topic), version: node.version },
          { type: 'create', path: paths.deletedTopic(topicId), data: topic },
        ]);
        return logger.info({ topic }, 'An operator has deleted a topic');
      } catch (error) {
        if (!isRefused(error, 'bad-version', 'no-node')) throw error;
      }
    }
  });
}
