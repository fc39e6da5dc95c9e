import { isDeepStrictEqual } from 'node:util';
import { hasCode, quote } from '@metaq/common/protocol';
import { codecs, paths, type Registry, updateNode } from '@metaq/common/zookeeper';
import { type BrokerConfig, declaredTopics, defaultTopicSettings, publishRulesOf } from '../config/index.ts';
import { differences, type Reloadable } from '../config/reload.ts';
import type { HostedTopicSync } from './hosted-topic-sync.ts';
import type { HostedTopics } from './hosted-topics.ts';

/** Reloads the [topic] sections, and what topics inherit from [system]. */
export function topicReload(topics: HostedTopics, listing: HostedTopicSync, registry: Registry): Reloadable {
  return {
    covers: ['[topic]', ...Object.keys(inherited(topics.config))],
    prepare(read) {
      const config = withTopicsOf(read, topics.config);
      const names = [...topics.catalog.map(({ name }) => name), ...declaredTopics(config)];
      topics.checkRoomFor(
        names.map((name) => ({ name })),
        config,
      );
      return {
        changes: changesBetween(topics.config, config),
        async apply() {
          if (!isDeepStrictEqual(publishRulesOf(config), publishRulesOf(topics.config)))
            await announcePublishRules(registry, config);
          await topics.reconfigure(config);
          // A follower cannot announce topics, and need not: it learns of new ones from its leader.
          await listing.relist().catch((error) => hasCode(error, 'NOT_LEADER') || Promise.reject(error));
        },
      };
    },
  };
}

async function announcePublishRules(registry: Registry, config: BrokerConfig): Promise<void> {
  const { brokerId, replicaId } = config.system;
  const acceptPublish = publishRulesOf(config);
  await updateNode(registry, paths.replicaSet(brokerId), codecs.replicaSet, (set) => {
    const member = set?.members[replicaId];
    return member && { ...set, members: { ...set.members, [replicaId]: { ...member, acceptPublish } } };
  });
}

function inherited(config: BrokerConfig): object {
  const { dataPath: _, refusedGroups: __, ...settings } = defaultTopicSettings(config);
  return settings;
}

/** The broker's own `dataPath` stays until a restart, so topics that inherit it keep to it too. */
function withTopicsOf(read: BrokerConfig, running: BrokerConfig): BrokerConfig {
  const { dataPath } = running.system;
  const topics = Array.from(
    read.topics,
    ([name, topic]) =>
      [name, topic.dataPath === read.system.dataPath ? { ...topic, dataPath } : topic] as const,
  );
  return { ...running, system: { ...running.system, ...inherited(read) }, topics: new Map(topics) };
}

function changesBetween(before: BrokerConfig, after: BrokerConfig): string[] {
  const sections = differences(Object.fromEntries(before.topics), Object.fromEntries(after.topics)).map(
    (name) => {
      const [old, fresh] = [before.topics.get(name), after.topics.get(name)];
      const change = old && fresh ? differences(old, fresh).join(', ') : fresh ? 'added' : 'removed';
      return `topic ${quote(name)}: ${change}`;
    },
  );
  return [...differences(inherited(before), inherited(after)), ...sections];
}
