import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, type Logger, MetaqError, messageOf, type ReplicaProblem } from '@metaq/common/protocol';
import { lastEpochIn } from '../cluster/adoption.ts';
import type { Registration, Standing } from '../cluster/registration.ts';
import type { BrokerConfig } from '../config/index.ts';
import { isSystemError } from '../log/disk/disk.ts';
import type { LogStore } from '../log/log-store.ts';
import type { OpenStore } from '../log/open-store.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { StoreObserver } from '../log/storage.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { ReplicaEnvironment } from './core/environment.ts';
import { Replica, type ReplicaStatus } from './core/replica.ts';
import { TICK_MS } from './core/replica-set-state.ts';
import { DiskWatch } from './disk-watch.ts';
import { LeaderEpoch } from './leader-epoch.ts';
import { type Identity, Peers } from './peers.ts';
import { StoredLogs } from './stored-logs.ts';
import { decodeMessage } from './wire.ts';

export interface ReplicationOptions {
  config: BrokerConfig;
  identity: Identity;
  acceptsLoss: boolean;
  logger: Logger;
  /** The broker cannot go on: it has been replaced, or has met a bug. */
  onFatal(error: unknown): void;
}

export interface ReplicationParts {
  store: LogStore;
  topics: HostedTopics;
  registration: Registration;
}

interface Events {
  /** It has begun to lead. The leader epoch's signal says when that ends. */
  leading: [LeaderEpoch];
  /** The set's nodes have been read anew. */
  setRead: [Standing];
}

interface Life {
  replica: Replica;
  store: OpenStore;
  logs: StoredLogs;
  diskWatch: DiskWatch;
}

const RESTART_MS = 1000;
/** A leader and its followers exchange messages several times in this long, even when they are idle. */
const JUST_HEARD_MS = 1000;
/** Longer than any sync of a disk that is only busy, and soon enough for a producer's deadline. */
const HUNG_SESSION_TIMEOUTS = 2;
/** A broker alone times nobody, and ticks would be most of what it costs while idle. */
const LONE_TICK_MS = 10 * TICK_MS;

/** Runs the replication core on the real store, network, registry and clock. A broker alone is a set of one. */
export class Replication extends EventEmitter<Events> implements StoreObserver {
  /** What the set's nodes held when they were last read. */
  setSnapshot: Standing | undefined;
  readonly #options: ReplicationOptions;
  readonly #peers: Peers;
  /** By storage id, when each peer's last message came. */
  readonly #heardMs = new Map<string, number>();
  #parts: ReplicationParts | undefined;
  /** One lasts until the store fails, since what it had not synced may then be gone. */
  #life: Life | undefined;
  /** No life begins on it until its disk has answered. */
  #hungStore: OpenStore | undefined;
  #leaderEpoch: LeaderEpoch | undefined;
  #knownEpoch = 0;
  #ticker: NodeJS.Timeout | undefined;
  #refreshing: Promise<unknown> = Promise.resolve();
  #isStopped = false;
  #hasClients = (): boolean => true;

