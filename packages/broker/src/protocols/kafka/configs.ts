/** Translates between Kafka's configs and our settings. */
import { MAX_MESSAGE_BYTES, MetaqError, quote } from '@metaq/common/protocol';
import type { SettingChanges, TopicDefaults, TopicSettingsInEffect } from '../../api/admin/topic-admin.ts';
import { FOR_EVER_MS, UNLIMITED_BYTES } from '../../api/metadata.ts';
import { hintForKafkaKey } from '../../config/keys.ts';
import { type DeletePolicy, deletePolicyText } from '../../config/values.ts';

/** These are Kafka's numbers for the types of values, and for where a value comes from. */
const TYPES = { boolean: 1, string: 2, int: 3, long: 5, list: 7 } as const;
const SOURCES = { topic: 1, serverIni: 4, default: 5 } as const;

interface Config<Settings> {
  type: keyof typeof TYPES;
  read(settings: Settings): string | number | boolean;
}

interface TopicConfig extends Config<TopicSettingsInEffect> {
  /** A config that can be changed names the setting that holds it, and converts its values. */
  stored?: { key: string; max?: number; write(value: number, settings: TopicSettingsInEffect): string };
  /** Any other is accepted only if it asks for what we do anyway. By default, that is the value that `read` gives. */
  accepts?(text: string, settings: TopicSettingsInEffect): boolean;
}

export interface DescribedConfig {
  name: string;
  value: string;
  isReadOnly: boolean;
  isDefault: boolean;
  source: number;
  isList: boolean;
  type: number;
}

const MAX_INT64 = '9223372036854775807';

function always(type: keyof typeof TYPES, value: string | number | boolean): Config<unknown> {
  return { type, read: () => value };
}

const retentionMs: Config<{ deletePolicy: DeletePolicy }> = {
  type: 'long',
  read: ({ deletePolicy: { ageMs } }) => (ageMs < FOR_EVER_MS ? ageMs : -1),
};
const retentionBytes: Config<{ retentionBytes: number | undefined }> = {
  type: 'long',
  read: ({ retentionBytes = UNLIMITED_BYTES }) => (retentionBytes < UNLIMITED_BYTES ? retentionBytes : -1),
};

const TOPIC_CONFIGS = new Map(
  Object.entries<TopicConfig>({
    'cleanup.policy': always('list', 'delete'),
    'compression.type': always('string', 'producer'),
    'flush.messages': always('long', 1),
    'flush.ms': always('long', 0),
    'max.message.bytes': {
      type: 'int',
      read: ({ maxMessageBytes }) => maxMessageBytes,
      stored: { key: 'maxMessageSize', max: MAX_MESSAGE_BYTES, write: String },
    },
    'message.timestamp.after.max.ms': always('long', MAX_INT64),
    'message.timestamp.before.max.ms': always('long', MAX_INT64),
    'message.timestamp.type': always('string', 'CreateTime'),
    'min.insync.replicas': {
      type: 'int',
      read: ({ minInSync }) => minInSync,
      // A write that is on more replicas than were asked for keeps the promise.
      accepts: (text, { minInSync }) => /^[1-9]\d*$/.test(text) && Number(text) <= minInSync,
    },
    preallocate: always('boolean', false),
    'remote.storage.enable': always('boolean', false),
    'retention.bytes': {
      ...retentionBytes,
      stored: {
        key: 'retentionBytes',
        write: (bytes) => String(Math.min(bytes, UNLIMITED_BYTES)),
      },
    },
    'retention.ms': {
      ...retentionMs,
      stored: {
        key: 'deletePolicy',
        // A topic that is archived stays so.
        write: (ms, { deletePolicy }) =>
          deletePolicyText({ ...deletePolicy, ageMs: Math.min(ms, FOR_EVER_MS) }),
      },
    },
    'segment.bytes': { type: 'int', read: ({ segmentBytes }) => Math.min(segmentBytes, 2 ** 31 - 1) },
    'unclean.leader.election.enable': always('boolean', false),
  }),
);

const CHANGEABLE_TOPIC_CONFIGS = [...TOPIC_CONFIGS].flatMap(([name, { stored }]) => (stored ? [name] : []));

