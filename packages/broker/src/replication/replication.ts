import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { Mutex, nextTurn, sleep, waitAtMost } from '@metaq/common/async';
import { hasCode, type Logger, MetaqError, messageOf, type ReplicaProblem } from '@metaq/common/protocol';
import type { BrokerConfig } from '../config/index.ts';
import { isSystemError } from '../log/disk/disk.ts';
import type { LogStore } from '../log/log-store.ts';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { StoreObserver } from '../log/storage.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { NodeOwner, ReplicaEnvironment, SetView, SetWrite, WriteResult } from './core/environment.ts';
import { Replica, type ReplicaRoleStatus } from './core/replica.ts';
import { TICK_MS } from './core/replica-set-state.ts';
import { LeaderEpoch } from './leader-epoch.ts';
import { LogStoreAdapter, lastEpochIn } from './log-store-adapter.ts';
import { PeerConnections, type ReplicaIdentity } from './peer-connections.ts';
import { decodeMessage } from './wire.ts';

export interface ReplicationOptions {
  config: BrokerConfig;
  identity: ReplicaIdentity;
  acceptsLoss: boolean;
  logger: Logger;
  /** Is called when the broker has to stop, because another process has replaced it or it has met a bug. */
  onFatal(error: unknown): void;
}

export interface SetSnapshot {
  view: SetView;
  nodeOwner: NodeOwner;
}

/** The replica set's node and the broker's ephemeral node in ZooKeeper. */
export interface ReplicaSetNodes {
  /** Calls `onChange` whenever the result of `read` may have changed. */
  watch(onChange: () => void): void;
  /** Resolves to `undefined` if ZooKeeper has lost the set. Rejects with `START_REFUSED` if this replica was replaced. */
  read(): Promise<SetSnapshot | undefined>;
  write(write: SetWrite): Promise<WriteResult>;
}

interface ReplicationDependencies {
  store: LogStore;
  topics: HostedTopics;
  registration: ReplicaSetNodes;
}

interface Events {
  /** This replica has begun to lead. The epoch's signal aborts when that ends. */
  leading: [LeaderEpoch];
  /** The replica set's nodes have been read from ZooKeeper again. */
  setRead: [SetSnapshot];
}

/** One instance of the core. It ends when the store fails, since the data that was not synced may then be gone. */
interface ReplicaInstance {
  replica: Replica;
  store: OpenLogStore;
  logs: LogStoreAdapter;
  /** How long the sync that tests the disk has taken so far. It counts ticks, so a paused process does not add to it. */
  syncWaitMs?: number | undefined;
}

const RESTART_MS = 1000;
/** A peer counts as up for this long after its last message. Even idle replicas send several in that time. */
const JUST_HEARD_MS = 1000;
/** A disk counts as hung after this many session timeouts: longer than a busy sync, but within a producer's deadline. */
const HUNG_SESSION_TIMEOUTS = 2;
/** A broker without peers has no timeouts to check, and frequent ticks would be most of its idle CPU use. */
const LONE_TICK_MS = 10 * TICK_MS;

/**
 * Drives the replication core with the real store, network, ZooKeeper and clock. It owns the current instance of the
 * core, the connections to the peers and the current `LeaderEpoch`. A broker without replicas is a set of one.
 */
export class Replication extends EventEmitter<Events> implements StoreObserver {
  /** What the replica set's nodes in ZooKeeper held when they were last read. */
  setSnapshot: SetSnapshot | undefined;
  readonly #options: ReplicationOptions;
  readonly #peers: PeerConnections;
  /** The time at which each peer's last message arrived, by storage id. */
  readonly #heardMs = new Map<string, number>();
  #dependencies: ReplicationDependencies | undefined;
  #instance: ReplicaInstance | undefined;
  /** A store whose sync has hung. The core is not restarted on it until that sync returns. */
  #hungStore: OpenLogStore | undefined;
  #leaderEpoch: LeaderEpoch | undefined;
  #knownEpoch = 0;
  #ticker: NodeJS.Timeout | undefined;
  readonly #refreshMutex = new Mutex();
  #isStopped = false;
  #needsVersion1 = false;
  /** Each protocol adds one check. */
  readonly #clientChecks: (() => boolean)[] = [];

