import { randomUUID } from 'node:crypto';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { ConfigObject } from '@metaq/broker/config';
import { A_STRING, AN_OBJECT, checkOptions, type OptionRules, wholeNumber } from '@metaq/common/client';
import { hasCode, MetaqError } from '@metaq/common/protocol';
import { formatEnsemble, parseConnectString } from '@metaq/common/registry';
import { ClusterBroker, type LocalBroker } from './local-broker.ts';
import { type Settings, withSettings } from './settings.ts';
import { type LocalZooKeeper, startZooKeeper } from './zookeeper/index.ts';

export interface ClusterOptions {
  /** How many, with ids from 0. One by default. */
  brokers?: number;
  /** For every broker's server.ini, which starts with `[topic=*]` alone. */
  settings?: Settings;
  /** Where it keeps its data from one run to the next. By default, a temporary folder that `close` removes. */
  dataPath?: string;
  /** The address of a ZooKeeper that is running already, to be used as it is given. */
  zookeeper?: string;
  /** Of the ZooKeeper that it starts. By default, a free one. */
  zookeeperPort?: number;
  /** Called with each line that a broker logs. */
  onLog?: (brokerId: number, line: string) => void;
}

export interface Cluster extends AsyncDisposable {
  /** For a client's `zookeeper` option. */
  readonly zookeeper: string;
  readonly brokers: readonly LocalBroker[];
  /** Starts another broker, with the next id unless `settings` give one. */
  addBroker(settings?: Settings): Promise<LocalBroker>;
  close(): Promise<void>;
}

const RULES: OptionRules<ClusterOptions> = {
  brokers: wholeNumber(0, 64),
  settings: AN_OBJECT,
  dataPath: A_STRING,
  zookeeper: A_STRING,
  zookeeperPort: wholeNumber(0, 65_535),
  onLog: { expected: 'a function', accepts: (value) => typeof value === 'function' },
};

/** Starts ZooKeeper and brokers on loopback, each in a process that does not outlive this one. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  checkOptions('startCluster', options, RULES);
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
  #server: LocalZooKeeper | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: ClusterOptions) {
    this.#options = options;
  }

  async start(): Promise<void> {
    const { brokers = 1, dataPath, zookeeper } = this.#options;
    this.#folder = dataPath === undefined ? await mkdtemp(join(tmpdir(), 'metaq-')) : resolve(dataPath);
    await mkdir(this.#folder, { recursive: true });
    this.zookeeper = zookeeper ?? (await this.#startZooKeeper());
    await Promise.all(Array.from({ length: brokers }, () => this.addBroker()));
  }

  async addBroker(settings?: Settings): Promise<LocalBroker> {
    if (this.#closing) throw new MetaqError('CLOSED', 'The local cluster was closed.');
    const shared = withSettings(this.#defaults(), this.#options.settings);
    const broker: ClusterBroker = new ClusterBroker(this.#folder, withSettings(shared, settings), (line) =>
      this.#options.onLog?.(broker.brokerId, line),
    );
    if (this.brokers.some(({ brokerId }) => brokerId === broker.brokerId)) {
      throw new MetaqError('INVALID_OPTION', `The cluster has a broker ${broker.brokerId} already.`);
    }
    this.brokers.push(broker);
    try {
      await broker.restart();
      return broker;
    } catch (error) {
      this.brokers.splice(this.brokers.indexOf(broker), 1);
      throw error;
    }
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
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
    const brokerId = Math.max(-1, ...this.brokers.map((broker) => broker.brokerId)) + 1;
    return {
      system: { brokerId, serverPort: 0, dashboardHttpPort: 0, dataPath: this.#folder },
      zookeeper: { 'zk.zkConnect': this.zookeeper },
      topics: { '*': {} },
    };
  }
}