/** All of these come from server.ini, and no client can change them. */
const BROKER_CONFIGS = new Map(
  Object.entries<Config<TopicDefaults>>({
    'auto.create.topics.enable': { type: 'boolean', read: ({ createsTopics }) => createsTopics },
    'default.replication.factor': { type: 'int', read: ({ replicas }) => replicas },
    'delete.topic.enable': always('boolean', true),
    'log.cleanup.policy': always('list', 'delete'),
    'log.dirs': { type: 'string', read: ({ dataPath }) => dataPath },
    'log.retention.bytes': retentionBytes,
    'log.retention.ms': retentionMs,
    'message.max.bytes': { type: 'int', read: ({ maxMessageBytes }) => maxMessageBytes },
    'min.insync.replicas': { type: 'int', read: ({ minInSync }) => minInSync },
    'num.partitions': { type: 'int', read: ({ totalPartitions }) => totalPartitions },
    'unclean.leader.election.enable': always('boolean', false),
  }),
);

export function describeTopicConfigs(settings: TopicSettingsInEffect): DescribedConfig[] {
  return Array.from(TOPIC_CONFIGS, ([name, config]) => {
    const isOwn = config.stored && settings.ownKeys.includes(config.stored.key);
    return { ...describe(name, config, settings, isOwn ? 'topic' : 'default'), isReadOnly: !config.stored };
  });
}

export function describeBrokerConfigs(settings: TopicDefaults): DescribedConfig[] {
  return Array.from(BROKER_CONFIGS, ([name, config]) => describe(name, config, settings, 'serverIni'));
}

function describe<Settings>(
  name: string,
  { type, read }: Config<Settings>,
  settings: Settings,
  source: keyof typeof SOURCES,
): DescribedConfig {
  return {
    name,
    value: String(read(settings)),
    isReadOnly: true,
    isDefault: source === 'default',
    source: SOURCES[source],
    isList: type === 'list',
    type: TYPES[type],
  };
}

/** Returns the changes that hand every config of a topic back to server.ini. */
export function resettingChanges(): SettingChanges {
  return Object.fromEntries(
    [...TOPIC_CONFIGS.values()].flatMap(({ stored }) => (stored ? [[stored.key, null]] : [])),
  );
}

/** Converts changes to a topic's configs, in which null resets one. Throws for a value that we would not honour. */
export function settingChangesOf(
  configs: readonly { name: string; value: string | null }[],
  settings: TopicSettingsInEffect,
): SettingChanges {
  const changes: SettingChanges = {};
  for (const { name, value } of configs) {
    const config = TOPIC_CONFIGS.get(name);
    const text = value?.trim();
    if (config?.stored) {
      const { key, max, write } = config.stored;
      changes[key] = text === undefined ? null : write(readLimit(name, text, max), settings);
    } else if (text !== undefined) checkHonoured(name, text, settings);
  }
  return changes;
}

function readLimit(name: string, text: string, max = Number.POSITIVE_INFINITY): number {
  const limit = text === '-1' ? Number.POSITIVE_INFINITY : Number(text);
  if (/^(-1|[1-9]\d{0,18})$/.test(text) && limit <= max) return limit;
  const range = Number.isFinite(max) ? `from 1 to ${max}` : 'above 0, or -1 for no limit';
  throw invalidConfig(`${name} must be a whole number ${range}, not ${shown(text)}.`);
}

function checkHonoured(name: string, text: string, settings: TopicSettingsInEffect): void {
  const config = TOPIC_CONFIGS.get(name);
  const changeable = `A topic can set ${CHANGEABLE_TOPIC_CONFIGS.join(', ')}.`;
  if (!config) throw invalidConfig(`The topic config ${shown(name)} is not supported. ${changeable}`);
  const actual = String(config.read(settings));
  const isSame = (config.type === 'boolean' ? text.toLowerCase() : text) === actual;
  if (isSame || config.accepts?.(text, settings)) return;
  throw invalidConfig(
    `${name} is ${actual} here, and cannot be ${shown(text)}. ${hintForKafkaKey(name) ?? changeable}`,
  );
}

function shown(text: string): string {
  return quote(text.slice(0, 100));
}

function invalidConfig(message: string): MetaqError {
  return new MetaqError('INVALID_CONFIG', message);
}