  constructor(options: ReplicationOptions) {
    super();
    this.#options = options;
    this.#peers = new Peers(options.identity, {
      onRefused: (peer) => this.#drive((replica) => replica.onRefused(peer)),
      onConnected: (peer) => this.#drive((replica) => replica.onConnected(peer)),
      onDenied: ({ message }) => options.logger.error({}, `Cannot replicate. ${message}`),
    });
  }

  get status(): ReplicaStatus {
    if (this.#life) return this.#life.replica.status;
    const doing = this.#hungStore ? 'waiting for its disk' : 'starting';
    return { role: 'waiting', reason: `It is ${this.#isStopped ? 'stopping' : doing}.` };
  }

  /** Why it takes no messages although it leads, or why it neither leads nor follows. */
  get problem(): ReplicaProblem | null {
    const { status } = this;
    const failure = this.#parts?.store.problem;
    if (failure) return { code: failure.code, message: failure.message };
    if (status.role === 'waiting') return { code: 'NOT_LEADER', message: status.reason };
    if (status.role === 'follower' || status.stall === undefined) return null;
    const message = `Broker ${this.#options.identity.brokerId} takes no messages: ${status.stall}.`;
    return { code: 'NOT_ENOUGH_REPLICAS', message };
  }

  /** The ids of the other replicas that it has just heard from. */
  get peersUp(): number[] {
    const sinceMs = performance.now() - JUST_HEARD_MS;
    return Object.entries(this.setSnapshot?.view.set.members ?? {})
      .filter(([, { storageId }]) => (this.#heardMs.get(storageId) ?? sinceMs) > sinceMs)
      .map(([replicaId]) => Number(replicaId));
  }

  get hasPeers(): boolean {
    return this.#peers.count > 0;
  }

  /** Throws unless this replica leads. */
  get leaderEpoch(): LeaderEpoch {
    this.checkLeading();
    return this.#leaderEpoch as LeaderEpoch;
  }

  checkLeading(): void {
    if (this.#leaderEpoch) return;
    const { status } = this;
    const why = status.role === 'waiting' ? status.reason : 'It is a follower.';
    throw new MetaqError(
      'NOT_LEADER',
      `This replica of broker ${this.#options.identity.brokerId} does not lead. ${why}`,
    );
  }

  /** `hasClients` says whether a client is connected and has been heard from lately. */
  watchClients(hasClients: () => boolean): void {
    this.#hasClients = hasClients;
  }

  /** A client has come here for the leader. If clients keep coming to a follower, they cannot reach the leader. */
  onClientCall(): void {
    this.#life?.replica.onClientCall();
  }

  /** Whether it leads, and the log's high watermark includes all that any leader before it has shown. */
  isHighWatermarkCurrent(log: PartitionLog): boolean {
    return this.#life?.replica.isHighWatermarkCurrent(log) ?? false;
  }

  /** The replica must have been enrolled. */
  async start(parts: ReplicationParts): Promise<void> {
    this.#parts = parts;
    parts.registration.watch(() => void this.refresh());
    await this.refresh();
  }

  /** Reads the set's nodes, and begins a life if there is none. A read that fails is followed by a reconnect, and so by another. */
  refresh(): Promise<unknown> {
    this.#refreshing = this.#refreshing.then(async () => {
      if (!this.#parts || this.#isStopped) return;
      const before = this.#life;
      try {
        const standing = await this.#parts.registration.read();
        // A new life needs a reading from after the old one ended.
        if (standing && !this.#isStopped && before === this.#life) this.#onStanding(this.#parts, standing);
      } catch (error) {
        if (!(error instanceof MetaqError) || hasCode(error, 'START_REFUSED')) this.#options.onFatal(error);
        else if (!hasCode(error, 'CLOSED'))
          this.#options.logger.warn({}, `Could not read the replica set. ${messageOf(error)}`);
      }
    });
    return this.#refreshing;
  }

  /** Throws if the frame is malformed. */
  receive(from: string, fields: unknown, body: Buffer): void {
    const message = decodeMessage(fields, body);
    if (!this.#peers.has(from)) return;
    this.#heardMs.set(from, performance.now());
    this.#drive((replica) => replica.onMessage(from, message));
  }

  onAppended(logs: ReadonlySet<PartitionLog>): boolean {
    this.#life?.replica.onAppended(logs);
    return this.#leaderEpoch !== undefined && this.hasPeers;
  }

  onDurable(logs: ReadonlySet<PartitionLog>): void {
    this.#life?.replica.onDurable(logs);
  }

  onDamage(log: PartitionLog): void {
    if (this.#life?.logs.get(log.key) === log) this.#drive((replica) => replica.onDamage(log));
  }

  onDiscarded(): void {
    this.#leaderEpoch?.review();
  }

  onDiskFull(): void {
    this.#leaderEpoch?.review();
  }

  /** Ends the present life, so that another replica takes over at once. */
  suspend(): void {
    const life = this.#life;
    if (!life) return;
    this.#knownEpoch = life.replica.epoch;
    life.replica.stop();
    this.#life = undefined;
  }

  /** Refuses new batches, and waits a while for those that it has accepted. */
  async finishAppends(timeoutMs: number): Promise<void> {
    await Promise.race([this.#leaderEpoch?.drain(), sleep(timeoutMs, undefined, { ref: false })]);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearInterval(this.#ticker);
    this.suspend();
    // The farewells leave at the end of this turn.
    await new Promise(setImmediate);
    this.#peers.close();
  }

  #onStanding(parts: ReplicationParts, standing: Standing): void {
    const { view, nodeOwner } = standing;
    this.setSnapshot = standing;
    const hadPeers = this.hasPeers;
    this.#peers.follow(Object.values(view.set.members));
    if (!this.#ticker || this.hasPeers !== hadPeers) this.#startTicking();
    if (!this.#life && parts.store.isOpen && parts.store.current !== this.#hungStore)
      this.#beginLife(parts, standing);
    this.#life?.replica.onSetRead(view, nodeOwner);
    this.emit('setRead', standing);
  }

  #startTicking(): void {
    clearInterval(this.#ticker);
    const tick = (): void => {
      this.#drive((replica) => replica.tick());
      if (this.#life && this.hasPeers) this.#watchDisk(this.#life);
    };
    this.#ticker = setInterval(tick, this.hasPeers ? TICK_MS : LONE_TICK_MS).unref();
  }

  /** A leader whose disk hangs still has its session and its followers, so nobody else would replace it. */
  #watchDisk({ replica, store, logs, diskWatch }: Life): void {
    const { config, identity, logger } = this.#options;
    const waitedMs = diskWatch.tick();
    if (waitedMs < HUNG_SESSION_TIMEOUTS * config.zookeeper['zk.zkSessionTimeoutMs']) return;
    const { leader, inSync } = (this.setSnapshot as Standing).view.set;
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

  #beginLife(
    { store: { current: store }, topics, registration }: ReplicationParts,
    { view, nodeOwner }: Standing,
  ): void {
    const { config, identity, acceptsLoss, logger } = this.#options;
    this.#hungStore = undefined;
    const logs: StoredLogs = new StoredLogs(store, topics, (error) => {
      if (this.#life?.logs === logs) this.#onStorageFailure(logs, error);
    });
    const env: ReplicaEnvironment = {
      settings: {
        storageId: identity.storageId,
        runId: randomUUID().slice(0, 13),
        // A registry that was lost must not hand out an epoch that the logs have.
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
      hasClients: () => this.#hasClients(),
      warn: (text) => logger.warn({}, text),
      onCommitted: (committed) => {
        this.#leaderEpoch?.review();
        for (const log of committed) (log as PartitionLog).wakeWatchers();
      },
      onStatus: () => this.#matchTerm(),
    };
    this.#life = { replica: new Replica(env, view, nodeOwner), store, logs, diskWatch: new DiskWatch(store) };
  }

  #matchTerm(): void {
    const life = this.#life;
    const epoch = life?.replica.leadingEpoch;
    const leaderEpoch = this.#leaderEpoch;
    if (leaderEpoch?.epoch === epoch) {
      leaderEpoch?.review();
      return;
    }
    this.#leaderEpoch =
      life && epoch !== undefined
        ? new LeaderEpoch(this.#options.identity.brokerId, epoch, life.store, life.replica)
        : undefined;
    leaderEpoch?.end();
    if (this.#leaderEpoch) this.emit('leading', this.#leaderEpoch);
  }

  #onStorageFailure(logs: StoredLogs, err: unknown): void {
    if (hasCode(err, 'START_REFUSED') || (!isSystemError(err) && !(err instanceof MetaqError))) {
      this.#options.onFatal(err);
      return;
    }
    this.#options.logger.error({ err }, 'Replication could not use the disk, and starts over');
    this.suspend();
    this.#refreshing = this.#refreshing.then(() =>
      Promise.all([logs.idle, sleep(RESTART_MS, undefined, { ref: false })]),
    );
    void this.refresh();
  }

  #drive(step: (replica: Replica) => void): void {
    try {
      if (this.#life) step(this.#life.replica);
    } catch (error) {
      this.#options.onFatal(error);
    }
  }
}
