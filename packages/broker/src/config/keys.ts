import { KIB, MAX_MESSAGE_BYTES, MAX_PARTITIONS_PER_BROKER, MIB } from '@metaq/common/protocol';
import { cronLine } from './schedule.ts';
import {
  credentials,
  deletePolicy,
  flag,
  host,
  integer,
  list,
  path,
  size,
  zooKeeperAddress,
  zooKeeperRoot,
} from './values.ts';

const MAX_INT32 = 2 ** 31 - 1;
const MAX_PORT = 65_535;
const GIB = 1024 * MIB;

function optionalPort(text: string): number | 'auto' | undefined {
  const word = text.toLowerCase();
  if (word === 'off') return undefined;
  return word === 'auto' ? 'auto' : integer(0, MAX_PORT)(text);
}

/** A topic takes these keys from [system] unless its own section sets them. */
const TOPIC_KEYS = {
  numPartitions: integer(1, MAX_PARTITIONS_PER_BROKER),
  dataPath: path,
  deletePolicy,
  deleteWhen: cronLine,
  retentionBytes: size(KIB, 1024 * 1024 * GIB),
  acceptPublish: flag,
  acceptSubscribe: flag,
};

const maxMessageSize = size(1, MAX_MESSAGE_BYTES);

/** This table lists every kind of section, its keys, and the parser of each key. */
export const KEYS = {
  system: {
    brokerId: integer(0, MAX_INT32),
    replicaId: integer(0, MAX_INT32),
    replicas: integer(1, MAX_INT32),
    minInSync: integer(1, MAX_INT32),
    serverPort: integer(0, MAX_PORT),
    advertisedPort: integer(1, MAX_PORT),
    kafkaPort: optionalPort,
    advertisedKafkaPort: integer(1, MAX_PORT),
    dashboardHttpPort: integer(0, MAX_PORT),
    bindAddress: host,
    hostName: host,
    peerHostName: host,
    httpHosts: list,
    trustedNetwork: flag,
    dataLogPath: path,
    maxSegmentSize: size(4 * KIB, 16 * GIB),
    maxTransferSize: size(KIB, MAX_MESSAGE_BYTES),
    maxMessageSize,
    maxTxTimeoutInSeconds: integer(1, MAX_INT32),
    ...TOPIC_KEYS,
  },
  zookeeper: {
    'zk.zkConnect': zooKeeperAddress,
    'zk.zkRoot': zooKeeperRoot,
    'zk.zkSessionTimeoutMs': integer(100, MAX_INT32),
    'zk.zkConnectionTimeoutMs': integer(100, MAX_INT32),
    'zk.zkEnable': flag,
    'zk.zkAuth': credentials,
    'zk.zkClientAuth': (text: string): string[] => list(text).map(credentials),
    'zk.zkFormerAuth': credentials,
  },
  topic: { ...TOPIC_KEYS, maxMessageSize },
  tls: { certFile: path, keyFile: path, caFile: path },
  user: {
    passwordHash: String,
    passwordFile: path,
    publish: list,
    subscribe: list,
    groups: list,
    admin: flag,
  },
  slave: { slaveId: integer(-1, MAX_INT32 - 1) },
};

export type SectionKind = keyof typeof KEYS;

export const SECTION_KINDS = Object.keys(KEYS) as SectionKind[];

/** Sections of these kinds are written `[kind=NAME]`. */
export const NAMED_KINDS: readonly SectionKind[] = ['topic', 'user'];

/** In a topic, `group.<name>` names a Java class that filters for that group. */
export const FILTER_PREFIX = 'group.';

/** These keys of the Java MetaQ have no effect here. Any section may hold them. */
export const IGNORED_KEYS = [
  'unflushThreshold',
  'unflushInterval',
  'stat',
  'updateConsumerOffsets',
  'getProcessThreadCount',
  'putProcessThreadCount',
  'quartzThreadCount',
  'appClassPath',
  'maxCheckpoints',
  'checkpointInterval',
  'maxTxTimeoutTimerCapacity',
  'flushTxLogAtCommit',
  'loadMessageStoresInParallel',
  'zk.zkSyncTimeMs',
  'diamondZKDataId',
  'diamondZKGroup',
  'slaveGroup',
];

/** Each of Kafka's names for a setting of a broker or a topic, with the keys that do its job here. */
const KAFKA_KEYS = new Map(
  Object.entries({
    'broker.id': 'brokerId',
    'node.id': 'brokerId',
    listeners: 'kafkaPort and bindAddress',
    'advertised.listeners': 'hostName and advertisedKafkaPort',
    'zookeeper.connect': 'zk.zkConnect',
    'log.dir': 'dataPath',
    'log.dirs': 'dataPath',
    'num.partitions': 'numPartitions',
    'min.insync.replicas': 'minInSync',
    'message.max.bytes': 'maxMessageSize',
    'max.message.bytes': 'maxMessageSize',
    'log.segment.bytes': 'maxSegmentSize',
    'segment.bytes': 'maxSegmentSize',
    'log.retention.hours': 'deletePolicy',
    'log.retention.ms': 'deletePolicy',
    'retention.ms': 'deletePolicy',
    'log.retention.bytes': 'retentionBytes',
    'retention.bytes': 'retentionBytes',
  }),
);

/** Returns a sentence that names the key of server.ini for one of Kafka's settings, or undefined if it has none. */
export function hintForKafkaKey(name: string): string | undefined {
  const keys = KAFKA_KEYS.get(name);
  return keys && `Kafka's ${name} corresponds to ${keys} in server.ini.`;
}

/** Returns the name in `known` that equals `written`, ignoring letter case. */
export function spellingOf<T extends string>(written: string, known: readonly T[]): T | undefined {
  return known.find((name) => name.toLowerCase() === written.toLowerCase());
}

/** Returns the first kind of section that has this key. */
export function sectionKindOf(key: string): SectionKind | undefined {
  return SECTION_KINDS.find((kind) => spellingOf(key, Object.keys(KEYS[kind])));
}

export function headingOf(kind: SectionKind): string {
  return NAMED_KINDS.includes(kind) ? `[${kind}=NAME]` : `[${kind}]`;
}