  constructor(options: ReplicationOptions) {
    super();
    this.#options = options;
    this.#peers = new PeerConnections(options.identity, {
      onRefused: (peer) => this.#withReplica((replica) => replica.onRefused(peer)),
      onConnected: (peer) => this.#withReplica((replica) => replica.onConnected(peer)),
      onDenied: ({ message }) => options.logger.error({}, `Cannot replicate. ${message}`),
    });
  }

  get status(): ReplicaRoleStatus {
    if (this.#instance) return this.#instance.replica.status;
    const doing = this.#hungStore ? 'waiting for its disk' : 'starting';
    return { role: 'waiting', reason: `The replica is ${this.#isStopped ? 'stopping' : doing}.` };
  }

  /** The reason why this replica refuses messages although it leads, or why it neither leads nor follows. */
  get problem(): ReplicaProblem | null {
    const { status } = this;
    const failure = this.#dependencies?.store.problem;
    if (failure) return { code: failure.code, message: failure.message };
    if (status.role === 'waiting') return { code: 'NOT_LEADER', message: status.reason };
    if (status.role === 'follower' || status.stall === undefined) return null;
    const message = `Broker ${this.#options.identity.brokerId} takes no messages: ${status.stall}.`;
    return { code: 'NOT_ENOUGH_REPLICAS', message };
  }

  /** The ids of the peers that this replica has heard from within the last second. */
  get peersUp(): number[] {
    const sinceMs = performance.now() - JUST_HEARD_MS;
    return Object.entries(this.setSnapshot?.view.set.members ?? {})
      .filter(([, { storageId }]) => (this.#heardMs.get(storageId) ?? sinceMs) > sinceMs)
      .map(([replicaId]) => Number(replicaId));
  }

  get hasPeers(): boolean {
    return this.#peers.count > 0;
  }

  /** Whether a replica, running or not, last started with 0.1.0, and so could not copy a batch of version 2. */
  get needsVersion1(): boolean {
    return this.#needsVersion1;
  }

  /** The epoch in which this replica leads, or `undefined` if it does not. */
  get activeEpoch(): LeaderEpoch | undefined {
    return this.#leaderEpoch;
  }

  /** Throws `NOT_LEADER` unless this replica leads. */
  get leaderEpoch(): LeaderEpoch {
    this.checkLeading();
    return this.#leaderEpoch as LeaderEpoch;
  }

  checkLeading(): void {
    if (this.#leaderEpoch) return;
    const { status } = this;
    const why = status.role === 'waiting' ? status.reason : 'It is a follower.';
    const { brokerId } = this.#options.identity;
    throw new MetaqError('NOT_LEADER', `This replica of broker ${brokerId} does not lead. ${why}`);
  }

  /** `hasClients` says whether a client is connected and has been heard from lately. */
  watchClients(hasClients: () => boolean): void {
    this.#clientChecks.push(hasClients);
  }

  /** Is called when a client connects in search of the leader. If that keeps happening, clients cannot reach the leader. */
  onClientCall(searchedMs = 0): void {
    this.#instance?.replica.onClientCall(searchedMs);
  }

  /** Whether this replica leads, and the log's high watermark has reached any that an earlier leader could have had. */
  isHighWatermarkCurrent(log: PartitionLog): boolean {
    return this.#instance?.replica.isHighWatermarkCurrent(log) ?? false;
  }

  /** The replica must already be registered as a member of its set. */
  async start(dependencies: ReplicationDependencies): Promise<void> {
    this.#dependencies = dependencies;
    dependencies.registration.watch(() => void this.refresh());
    await this.refresh();
  }

  /** Reads the set's nodes, and starts the core if it is stopped. After a failed read, the reconnect triggers another. */
  refresh(): Promise<unknown> {
    return this.#refreshMutex.run(async () => {
      if (!this.#dependencies || this.#isStopped) return;
      const before = this.#instance;
      try {
        const snapshot = await this.#dependencies.registration.read();
        // A new instance of the core must start from a read that began after the old instance had stopped.
        if (snapshot && !this.#isStopped && before === this.#instance)
          this.#onSetRead(this.#dependencies, snapshot);
      } catch (error) {
        if (!(error instanceof MetaqError) || hasCode(error, 'START_REFUSED')) this.#options.onFatal(error);
        else if (!hasCode(error, 'CLOSED'))
          this.#options.logger.warn({}, `Could not read the replica set. ${messageOf(error)}`);
      }
    });
  }

  /** Passes a message from another replica to the core. Throws if the frame is malformed. */
  receive(from: string, fields: unknown, body: Buffer): void {
    const message = decodeMessage(fields, body);
    if (!this.#peers.has(from)) return;
    this.#heardMs.set(from, performance.now());
    this.#withReplica((replica) => replica.onMessage(from, message));
  }

  onAppended(logs: ReadonlySet<PartitionLog>): boolean {
    this.#instance?.replica.onAppended(logs);
    return this.#leaderEpoch !== undefined && this.hasPeers;
  }

  onDurable(logs: ReadonlySet<PartitionLog>): void {
    this.#instance?.replica.onDurable(logs);
  }

  onDamage(log: PartitionLog): void {
    if (this.#instance?.logs.get(log.key) === log) this.#withReplica((replica) => replica.onDamage(log));
  }

  onDiscarded(): void {
    this.#leaderEpoch?.answerWaiters();
  }

  onDiskFull(): void {
    this.#leaderEpoch?.answerWaiters();
  }

  /** Stops the current instance of the core, so that another replica takes over at once. */
  suspend(): void {
    const instance = this.#instance;
    if (!instance) return;
    this.#knownEpoch = instance.replica.epoch;
    instance.replica.stop();
    this.#instance = undefined;
  }

  /** Refuses new batches, and waits up to `timeoutMs` for the accepted ones to be committed. */
  async finishAppends(timeoutMs: number): Promise<void> {
    await waitAtMost(timeoutMs, this.#leaderEpoch?.finishAppends(), { ref: false });
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearInterval(this.#ticker);
    this.suspend();
    // The `leaving` messages are written to the sockets at the end of this turn of the event loop.
    await nextTurn();
    this.#peers.close();
  }

  #onSetRead(dependencies: ReplicationDependencies, snapshot: SetSnapshot): void {
    const { view, nodeOwner } = snapshot;
    this.setSnapshot = snapshot;
    const hadPeers = this.hasPeers;
    const members = Object.values(view.set.members);
    this.#needsVersion1 = members.some(({ followsNumbering }) => !followsNumbering);
    this.#peers.connectTo(members);
    if (!this.#ticker || this.hasPeers !== hadPeers) this.#startTicking();
    if (!this.#instance && dependencies.store.isOpen && dependencies.store.current !== this.#hungStore)
      this.#startInstance(dependencies, snapshot);
    this.#instance?.replica.onSetRead(view, nodeOwner);
    this.emit('setRead', snapshot);
  }

  #startTicking(): void {
    clearInterval(this.#ticker);
    const tick = (): void => {
      this.#withReplica((replica) => replica.tick());
      if (this.#instance && this.hasPeers) this.#watchDisk(this.#instance);
    };
    this.#ticker = setInterval(tick, this.hasPeers ? TICK_MS : LONE_TICK_MS).unref();
  }

  /** Gives up the leadership if the disk hangs. Such a leader still has its session, so no follower would replace it. */
  #watchDisk(instance: ReplicaInstance): void {
    const { replica, store, logs } = instance;
    const { config, identity, logger } = this.#options;
    if (instance.syncWaitMs === undefined) store.afterSync(() => (instance.syncWaitMs = undefined));
    // A sync waits for a full disk on purpose, and reads are still served, so that does not count as a hang.
    const waitedMs = store.problem('not-written') ? 0 : (instance.syncWaitMs ?? 0) + TICK_MS;
    instance.syncWaitMs = waitedMs;
    if (waitedMs < HUNG_SESSION_TIMEOUTS * config.zookeeper['zk.zkSessionTimeoutMs']) return;
    const { leader, inSync } = (this.setSnapshot as SetSnapshot).view.set;
    if (leader !== identity.storageId || inSync.length === 1 || replica.stall !== undefined) return;
    logger.error({ waitedMs }, 'The disk does not answer, so another replica takes over');
    this.#hungStore = store;
    this.suspend();
    void logs.idle.then(() =>
      store.afterSync(() => {
        this.#hungStore = undefined;
        void this.refresh();
      }),
    );
  }

  #startInstance(dependencies: ReplicationDependencies, { view, nodeOwner }: SetSnapshot): void {
    const { config, identity, acceptsLoss, logger } = this.#options;
    const { topics, registration } = dependencies;
    const store = dependencies.store.current;
    this.#hungStore = undefined;
    const logs: LogStoreAdapter = new LogStoreAdapter(store, topics, (error) => {
      if (this.#instance?.logs === logs) this.#onStorageFailure(logs, error);
    });
    const env: ReplicaEnvironment = {
      settings: {
        storageId: identity.storageId,
        runId: randomUUID().slice(0, 13),
        // If ZooKeeper's data was lost, the set must still not reuse an epoch that the logs already have.
        knownEpoch: Math.max(lastEpochIn(store), this.#knownEpoch),
        sessionTimeoutMs: config.zookeeper['zk.zkSessionTimeoutMs'],
        replicas: config.system.replicas,
        minInSync: config.system.minInSync,
        acceptsLoss,
      },
      logs,
      send: (to, message) => this.#peers.send(to, message),
      writeSet: (write, done) => void registration.write(write).then(done).catch(this.#options.onFatal),
      wallClockMs: Date.now,
      hasClients: () => this.#clientChecks.some((hasClients) => hasClients()),
      warn: (text) => logger.warn({}, text),
      onCommitted: (committed) => {
        this.#leaderEpoch?.answerWaiters();
        for (const log of committed) (log as PartitionLog).wakeWatchers();
      },
      onStatus: () => this.#updateLeaderEpoch(),
    };
    this.#instance = { replica: new Replica(env, view, nodeOwner), store, logs };
  }

  #updateLeaderEpoch(): void {
    const instance = this.#instance;
    const epoch = instance?.replica.leadingEpoch;
    const previous = this.#leaderEpoch;
    if (previous?.epoch === epoch) {
      previous?.answerWaiters();
      return;
    }
    const { brokerId } = this.#options.identity;
    this.#leaderEpoch =
      instance && epoch !== undefined
        ? new LeaderEpoch(brokerId, epoch, instance.store, instance.replica)
        : undefined;
    previous?.end();
    if (this.#leaderEpoch) this.emit('leading', this.#leaderEpoch);
  }

  #onStorageFailure(logs: LogStoreAdapter, err: unknown): void {
    if (hasCode(err, 'START_REFUSED') || (!isSystemError(err) && !(err instanceof MetaqError))) {
      this.#options.onFatal(err);
      return;
    }
    this.#options.logger.error({ err }, 'Replication could not use the disk, and starts over');
    this.suspend();
    void this.#refreshMutex.run(() => Promise.all([logs.idle, sleep(RESTART_MS, { ref: false })]));
    void this.refresh();
  }

  #withReplica(step: (replica: Replica) => void): void {
    try {
      if (this.#instance) step(this.#instance.replica);
    } catch (error) {
      this.#options.onFatal(error);
    }
  }
}
