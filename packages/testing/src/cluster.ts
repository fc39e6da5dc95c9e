import { randomUUID } from 'node:crypto';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { ConfigObject } from '@metaq/broker/config';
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
import { ClusterBroker, type LocalBroker } from './local-broker.ts';
import { findLeader } from './replica-state.ts';
import { type Secured, secure } from './secured.ts';
import { type Settings, withSettings } from './settings.ts';
import { type LocalZooKeeper, startZooKeeper } from './zookeeper/index.ts';

export interface ClusterOptions {
  /** How many, with ids from 0. One by default. */
  brokers?: number | undefined;
  /** How many copies of each broker, with replica ids from 0. One by default. */
  replicas?: number | undefined;
  /** For every broker's server.ini, which starts with `[topic=*]` alone. */
  settings?: Settings | undefined;
  /** Turns on TLS, ZooKeeper ACLs and a user `admin`. It takes the `openssl` command. */
  secure?: boolean | undefined;
  /** Where it keeps its data from one run to the next. By default, a temporary folder that `close` removes. */
  dataPath?: string | undefined;
  /** The address of a ZooKeeper that is running already, to be used as it is given. */
  zookeeper?: string | undefined;
  /** Of the ZooKeeper that it starts. By default, a free one. */
  zookeeperPort?: number | undefined;
  /** @internal For `metaq dev`. */
  portsOf?: ((brokerId: number, replicaId: number) => Ports | undefined) | undefined;
  /** Called with each line that a broker logs. */
  onLog?: ((brokerId: number, line: string, replicaId: number) => void) | undefined;
}

export interface Cluster extends AsyncDisposable {
  /** For a client's `zookeeper` option. */
  readonly zookeeper: string;
  /** All that a client needs: `zookeeper`, and with `secure` what lets it in as `admin`. */
  readonly clientOptions: ClientOptions;
  /** Every process. The replicas of one broker stand together. */
  readonly brokers: readonly LocalBroker[];
  /** Starts another broker and its replicas, with the next id unless `settings` give one. Gives the first replica. */
  addBroker(settings?: Settings): Promise<LocalBroker>;
  /** Starts another replica of a broker, and resolves once it is in sync. */
  addReplica(brokerId: number, settings?: Settings): Promise<LocalBroker>;
  /** The replica that leads a broker, 0 by default, as soon as one does. */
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

/** Starts ZooKeeper and brokers on loopback, each in a process that does not outlive this one. All are then in sync. */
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

class LocalCluster implements Cluster {
  zookeeper = '';
  readonly brokers: ClusterBroker[] = [];
  readonly #options: ClusterOptions;
  #folder = '';
  #secured: Secured | undefined;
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
    // One goes first, so that it is the one that leads a new set.
    const first = await this.#start({ brokerId }, settings);
    const others = Array.from({ length: (this.#options.replicas ?? 1) - 1 }, () =>
      this.addReplica(brokerId, settings),
    );
    if (others.length > 0) await Promise.all([first.inSync(), ...others]);
    return first;
  }

  async addReplica(brokerId: number, settings?: Settings): Promise<LocalBroker> {
    const set = this.#setOf(brokerId);
    const replicaId = Number(settings?.system?.replicaId ?? nextId(set, 'replicaId'));
    if (set.some((replica) => replica.replicaId === replicaId)) {
      throw new MetaqError('INVALID_OPTION', `Broker ${brokerId} has a replica ${replicaId} already.`);
    }
    const replica = await this.#start({ brokerId, replicaId }, settings);
    await replica.inSync();
    return replica;
  }

  async leader(brokerId = 0): Promise<LocalBroker> {
    return findLeader(this.zookeeper, brokerId, this.#setOf(brokerId), this.clientOptions.auth);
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
    const settings = [
      this.#secured?.settings,
      this.#options.settings,
      own,
      { system: ids },
    ].reduce<ConfigObject>(withSettings, this.#defaults());
    const ports = this.#options.portsOf?.(ids.brokerId, ids.replicaId ?? 0);
    const broker: ClusterBroker = new ClusterBroker(this.#folder, settings, ports, (line) =>
      this.#options.onLog?.(broker.brokerId, line, broker.replicaId),
    );
    this.brokers.splice(this.#placeFor(broker), 0, broker);
    try {
      await broker.restart();
      return broker;
    } catch (error) {
      this.brokers.splice(this.brokers.indexOf(broker), 1);
      throw error;
    }
  }

  /** After the other replicas of its broker, or else last. */
  #placeFor({ brokerId }: LocalBroker): number {
    return this.brokers.findLastIndex((other) => other.brokerId === brokerId) + 1 || this.brokers.length;
  }

  #setOf(brokerId: number): LocalBroker[] {
    const set = this.brokers.filter((broker) => broker.brokerId === brokerId);
    if (set.length === 0) throw new MetaqError('INVALID_OPTION', `The cluster has no broker ${brokerId}.`);
    return set;
  }

  async #close(): Promise<void> {
    const isTemporary = this.#options.dataPath === undefined;
    // A broker whose data is about to be removed has nothing to save.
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

  /** It is kept with the data, since brokers that have data refuse any other registry. */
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

function nextId(brokers: readonly LocalBroker[], kind: 'brokerId' | 'replicaId'): number {
  return Math.max(-1, ...brokers.map((broker) => broker[kind])) + 1;
}
