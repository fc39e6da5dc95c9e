import { DEFAULT_MAX_MESSAGE_BYTES, MAX_PARTITIONS_PER_BROKER, MIB } from '@metaq/common/protocol';
import { DEFAULT_SESSION_TIMEOUT_MS, formatEnsemble } from '@metaq/common/zookeeper';
import {
  type BrokerConfig,
  declaredTopics,
  defaultTopicSettings,
  type ResolvedTopicSettings,
  type SystemSettings,
  type UserSettings,
  type ZooKeeperSettings,
} from './broker-config.ts';
import { ExplicitSettings } from './explicit-settings.ts';
import { readIni } from './ini.ts';
import { type ConfigObject, type Overrides, sectionsOfObject, sectionsOfOverrides } from './objects.ts';
import { configError } from './sections.ts';
import { readTextFile } from './text-file.ts';
import { deletePolicy, path, zooKeeperAddress, zooKeeperRoot } from './values.ts';

const MAX_FILE_MIB = 16;

type LocationOf = BrokerConfig['locationOf'];

/** Reads and checks a broker's settings, from the path of a server.ini or from an object. */
export async function loadConfig(
  input: string | ConfigObject,
  overrides: Overrides = {},
): Promise<BrokerConfig> {
  const source = typeof input === 'string' ? input : 'The broker settings';
  const written = new ExplicitSettings();
  if (typeof input !== 'string') written.add(sectionsOfObject(input, source));
  else written.add(readIni(await readTextFile(input, source, 'the file', MAX_FILE_MIB), source));
  written.add(sectionsOfOverrides(overrides));

  const locationOf: LocationOf = (section, key, name) => written.locationOf(section, key, name) ?? source;
  const system = systemOf(written, locationOf);
  const tls = written.values('tls');
  return {
    system,
    zookeeper: zooKeeperOf(written),
    topics: topicsOf(written, system, source),
    tls: Object.keys(tls).length > 0 ? tls : undefined,
    users: new Map(written.names('user').map((name) => [name, userOf(written, name, locationOf)])),
    ignored: [...written.ignored],
    locationOf,
  };
}

function systemOf(written: ExplicitSettings, locationOf: LocationOf): SystemSettings {
  const { brokerId, ...given } = written.values('system');
  const { slaveId = -1 } = written.values('slave');
  if (brokerId === undefined) {
    throw configError(
      locationOf('system', 'brokerId'),
      'brokerId is required in [system]. Give each broker its own, such as brokerId=0.',
    );
  }
  const system: SystemSettings = {
    brokerId,
    replicaId: slaveId + 1,
    replicas: undefined,
    minInSync: undefined,
    numPartitions: 1,
    serverPort: undefined,
    advertisedPort: undefined,
    kafkaPort: undefined,
    advertisedKafkaPort: undefined,
    dashboardHttpPort: undefined,
    bindAddress: undefined,
    hostName: undefined,
    peerHostName: undefined,
    httpHosts: undefined,
    trustedNetwork: false,
    dataPath: path('data'),
    dataLogPath: undefined,
    maxSegmentSize: 1024 * MIB,
    maxTransferSize: MIB,
    maxMessageSize: DEFAULT_MAX_MESSAGE_BYTES,
    deletePolicy: deletePolicy('delete,168'),
    deleteWhen: undefined,
    retentionBytes: undefined,
    acceptPublish: true,
    acceptSubscribe: true,
    maxTxTimeoutInSeconds: 60,
    ...given,
  };

  const conflict = (key: string, fault: string): Error => configError(locationOf('system', key), fault);
  const { replicaId, replicas, minInSync } = system;
  if (slaveId >= 0 && replicaId !== slaveId + 1) {
    throw conflict(
      'replicaId',
      `replicaId is ${replicaId}, but slaveId=${slaveId} means ${slaveId + 1}. Keep one.`,
    );
  }
  if (minInSync !== undefined && replicas !== undefined && minInSync > replicas) {
    throw conflict('minInSync', `minInSync is ${minInSync}, which is more than the ${replicas} of replicas.`);
  }
  const portKeys = ['serverPort', 'kafkaPort', 'dashboardHttpPort'] as const;
  for (const key of portKeys) {
    const first = portKeys.find((other) => system[other] === system[key]);
    if (system[key] && first !== key)
      throw conflict(key, `${first} and ${key} are both ${system[key]}. Change one.`);
  }
  if (system.advertisedKafkaPort !== undefined && system.kafkaPort === undefined)
    throw conflict('advertisedKafkaPort', 'advertisedKafkaPort has no effect without kafkaPort. Add that.');
  return system;
}

function zooKeeperOf(written: ExplicitSettings): ZooKeeperSettings {
  const {
    'zk.zkConnect': address = zooKeeperAddress('localhost'),
    'zk.zkRoot': root = '/',
    ...given
  } = written.values('zookeeper');
  return {
    'zk.zkConnect': formatEnsemble({ ...address, root: '/' }),
    'zk.zkRoot': zooKeeperRoot(address.root + root),
    'zk.zkSessionTimeoutMs': DEFAULT_SESSION_TIMEOUT_MS,
    'zk.zkConnectionTimeoutMs': 30_000,
    'zk.zkEnable': true,
    'zk.zkAuth': undefined,
    ...given,
  };
}

function topicsOf(
  written: ExplicitSettings,
  system: SystemSettings,
  source: string,
): Map<string, ResolvedTopicSettings> {
  const defaults = defaultTopicSettings({ system });
  const topics = new Map<string, ResolvedTopicSettings>();
  for (const name of written.names('topic')) {
    topics.set(name, { ...defaults, ...written.values('topic', name), refusedGroups: written.filters(name) });
  }
  const partitions = declaredTopics({ topics }).reduce(
    (sum, name) => sum + (topics.get(name)?.numPartitions ?? 0),
    0,
  );
  if (partitions > MAX_PARTITIONS_PER_BROKER) {
    throw configError(
      source,
      `the topics' numPartitions add up to ${partitions}, and the limit on a broker is ${MAX_PARTITIONS_PER_BROKER}.`,
    );
  }
  return topics;
}

function userOf(written: ExplicitSettings, name: string, locationOf: LocationOf): UserSettings {
  const given = written.values('user', name);
  if ((given.passwordHash === undefined) === (given.passwordFile === undefined)) {
    throw configError(
      locationOf('user', undefined, name),
      'a user needs one of passwordHash and passwordFile.',
    );
  }
  return { publish: [], subscribe: [], groups: [], admin: false, ...given };
}
