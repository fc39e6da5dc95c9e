/** Replica sets of real processes, with a fault proxy in every link: to clients, to each other and to ZooKeeper. */
import { rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { FrameReader, MIB, type ReplicaPair, type RequestOf } from '@metaq/common/protocol';
import { parseConnectString } from '@metaq/common/zookeeper';
import {
  type Cluster,
  type ClusterOptions,
  type LocalBroker,
  type Settings,
  startCluster,
} from '@metaq/testing';
import { FaultProxy, startProxy } from './proxy.ts';
import { comesFrom } from './socket-owner.ts';
import { Switchboard } from './switchboard.ts';

/** A proxy in front of each server, and the connect string that leads through them to the same root. */
export async function wireZooKeeper(address: string) {
  const { servers, root } = parseConnectString(address);
  const links = await Promise.all(servers.map((server) => startProxy(server)));
  return { links, address: links.map((link) => link.address).join(',') + root };
}

export class WiredReplica {
  readonly brokerId: number;
  readonly replicaId: number;
  readonly name: string;
  readonly clientLink = new FaultProxy(0);
  readonly kafkaLink = new FaultProxy(0);
  zooKeeperLinks: FaultProxy[] = [];
  /** False from when it is told to end until it has started again. */
  isMeantToRun = false;
  readonly #wired: WiredCluster;
  readonly #front = new Switchboard((first, socket) => this.#route(first, socket));
  readonly #kafkaFront = new Switchboard(() => {
    this.kafkaLink.retarget(this.process?.kafkaPort ?? 0);
    return this.kafkaLink;
  });
  /** By the caller's storage id, or under TLS by its name. */
  readonly #peerLinks = new Map<string, FaultProxy>();
  /** As its peers last called it. */
  #storageId = '';

  constructor(wired: WiredCluster, brokerId: number, replicaId: number) {
    this.#wired = wired;
    this.brokerId = brokerId;
    this.replicaId = replicaId;
    this.name = `broker-${brokerId}-${replicaId}`;
  }

  get process() {
    return this.#wired.cluster.brokers.find(
      ({ brokerId, replicaId }) => brokerId === this.brokerId && replicaId === this.replicaId,
    ) as LocalBroker;
  }

  get clientLinks() {
    return [this.clientLink, this.kafkaLink];
  }

  get kafkaAddress() {
    return `127.0.0.1:${this.#kafkaFront.port}`;
  }

  get peers() {
    return this.#wired.setOf(this.brokerId).filter((other) => other !== this);
  }

  /** Both ways. */
  linksWith(...peers: WiredReplica[]) {
    return peers.flatMap((peer) => [this.#linkFrom(peer.#storageId), peer.#linkFrom(this.#storageId)]);
  }

  async join(system: Settings['system']) {
    const { cluster } = this.#wired;
    const [{ links, address }] = await Promise.all([wireZooKeeper(cluster.zookeeper), this.#openFronts()]);
    this.zooKeeperLinks = links;
    const { brokerId, replicaId } = this;
    const settings = {
      system: {
        ...system,
        brokerId,
        replicaId,
        advertisedPort: this.#front.port,
        advertisedKafkaPort: this.#kafkaFront.port,
      },
      zookeeper: { 'zk.zkConnect': address },
    };
    await (replicaId === 0 ? cluster.addBroker(settings) : cluster.addReplica(brokerId, settings));
    this.isMeantToRun = true;
  }

  async end(how: 'kill' | 'stop') {
    this.isMeantToRun = false;
    await this.process[how]();
    this.#front.shut();
    this.#kafkaFront.shut();
  }

  async start(flags?: string[]) {
    await this.#openFronts();
    await this.process.restart({}, flags);
    this.isMeantToRun = true;
  }

  wipe() {
    return rm(this.process.dataFolder, { recursive: true });
  }

  async close() {
    this.#front.close();
    this.#kafkaFront.close();
    const links = [...this.clientLinks, ...this.#peerLinks.values(), ...this.zooKeeperLinks];
    await Promise.all(links.map((link) => link.close()));
  }

  #openFronts() {
    return Promise.all([this.#front.open(), this.#kafkaFront.open()]);
  }

  /** TLS hides who is calling, so then the caller's process has to tell. */
  #pairCalling(socket: Socket) {
    const caller = this.peers.find(({ process }) => comesFrom(process?.pid, socket));
    return caller && { from: caller.name, to: this.name };
  }

  #route(first: Buffer, socket: Socket) {
    const pair = this.process?.hasTls ? this.#pairCalling(socket) : replicasIn(first);
    if (pair) this.#storageId = pair.to;
    const link = pair ? this.#linkFrom(pair.from) : this.clientLink;
    link.retarget(this.process?.port ?? 0);
    return link;
  }

  #linkFrom(storageId: string) {
    const link = this.#peerLinks.get(storageId) ?? new FaultProxy(0);
    this.#peerLinks.set(storageId, link);
    return link;
  }
}

export class WiredCluster {
  readonly cluster: Cluster;
  readonly replicas: WiredReplica[] = [];
  #nextBrokerId = 0;

  static async start(options: Omit<ClusterOptions, 'brokers' | 'replicas'>) {
    return new WiredCluster(await startCluster({ ...options, brokers: 0 }));
  }

  private constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  setOf(brokerId: number) {
    return this.replicas.filter((replica) => replica.brokerId === brokerId);
  }

  /** Starts a broker with the next id, and resolves when all its replicas are in sync. The first leads. */
  async addSet(size: number, systemOf: (replica: WiredReplica) => Settings['system'] = () => ({})) {
    const brokerId = this.#nextBrokerId++;
    const set = Array.from({ length: size }, (_, replicaId) => new WiredReplica(this, brokerId, replicaId));
    this.replicas.push(...set);
    await set[0]?.join(systemOf(set[0]));
    await Promise.all(set.slice(1).map((replica) => replica.join(systemOf(replica))));
    return set;
  }

  /** Forgets a broker whose replicas have been stopped for good. */
  async dropSet(brokerId: number) {
    const set = this.setOf(brokerId);
    this.replicas.splice(this.replicas.indexOf(set[0] as WiredReplica), set.length);
    await Promise.all(set.map((replica) => replica.close()));
  }

  async leader(brokerId = 0) {
    const { replicaId } = await this.cluster.leader(brokerId);
    return this.setOf(brokerId)[replicaId] as WiredReplica;
  }

  async close() {
    for (const replica of this.replicas) replica.isMeantToRun = false;
    await this.cluster.close().finally(() => Promise.all(this.replicas.map((replica) => replica.close())));
  }
}

/** Who is calling whom, if these bytes are one replica's greeting to another. */
function replicasIn(bytes: Buffer) {
  let pair: ReplicaPair | undefined;
  const onFrame = (header: unknown) => {
    pair ??= (header as [number, string, RequestOf<'hello'>])[2].replicas;
  };
  try {
    new FrameReader({ limits: { maxHeaderBytes: MIB, maxBodyBytes: MIB }, onFrame }).push(bytes);
  } catch {
    // They are not frames, and that is for the broker to answer.
  }
  return pair;
}
