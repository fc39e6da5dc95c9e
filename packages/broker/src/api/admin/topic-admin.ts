import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS } from '@metaq/common/records';
import { codecs, isRefused, paths, readNode, repeatIfLost, updateNode } from '@metaq/common/zookeeper';
import { withChanges } from '../../config/topic-overrides.ts';
import type { Principal } from '../../security/principal.ts';
import type { ApiOptions } from '../options.ts';

export interface TopicChangeRequest {
  topic: string;
  isNew: boolean;
  /** The keys and values are those of server.ini. A `null` removes the topic's own value. */
  settings: Record<string, string | null>;
}

/** Creates, alters and deletes topics. Any leader may write a topic's node in ZooKeeper, which every broker watches. */
export class TopicAdmin {
  readonly #options: ApiOptions;

  constructor(options: ApiOptions) {
    this.#options = options;
  }

  /** A member of a group needs no admin right to create a topic with exactly the settings of a dead-letter topic. */
  async configure(principal: Principal, { topic, isNew, settings }: TopicChangeRequest): Promise<void> {
    const { registry, topics, replication, clock } = this.#options;
    const isForDeadLetters = isNew && isDeepStrictEqual({ ...settings }, DEAD_LETTER_SETTINGS);
    if (isForDeadLetters && principal.hasGroups) principal.checkPublish(topic);
    else principal.checkAdmin('create or alter topics');
    replication.checkLeading();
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

  /** Resolves when this broker has acted on what ZooKeeper says of the topic. */
  sync(principal: Principal, topic: string): Promise<void> {
    principal.checkAdmin('change topics');
    this.#options.replication.checkLeading();
    return this.#options.listing.sync(topic);
  }

  /** The id keeps a repeated request from deleting a topic that has been created again under the same name. */
  async delete(principal: Principal, topic: string, topicId: number): Promise<void> {
    const { registry, replication, logger } = this.#options;
    principal.checkAdmin('delete topics');
    replication.checkLeading();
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
}
