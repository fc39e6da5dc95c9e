import { randomUUID } from 'node:crypto';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { type ConfigObject, nodeIdOf } from '@metaq/broker/config';
import {
  A_FLAG,
  A_FUNCTION,
  A_STRING_OR_EMPTY,
  AN_OBJECT,
  type ClientOptions,
  type OptionRules,
  readOptions,
  wholeNumber,
} from '@metaq/common/client';
import { hasCode, MetaqError } from '@metaq/common/protocol';
import { formatEnsemble, parseConnectString } from '@metaq/common/zookeeper';
import type { Ports } from './broker-process.ts';
import { findLeader, type LocalBroker } from './local-broker.ts';
import { RestartableBroker } from './restartable-broker.ts';
import { type SecuritySetup, secure } from './secured.ts';
import { type Settings, withSettings } from './settings.ts';
import { type LocalZooKeeper, startZooKeeper } from './zookeeper/index.ts';

export interface ClusterOptions {
  /** The number of brokers, whose ids start at 0. The default is 1. */
  brokers?: number | undefined;
  /** The number of replicas of each broker, whose ids start at 0. The default is 1. */
  replicas?: number | undefined;
  /** These settings are added to every broker's server.ini, which otherwise has only `[topic=*]`. */
  settings?: Settings | undefined;
  /** Turns on TLS, ZooKeeper ACLs and a user named `admin`. This needs the `openssl` command. */
  secure?: boolean | undefined;
  /** The folder that keeps the cluster's data between runs. The default is a temporary one that `close` removes. */
  dataPath?: string | undefined;
  /** The address of a running ZooKeeper, to use in place of starting one. No root path is added to it. */
  zookeeper?: string | undefined;
  /** The port of the ZooKeeper that the cluster starts. The default is any free port. */
  zookeeperPort?: number | undefined;
  /** @internal `metaq dev` uses this to choose each replica's ports. */
  portsOf?: ((brokerId: number, replicaId: number) => Ports | undefined) | undefined;
  /** Called with each line that a broker logs. */
  onLog?: ((brokerId: number, line: string, replicaId: number) => void) | undefined;
}

export interface Cluster extends AsyncDisposable {
  /** The address to pass as a client's `zookeeper` option. */
  readonly zookeeper: string;
  /** The options that a client needs: `zookeeper`, and with `secure` the credentials of the user `admin`. */
  readonly clientOptions: ClientOptions;
  /** Lists every broker process. The replicas of one broker are adjacent. */
  readonly brokers: readonly LocalBroker[];
  /** Starts another broker and its replicas, with the next id unless `settings` has one. Returns its first replica. */
  addBroker(settings?: Settings): Promise<LocalBroker>;
  /** Starts another replica of a broker, and resolves once it is in sync. */
  addReplica(brokerId: number, settings?: Settings): Promise<LocalBroker>;
  /** Waits until a broker has a leader, and returns that replica. The default is broker 0. */
  leader(brokerId?: number): Promise<LocalBroker>;
  close(): Promise<void>;
}

const RULES: OptionRules<ClusterOptions> = {
  brokers: wholeNumber(0, 64),
  replicas: wholeNumber(1, 9),
  settings: AN_OBJECT,
  secure: A_FLAG,
  dataPath: A_STRING_OR_EMPTY,
  zookeeper: A_STRING_OR_EMPTY,
  zookeeperPort: wholeNumber(0, 65_535),
  portsOf: A_FUNCTION,
  onLog: A_FUNCTION,
};

/** Starts ZooKeeper and brokers on loopback, in processes that end with this one. Resolves once all are in sync. */
export async function startCluster(given?: ClusterOptions): Promise<Cluster> {
  const options = readOptions('startCluster', given, RULES);
  const cluster = new LocalCluster(options);
  try {
    await cluster.start();
    return cluster;
  } catch (error) {
    await cluster.close();
    throw error;
  }
}

