import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { inParallel } from '@metaq/common/async';
import { checkName, hasCode, MetaqError, quote } from '@metaq/common/protocol';
import { DEAD_LETTER_SETTINGS } from '@metaq/common/records';
import {
  checkNoNativeMembers,
  codecs,
  forgetTopicInGroups,
  ignoreRefusal,
  isRefused,
  paths,
  readNode,
  removeTree,
  repeatIfLost,
  type TopicNode,
  updateNode,
} from '@metaq/common/zookeeper';
import type { TopicView } from '../../cluster/cluster-view.ts';
import { type Placement, withTotalPartitions } from '../../cluster/fixed-topics.ts';
import { replaceLostPartitions } from '../../cluster/lost-partitions.ts';
import {
  declaredTopics,
  defaultTopicSettings,
  type ResolvedTopicSettings,
  topicSettings,
} from '../../config/index.ts';
import { settingsInEffect, takeTotalPartitions, withChanges } from '../../config/topic-overrides.ts';
import { minInSyncOf } from '../../replication/core/replica-set-state.ts';
import type { Principal } from '../../security/principal.ts';
import { maxMessageBytesOf, segmentBytesOf } from '../../topics/hosted-topic.ts';
import type { ApiOptions } from '../options.ts';

/** The keys and values are those of server.ini, and `totalPartitions`. A `null` removes the topic's own value. */
export type SettingChanges = Record<string, string | null>;

export interface TopicChangeRequest extends Placement {
  topic: string;
  isNew: boolean;
  settings: SettingChanges;
  /** A dry run makes every check, and stores nothing. */
  isDryRun?: boolean;
}

/** Describes a topic's settings as they are, or would be, on this broker. */
export interface TopicSettingsInEffect extends ResolvedTopicSettings {
  /** Lists the keys that the topic sets itself. The others come from server.ini. */
  ownKeys: string[];
  minInSync: number;
  maxMessageBytes: number;
  segmentBytes: number;
}

/** Describes what a topic gets on this broker if it sets nothing, and has no section in server.ini. */
export interface TopicDefaults extends TopicSettingsInEffect {
  /** Whether server.ini has a pattern, and so lets a topic be created by its first use. */
  createsTopics: boolean;
  replicas: number;
  totalPartitions: number;
}

const PARALLEL_REQUESTS = 32;

/** Creates, alters and deletes topics. Any replica may write a topic's node in ZooKeeper, which every broker watches. */
export class TopicAdmin {
  readonly #options: ApiOptions;

  constructor(options: ApiOptions) {
    this.#options = options;
  }

  /** A member of a group needs no admin right to create a topic with exactly the settings of a dead-letter topic. */
  async configure(principal: Principal, request: TopicChangeRequest): Promise<TopicNode> {
    const isForDeadLetters =
      request.isNew && isDeepStrictEqual({ ...request.settings }, DEAD_LETTER_SETTINGS);
    if (isForDeadLetters && principal.hasGroups) principal.checkPublish(request.topic);
    else principal.checkAdmin('create or alter topics');
    return this.#configure(request);
  }

