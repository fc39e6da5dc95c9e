import { matchesPattern } from '@metaq/common/protocol';
import { isDeadLetterTopic } from '@metaq/common/records';
import type { DeletePolicy } from './values.ts';

/** The ports that a broker tries when its file sets none, or `auto`. */
export const DEFAULT_PORTS = { serverPort: 8123, kafkaPort: 9092, dashboardHttpPort: 8120 } as const;

/** A topic takes these settings from [system] unless its own section sets them. Paths are absolute. */
export interface InheritedSettings {
  /** This counts only the topic's partitions on this broker. */
  numPartitions: number;
  dataPath: string;
  deletePolicy: DeletePolicy;
  /** This is a Quartz cron line. If it is unset, retention runs each minute. */
  deleteWhen: string | undefined;
  /** This limit applies to each partition. */
  retentionBytes: number | undefined;
  acceptPublish: boolean;
  acceptSubscribe: boolean;
}

export interface ResolvedTopicSettings extends InheritedSettings {
  /** This is unset unless the topic has a limit of its own. `maxMessageBytesOf` gives the limit in effect. */
  maxMessageSize?: number;
  /** The groups that may not subscribe, each with the Java class that was to filter for it. */
  refusedGroups: ReadonlyMap<string, string>;
}

/** Undefined means that the key was not set, and that its value depends on what the broker finds. */
export interface SystemSettings extends InheritedSettings {
  brokerId: number;
  replicaId: number;
  replicas: number | undefined;
  minInSync: number | undefined;
  /** Port 0 means any free port. */
  serverPort: number | undefined;
  /** Clients are told this port. If it is unset, they are told the one that the broker listens on. */
  advertisedPort: number | undefined;
  /** If this is unset, the broker does not speak Kafka's protocol. */
  kafkaPort: number | 'auto' | undefined;
  advertisedKafkaPort: number | undefined;
  dashboardHttpPort: number | undefined;
  bindAddress: string | undefined;
  hostName: string | undefined;
  peerHostName: string | undefined;
  /** The HTTP port also accepts these names in a request's Host header. */
  httpHosts: string[] | undefined;
  trustedNetwork: boolean;
  /** If this is unset, the journal is in the data folder. */
  dataLogPath: string | undefined;
  maxSegmentSize: number;
  maxTransferSize: number;
  maxMessageSize: number;
  maxTxTimeoutInSeconds: number;
}

export interface ZooKeeperSettings {
  /** This has the form `host:port,host:port`. A root that was written after the hosts is in `zk.zkRoot`. */
  'zk.zkConnect': string;
  'zk.zkRoot': string;
  'zk.zkSessionTimeoutMs': number;
  'zk.zkConnectionTimeoutMs': number;
  'zk.zkEnable': boolean;
  'zk.zkAuth': string | undefined;
  /** Clients may give these credentials as their `zookeeperAuth`, besides `zk.zkAuth`. */
  'zk.zkClientAuth'?: string[];
  /** This is the previous `zk.zkAuth`, which the first start after a change needs. */
  'zk.zkFormerAuth'?: string;
}

export interface TlsSettings {
  certFile?: string;
  keyFile?: string;
  caFile?: string;
}

export interface UserSettings {
  passwordHash?: string;
  passwordFile?: string;
  publish: string[];
  subscribe: string[];
  groups: string[];
  admin: boolean;
}

/** A server.ini that has been checked, with its defaults filled in. */
export interface BrokerConfig {
  system: SystemSettings;
  zookeeper: ZooKeeperSettings;
  /** The keys are topic names or patterns, in the file's order. */
  topics: ReadonlyMap<string, ResolvedTopicSettings>;
  tls: TlsSettings | undefined;
  users: ReadonlyMap<string, UserSettings>;
  /** These keys of the Java MetaQ were given, and have no effect. */
  ignored: string[];
  /** Returns where a setting was written, for an error message about it. */
  locationOf(section: 'system' | 'zookeeper' | 'tls' | 'user', key?: string, name?: string): string;
}

/**
 * Returns the settings of the topic's own section, or else of the first matching pattern with the most fixed
 * text. Returns undefined if the file does not allow the topic. No pattern applies to dead letters.
 */
export function topicSettings(config: BrokerConfig, name: string): ResolvedTopicSettings | undefined {
  const exact = config.topics.get(name);
  if (exact) return exact;
  if (isDeadLetterTopic(name)) return deadLetterSettings(config);
  const best = bestPattern([...config.topics.keys()], name);
  return best === undefined ? undefined : config.topics.get(best);
}

/** Tells other brokers which new topics this one would refuse messages for, if there are any. */
export function publishRulesOf({ system, topics }: BrokerConfig): Record<string, boolean> | undefined {
  const patterns = [...topics].filter(([name]) => name.includes('*'));
  const rules = [['', system] as const, ...patterns].map(([name, each]) => [name, each.acceptPublish]);
  return rules.every(([, accepts]) => accepts) ? undefined : Object.fromEntries(rules);
}

export function acceptsPublish(rules: Readonly<Record<string, boolean>> | undefined, name: string): boolean {
  return !rules || isDeadLetterTopic(name) || rules[bestPattern(Object.keys(rules), name) ?? ''] !== false;
}

function bestPattern(patterns: readonly string[], name: string): string | undefined {
  const fixedLength = (pattern: string): number => pattern.replaceAll('*', '').length;
  return patterns
    .filter((pattern) => matchesPattern(pattern, name))
    .sort((a, b) => fixedLength(b) - fixedLength(a))[0];
}

/** These settings apply to a topic that sets nothing, and to a stored topic that is no longer in the file. */
export function defaultTopicSettings({ system }: Pick<BrokerConfig, 'system'>): ResolvedTopicSettings {
  return {
    numPartitions: system.numPartitions,
    dataPath: system.dataPath,
    deletePolicy: system.deletePolicy,
    deleteWhen: system.deleteWhen,
    retentionBytes: system.retentionBytes,
    acceptPublish: system.acceptPublish,
    acceptSubscribe: system.acceptSubscribe,
    refusedGroups: new Map(),
  };
}

/** Dead letters wait for a person to look at them, so they are always accepted and never expire. */
function deadLetterSettings(config: Pick<BrokerConfig, 'system'>): ResolvedTopicSettings {
  return {
    ...defaultTopicSettings(config),
    numPartitions: 1,
    deletePolicy: { action: 'delete', ageMs: Number.MAX_SAFE_INTEGER, compress: false },
    retentionBytes: undefined,
    acceptPublish: true,
    acceptSubscribe: true,
  };
}

/** Returns the topics that the file names without a pattern. They exist from the broker's start. */
export function declaredTopics(config: Pick<BrokerConfig, 'topics'>): string[] {
  return [...config.topics.keys()].filter((name) => !name.includes('*'));
}

/** Returns the hosts and the root in one string, as a client's `zookeeper` option takes them. */
export function connectString({ zookeeper }: BrokerConfig): string {
  return zookeeper['zk.zkConnect'] + zookeeper['zk.zkRoot'].replace(/^\/$/, '');
}