/** Owns the data folder, the ZooKeeper server and the broker processes of one local cluster. */
class LocalCluster implements Cluster {
  zookeeper = '';
  readonly brokers: RestartableBroker[] = [];
  readonly #options: ClusterOptions;
  #folder = '';
  #secured: SecuritySetup | undefined;
  #server: LocalZooKeeper | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: ClusterOptions) {
    this.#options = options;
  }

  get clientOptions(): ClientOptions {
    return { zookeeper: this.zookeeper, ...this.#secured?.clientOptions };
  }

  async start(): Promise<void> {
    const { brokers = 1, dataPath, zookeeper } = this.#options;
    this.#folder = dataPath === undefined ? await mkdtemp(join(tmpdir(), 'metaq-')) : resolve(dataPath);
    await mkdir(this.#folder, { recursive: true });
    if (this.#options.secure) this.#secured = await secure(join(this.#folder, 'secrets'));
    this.zookeeper = zookeeper ?? (await this.#startZooKeeper());
    await Promise.all(Array.from({ length: brokers }, () => this.addBroker()));
  }

  async addBroker(settings?: Settings): Promise<LocalBroker> {
    const brokerId = Number(
      settings?.system?.brokerId ??
        this.#options.settings?.system?.brokerId ??
        nextId(this.brokers, 'brokerId'),
    );
    if (this.brokers.some((broker) => broker.brokerId === brokerId)) {
      throw new MetaqError('INVALID_OPTION', `The cluster has a broker ${brokerId} already.`);
    }
    // The first replica starts alone, so that it is the one that becomes the leader.
    const first = await this.#start({ brokerId }, settings);
    const others = Array.from({ length: (this.#options.replicas ?? 1) - 1 }, () =>
      this.addReplica(brokerId, settings),
    );
    if (others.length > 0) await Promise.all([first.inSync(), ...others]);
    return first;
  }

  async addReplica(brokerId: number, settings?: Settings): Promise<LocalBroker> {
    const set = this.#replicasOf(brokerId);
    const replicaId = Number(settings?.system?.replicaId ?? nextId(set, 'replicaId'));
    if (set.some((replica) => replica.replicaId === replicaId)) {
      throw new MetaqError('INVALID_OPTION', `Broker ${brokerId} has a replica ${replicaId} already.`);
    }
    const replica = await this.#start({ brokerId, replicaId }, settings);
    await replica.inSync();
    return replica;
  }

  async leader(brokerId = 0): Promise<LocalBroker> {
    return findLeader(this.zookeeper, brokerId, this.#replicasOf(brokerId), this.clientOptions.auth);
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #start(
    ids: { brokerId: number; replicaId?: number },
    own: Settings | undefined,
  ): Promise<LocalBroker> {
    if (this.#closing) throw new MetaqError('CLOSED', 'The local cluster was closed.');
    const layers = [this.#secured?.settings, this.#options.settings, own, { system: ids }];
    const settings = withKafkaPort(layers.reduce<ConfigObject>(withSettings, this.#defaults()));
    const ports = this.#options.portsOf?.(ids.brokerId, ids.replicaId ?? 0);
    const broker: RestartableBroker = new RestartableBroker(this.#folder, settings, ports, (line) =>
      this.#options.onLog?.(broker.brokerId, line, broker.replicaId),
    );
    this.brokers.splice(this.#indexFor(broker), 0, broker);
    try {
      await broker.restart();
      return broker;
    } catch (error) {
      this.brokers.splice(this.brokers.indexOf(broker), 1);
      throw error;
    }
  }

  /** Returns where a new replica goes in `brokers`: after the other replicas of its broker, or else at the end. */
  #indexFor({ brokerId }: LocalBroker): number {
    return this.brokers.findLastIndex((other) => other.brokerId === brokerId) + 1 || this.brokers.length;
  }

  #replicasOf(brokerId: number): LocalBroker[] {
    const set = this.brokers.filter((broker) => broker.brokerId === brokerId);
    if (set.length === 0) throw new MetaqError('INVALID_OPTION', `The cluster has no broker ${brokerId}.`);
    return set;
  }

  async #close(): Promise<void> {
    const isTemporary = this.#options.dataPath === undefined;
    // A broker whose data is about to be removed is killed, which is quicker than a clean stop.
    const stops = this.brokers.map((broker) => broker.close(isTemporary ? 'kill' : 'stop'));
    await Promise.allSettled(stops);
    await this.#server?.close();
    if (isTemporary) await rm(this.#folder, { recursive: true, force: true, maxRetries: 3 });
    await Promise.all(stops);
  }

  async #startZooKeeper(): Promise<string> {
    const port = this.#options.zookeeperPort;
    this.#server = await startZooKeeper({ dataPath: join(this.#folder, 'zookeeper'), port });
    const { address, source } = this.#server;
    return source === 'shared' ? formatEnsemble(parseConnectString(address, await this.#ownRoot())) : address;
  }

  /** Chooses a root path on a shared ZooKeeper. It is saved, because brokers with data refuse any other root. */
  async #ownRoot(): Promise<string> {
    const file = join(this.#folder, 'zookeeper-root');
    await writeFile(file, `/metaq-${randomUUID()}`, { flag: 'wx' }).catch((error: unknown) => {
      if (!hasCode(error, 'EEXIST')) throw error;
    });
    return readFile(file, 'utf8');
  }

  #defaults(): ConfigObject {
    return {
      system: { serverPort: 0, dashboardHttpPort: 0, dataPath: this.#folder },
      zookeeper: { 'zk.zkConnect': this.zookeeper },
      topics: { '*': {} },
    };
  }
}

/** Turns the Kafka port on, unless the settings say otherwise or the replica's ids are too large for Kafka's protocol. */
function withKafkaPort(settings: ConfigObject): ConfigObject {
  const { system } = settings;
  if (nodeIdOf(Number(system?.brokerId), Number(system?.replicaId ?? 0)) === undefined) return settings;
  return { ...settings, system: { kafkaPort: 0, ...system } };
}

function nextId(brokers: readonly LocalBroker[], kind: 'brokerId' | 'replicaId'): number {
  return Math.max(-1, ...brokers.map((broker) => broker[kind])) + 1;
}