  /** Creates a fixed topic for a Kafka client, if server.ini allows the name. Resolves to whether the topic exists. */
  async createOnFirstUse(principal: Principal, topic: string): Promise<boolean> {
    const { topics, cluster } = this.#options;
    principal.checkUse(topic);
    if (!topicSettings(topics.config, topic)) return false;
    cluster.checkConnected();
    const settings = { totalPartitions: String(this.defaultTotalOf(topic)) };
    await this.#configure({ topic, isNew: true, settings }).catch((error) => {
      if (!hasCode(error, 'TOPIC_EXISTS')) throw error;
    });
    await cluster.refresh();
    return true;
  }

  /** Unless it is told otherwise, a new fixed topic gets as many partitions as an elastic one would have now. */
  defaultTotalOf(topic: string | undefined): number {
    const { topics, cluster } = this.#options;
    const { numPartitions } = (topic && topicSettings(topics.config, topic)) || topics.config.system;
    return numPartitions * Math.max(1, cluster.loadsFor(topic ?? '').size);
  }

  /** Resolves to whether the topic had partitions on a broker that has left, which new ones have now replaced. */
  replaceLostPartitions(topic: TopicView): Promise<boolean> {
    const { registry, cluster, errors } = this.#options;
    return replaceLostPartitions(registry, cluster, topic).catch((error) => {
      // The topic's other partitions can be used meanwhile, and the next request tries again.
      errors.asFailure(error);
      return false;
    });
  }

  /** Without a node, this gives the settings that a new topic of this name would start with. */
  settingsOf(principal: Principal, topic: string, node: TopicNode | undefined): TopicSettingsInEffect {
    const { config } = this.#options.topics;
    principal.checkUse(topic);
    const values = node?.overrides?.values ?? {};
    // The topic's own settings are shown even if this broker does not host it.
    const overrides = { revision: 0, isEverywhere: true, values };
    const settings = settingsInEffect(config, topic, overrides) as ResolvedTopicSettings;
    return {
      ...this.#describe(settings, Object.keys(values)),
      maxMessageBytes: maxMessageBytesOf(config, { name: topic, overrides }),
    };
  }

  defaults(principal: Principal): TopicDefaults {
    const { topics, cluster, settings } = this.#options;
    const { config } = topics;
    principal.checkAdmin("read a broker's settings");
    return {
      ...this.#describe(defaultTopicSettings(config), []),
      createsTopics: config.topics.size > declaredTopics(config).length,
      replicas: cluster.broker(settings.brokerId)?.replicas.length ?? 1,
      totalPartitions: this.defaultTotalOf(undefined),
    };
  }

  /** Resolves when this broker has acted on what ZooKeeper says of the topic. */
  sync(principal: Principal, topic: string): Promise<void> {
    principal.checkAdmin('change topics');
    this.#options.replication.checkLeading();
    return this.#options.listing.sync(topic);
  }

  /**
   * Deletes a topic and every group's offsets in it, for a client that cannot reach ZooKeeper. Kafka's consumers may be
   * reading it, as in Kafka. Native ones may not, because nothing would stop them from committing afterwards.
   */
  async deleteWithOffsets(principal: Principal, topic: string, topicId: number): Promise<void> {
    const { registry } = this.#options;
    principal.checkAdmin('delete topics');
    const groups = await repeatIfLost(() => registry.children(paths.groups));
    await inParallel(groups, PARALLEL_REQUESTS, (group) => checkNoNativeMembers(registry, group, [topic]));
    // The offsets go first, or a crash would leave them to a later topic of the same name.
    await forgetTopicInGroups(registry, topic).catch(ignoreRefusal('not-empty'));
    await this.delete(principal, topic, topicId);
    // Kafka's consumers could commit until the topic was gone.
    await forgetTopicInGroups(registry, topic).catch(ignoreRefusal('not-empty'));
    await removeTree(registry, paths.pastRedrivesIn(topicId));
  }

  /** The id keeps a repeated request from deleting a topic that has been created again under the same name. */
  async delete(principal: Principal, topic: string, topicId: number): Promise<void> {
    const { registry, logger } = this.#options;
    principal.checkAdmin('delete topics');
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

  #describe(settings: ResolvedTopicSettings, ownKeys: string[]): TopicSettingsInEffect {
    const { settings: system, cluster } = this.#options;
    const set = cluster.broker(system.brokerId)?.set;
    return {
      ...settings,
      ownKeys,
      minInSync: set ? minInSyncOf(set, system) : 1,
      maxMessageBytes: system.maxMessageSize,
      segmentBytes: Math.round(segmentBytesOf(system, settings)),
    };
  }

  async #configure({
    topic,
    isNew,
    settings,
    isDryRun,
    ...placement
  }: TopicChangeRequest): Promise<TopicNode> {
    const { registry, topics, cluster, clock } = this.#options;
    checkName('topic', topic);
    const { totalPartitions, changes } = takeTotalPartitions(settings);
    if (totalPartitions !== undefined) await cluster.refresh();
    const id = randomInt(1, 2 ** 48);
    let changed: TopicNode | undefined;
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
        values: withChanges(node?.overrides?.values ?? {}, changes),
      };
      const request = { ...placement, topic, isNew, totalPartitions };
      changed = withTotalPartitions({ id, brokers: {}, ...node, overrides }, request, cluster);
      topics.checkRoomFor([{ ...changed, name: topic }]);
      return isDryRun ? undefined : changed;
    });
    return changed as TopicNode;
  }
}
