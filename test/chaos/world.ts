import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { hashPassword } from '@metaq/broker';
import type { ClientOptions } from '@metaq/producer';
import { allowClockMoves } from '../support/clock.ts';
import { Ensemble } from '../support/ensemble.ts';
import { readBack } from '../support/read-back.ts';
import { WiredCluster } from '../support/wired-cluster.ts';
import type { ClientProcess } from './client-process.ts';
import { SmallDisks } from './small-disks.ts';
import type { Witness } from './witness.ts';

export const SESSION_TIMEOUT_MS = 3000;
const SETS = 2;
const WORKER = { user: 'worker', password: 'of the chaos run' };
export const REPLICAS = 3;

/** All that a run has started: what faults strike and workloads use. */
export class World {
  /** Holds the data, and the logs and histories of the present round. */
  readonly folder: string;
  readonly ensemble = new Ensemble();
  wired!: WiredCluster;
  readonly disks: SmallDisks;
  /** Of the present round. */
  witness!: Witness;
  readonly removedBrokerIds = new Set<number>();
  /** What faults have left to be done once the round has been judged, when no client runs. */
  readonly afterRound = new Map<string, () => Promise<void>>();
  readonly clients = new Set<ClientProcess>();
  /** What has gone wrong outside any history, such as a process that ended by itself. */
  readonly complaints: string[] = [];
  /** The names of the replicas that have been elected to coordinate Kafka groups, with the latest last. */
  readonly coordinators: string[] = [];
  readonly #taken = new Set<unknown>();
  readonly #startMs = performance.now();

  constructor(folder: string) {
    this.folder = folder;
    this.disks = new SmallDisks(join(folder, 'disks'));
  }

  /** What every client is given. It can be written as JSON. */
  get clientOptions(): ClientOptions {
    const options = this.wired.cluster.clientOptions;
    return { ...options, auth: options.auth && WORKER, sessionTimeoutMs: SESSION_TIMEOUT_MS };
  }

  /** For a client in this process, which no fault strikes. */
  get judgeOptions(): ClientOptions {
    const log = (_: object, message: string) => this.log('judge', message);
    const { auth } = this.wired.cluster.clientOptions;
    return { ...this.clientOptions, auth, logger: { debug() {}, info: log, warn: log, error: log } };
  }

  async start(secure = false) {
    const worker = {
      passwordHash: await hashPassword(WORKER.password),
      publish: '*',
      subscribe: '*',
      groups: '*',
    };
    allowClockMoves();
    await this.ensemble.start(this.folder);
    this.wired = await WiredCluster.start({
      zookeeper: this.ensemble.address,
      dataPath: join(this.folder, 'data'),
      secure,
      settings: {
        users: secure ? { worker } : {},
        system: { replicas: REPLICAS, numPartitions: 3, maxSegmentSize: 256 * 1024 },
        zookeeper: { 'zk.zkSessionTimeoutMs': SESSION_TIMEOUT_MS },
      },
      onLog: (brokerId, line, replicaId) => {
        const name = `broker-${brokerId}-${replicaId}`;
        if (line.includes('This replica now coordinates')) this.coordinators.push(name);
        this.log(name, line);
      },
    });
    await Promise.all(Array.from({ length: SETS }, () => this.addSet()));
  }

  /** Every other broker is on disks that can be filled. The rest are on the real one, whose syncs take time. */
  addSet() {
    return this.wired.addSet(REPLICAS, ({ brokerId, name }) =>
      brokerId % 2 === 0 ? { dataPath: this.disks.mount(name) } : {},
    );
  }

  hasLeft(partition: string) {
    return this.removedBrokerIds.has(Number.parseInt(partition, 10));
  }

  /** The messages of one of this round's topics that have left with removed brokers. */
  departed(topic: string) {
    return this.witness.seenIn(topic).filter(({ partition }) => this.hasLeft(partition));
  }

  /** Reads one of this round's topics until all of `ids` have come, and adds what has left it. */
  async readBack(topic: string, ids: string[]) {
    const departed = this.departed(topic).map((message) => ({ ...message, topic }));
    const gone = new Set(departed.map(({ value }) => value.id));
    const awaited = ids.filter((id) => !gone.has(id));
    const { stored, gaps } = await readBack(this.judgeOptions, topic, awaited);
    return { stored: [...departed, ...stored], gaps };
  }

  /** Adds to the one log of all processes. */
  log(source: string, line: string) {
    appendFileSync(join(this.folder, 'log'), `${new Date().toISOString()} ${source} ${line}\n`);
  }

  /** Prints a line, and logs it. */
  say(line: string) {
    const elapsed = new Date(performance.now() - this.#startMs).toISOString().slice(11, 19);
    console.log(`${elapsed} ${line}`);
    this.log('chaos', line);
  }

  /** Keeps other faults off these things until the function that it gives is called. Nothing, if one is taken. */
  take(...things: unknown[]) {
    if (things.some((thing) => this.#taken.has(thing))) return undefined;
    for (const thing of things) this.#taken.add(thing);
    return () => {
      for (const thing of things) this.#taken.delete(thing);
    };
  }

  /** Complains of each broker that has ended though no fault ended it. */
  checkBrokers() {
    for (const replica of this.wired.replicas) {
      if (!replica.isMeantToRun || replica.process.pid !== undefined) continue;
      replica.isMeantToRun = false;
      this.complaints.push(`${replica.name} ended by itself`);
    }
  }

  async close() {
    await Promise.all([...this.clients].map((client) => client.close()));
    await this.witness?.close();
    try {
      await this.wired?.close();
    } finally {
      await Promise.all([this.ensemble.close(), this.disks.close()]);
    }
  }
}
