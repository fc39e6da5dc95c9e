import {
  BufferPool,
  type Logger,
  MetaqError,
  MIB,
  messageOf,
  type ReplicaStats,
} from '@metaq/common/protocol';
import { type HostPort, paths, Registry, repeatIfLost } from '@metaq/common/zookeeper';
import type { Service } from './api/service.ts';
import { Examination } from './api/stats-collector.ts';
import { SteadyClock } from './clock.ts';
import { acceptLoss } from './cluster/accepted-loss.ts';
import { admit, type Overrides } from './cluster/admission.ts';
import { Drain } from './cluster/drain.ts';
import { KeyMigrator, type KeyMigratorOptions } from './cluster/keys/key-migrator.ts';
import { MetadataBackupReader } from './cluster/metadata-backup.ts';
import {
  advertisedHost,
  checkLocalPeers,
  checkLocalSettings,
  peerAddressOf,
} from './cluster/reachability.ts';
import { Registration } from './cluster/registration.ts';
import { repairRegistry } from './cluster/registry-repair.ts';
import { RollbackCounter } from './cluster/rollback-counter.ts';
import { TailLossDetector } from './cluster/tail-loss-detector.ts';
import { TopicRegistrar } from './cluster/topic-registrar.ts';
import { type BrokerConfig, checkStartable, connectString } from './config/index.ts';
import { Reloader } from './config/reload.ts';
import { descriptorLimits } from './descriptor-limits.ts';
import { type Disk, isDiskFull, isSystemError } from './log/disk/disk.ts';
import { nodeDisk } from './log/disk/node-disk.ts';
import { DEFAULT_TUNING } from './log/group-commit.ts';
import { LogStore } from './log/log-store.ts';
import { scrub } from './log/upkeep/scrubber.ts';
import { Replication } from './replication/replication.ts';
import { logStatus } from './replication/status-log.ts';
import { certificateReload } from './security/certificates.ts';
import { explainDenial, guardRegistry } from './security/registry-guard.ts';
import { Security } from './security/security.ts';
import { Shutdown } from './shutdown.ts';
import { stagingSpecs } from './staging/logs.ts';
import { Staging } from './staging/staging.ts';
import { trimStagingLogs } from './staging/trimmer.ts';
import { Counters } from './stats/counters.ts';
import { DataFolder } from './topics/data-folder.ts';
import { partitionSpecs } from './topics/hosted-topic.ts';
import { HostedTopics } from './topics/hosted-topics.ts';
import { LetterRetention } from './topics/letter-retention.ts';
import { RetentionSchedule } from './topics/retention-schedule.ts';
import { TopicListing } from './topics/topic-listing.ts';
import { topicReload } from './topics/topic-reload.ts';
import { Listener } from './transport/socket-server.ts';

export interface BrokerOptions extends Overrides {
  logger: Logger;
  /** Where the HTTP side listens, for the registry. */
  httpPort: number;
  /** For a caller that needs it before the broker has started. */
  security?: Security;
  disk?: Disk;
  /** Reads the settings again, for a reload. */
  readConfig?: () => Promise<BrokerConfig>;
}

const POOL_BYTES = 32 * MIB;
/** How long a stop waits for accepted batches to be committed. With a successor, their retries will do. */
const DRAIN_MS = 10_000;
const HANDOVER_MS = 100;

/** One broker: its folder, its store, its port and its place in the registry. */
export class Broker {
  readonly brokerId: number;
  /** As clients are told. */
  host = '';
  /** The one that it listens on. */
  port = 0;
  /** Where other brokers reach it, and so do its own clients. */
  peerAddress: HostPort = { host: '', port: 0 };
  /** Settles when the broker has stopped. It rejects if the broker stopped by itself, or a part of it failed to stop. */
  readonly closed: Promise<void>;
  /** Whatever can take new settings without a restart adds itself to it. */
  readonly reloader: Reloader;
  readonly security: Security;
  readonly clock: SteadyClock;
  readonly #config: BrokerConfig;
  readonly #logger: Logger;
  readonly #shutdown: Shutdown;
  #state: 'starting' | 'running' | 'stopping' = 'starting';
  readonly #limits = descriptorLimits();
  readonly #counters = new Counters();
  #examination: Examination | undefined;
  #store: LogStore | undefined;
  #replication: Replication | undefined;
  /** Why it is stopping by itself. */
  #failure: unknown;
  #settleClosed: (failure?: unknown) => void = () => {};

  static async start(config: BrokerConfig, options: BrokerOptions): Promise<Broker> {
    checkStartable(config);
    const broker = new Broker(
      config,
      options,
      options.security ?? (await Security.load(config, options.logger)),
    );
    try {
      await broker.#start(options);
      return broker;
    } catch (error) {
      await broker.close();
      throw isSystemError(error)
        ? new MetaqError('START_REFUSED', `The broker cannot use its files: ${error.message}`, {
            cause: error,
          })
        : error;
    }
  }

  private constructor(config: BrokerConfig, { logger, readConfig }: BrokerOptions, security: Security) {
    this.security = security;
    this.reloader = new Reloader(config, readConfig, logger);
    this.reloader.add(security.users);
    this.reloader.add(certificateReload(security.certificates));
    this.brokerId = config.system.brokerId;
    this.#config = config;
    this.#logger = logger;
    this.clock = new SteadyClock(logger);
    this.#shutdown = new Shutdown(logger);
    this.closed = new Promise((resolve, reject) => {
      this.#settleClosed = (failure) => (failure === undefined ? resolve() : reject(failure));
    });
    // The failure has been logged, and an embedded broker must not end its host's process.
    this.closed.catch(() => {});
  }

  /** Whether it is in sync, as leader or follower. A full disk leaves it ready, since consumers need it more than ever. */
  readiness(): { ready: boolean; reason?: string } {
    const status = this.#replication?.status;
    if (!status || this.#state !== 'running')
      return { ready: false, reason: `The broker is ${this.#state}.` };
    const problem = this.#store?.problem;
    if (problem?.code === 'STORAGE_FAILED') return { ready: false, reason: problem.message };
    if (status.role === 'waiting') return { ready: false, reason: status.reason };
    return status.role === 'leader' || status.isInSync
      ? { ready: true }
      : { ready: false, reason: 'It is catching up.' };
  }

  vitals(): Promise<ReplicaStats> {
    return (this.#examination as Examination).vitals();
  }

  /** Leaves the registry, answers every batch that it has accepted, and writes a checkpoint. */
  async close(): Promise<void> {
    this.#state = 'stopping';
    await this.#shutdown.run();
    this.#settleClosed(this.#failure ?? this.#shutdown.failure);
  }

  async #start({ disk = nodeDisk, httpPort, ...overrides }: BrokerOptions): Promise<void> {
    const { brokerId, security, clock } = this;
    const config = this.#config;
    const logger = this.#logger;
    const { system } = config;
    await checkLocalSettings(config);
    const folder = await DataFolder.open(disk, system);
    this.#shutdown.add(() => folder.close());
    const registry = await this.#connect();
    const counter = await RollbackCounter.open(folder, registry, system);
    this.#shutdown.add(() => counter.close());
    const admission = await admit(config, folder, registry, counter, overrides, security.access.tls);
    security.followPasses(registry);
    const aclReload = await guardRegistry(registry, config, logger);
    if (admission.restored)
      await repairRegistry({ brokerId, registry, folder, remembered: counter.state, logger }, admission);
    const { clusterId, storageId, starts } = admission.stamp;

    const replication = new Replication({
      config,
      logger,
      identity: { clusterId, brokerId, storageId, access: security.access },
      acceptsLoss: overrides.acceptDataLoss === true,
      onFatal: (error) => this.#abort(error),
    });
    this.#replication = replication;
    const pool = new BufferPool(POOL_BYTES);
    const store = await this.#openStore(folder, pool, replication, counter);
    if (admission.losesData) await acceptLoss(store.current, admission, logger);
    const topics = new HostedTopics(config, folder, store);
    const listing = new TopicListing(config, topics, registry, logger);
    await listing.hostAll();
    const tailLossDetector = admission.mayLackTails ? new TailLossDetector(logger) : undefined;
    await tailLossDetector?.checkStoredOffsets(registry, brokerId, storageId, topics);
    this.reloader.add(topicReload(topics, listing));
    if (aclReload) this.reloader.add(aclReload);
    this.#startUpkeep(topics, store, registry);

    const onBug = (error: unknown): void => this.#abort(error);
    const history = { wasRestored: admission.restored !== undefined, check: () => counter.checkRegistry() };
    const staging = new Staging({
      history,
      settings: system,
      clock,
      store,
      replication,
      registry,
      logger,
      onBug,
    });

    const asFailure = (error: unknown): MetaqError => this.#asFailure(error);
    await this.#listen(
      {
        settings: system,
        clusterId,
        storageId,
        clock,
        registry,
        topics,
        listing,
        replication,
        staging,
        tailLossDetector,
        reloader: this.reloader,
        security,
        pool,
        logger,
        counters: this.#counters,
        vitals: () => this.vitals(),
        asFailure: (error) => this.#counters.refused(asFailure(error)),
      },
      store,
      folder,
    );
    const node = { host: this.host, port: system.advertisedPort ?? this.port };
    this.peerAddress = await peerAddressOf(config, node, this.port);
    const member = { ...this.peerAddress, httpPort, storageId, starts, pass: security.passes.ownDigest };
    security.checkHosts([node.host, member.host]);
    const registration = new Registration({ system, clusterId, node, member, registry, listing, logger });
    await registration.enrol(admission, store.current);
    // The node has just been written, so it shows the time by ZooKeeper's clock.
    const registryMs = (await repeatIfLost(() => registry.read(paths.replicaSet(brokerId))))?.modifiedMs;
    if (registryMs !== undefined) clock.compareWithRegistry(registryMs, store.current.latestTimeMs);

    const registrar = new TopicRegistrar(registry, replication, listing, logger);
    this.#shutdown.add(
      () => registry.close(),
      () => replication.stop(),
      () => this.#leave(registry, replication),
      () => counter.stop(),
      logStatus(replication, logger, () => this.#state === 'starting'),
    );
    await this.#startKeys({ brokerId, registry, topics, replication, staging, logger, asFailure }, listing);
    const backupReader = new MetadataBackupReader(registry, brokerId, topics);
    await counter.start({
      logger,
      facts: () => backupReader.facts,
      refreshFacts: () => backupReader.refresh(),
      onFatal: onBug,
    });
    this.#checkNotAborted();
    await replication.start({ store, topics, registration });
    // One of several may have to wait for the others. `readiness` tells when it is in sync.
    if (!replication.hasPeers) await Promise.race([registrar.listed, this.closed, this.#joined(replication)]);
    this.#checkNotAborted();
    this.#state = 'running';
    logger.info(
      {
        brokerId,
        replicaId: system.replicaId,
        ...node,
        httpPort,
        zookeeper: registry.address,
        folder: folder.path,
      },
      'The broker has started',
    );
  }

  async #connect(): Promise<Registry> {
    const { zookeeper } = this.#config;
    const registry = !zookeeper['zk.zkEnable']
      ? Registry.local(this.#logger)
      : await Registry.connect({
          zookeeper: connectString(this.#config),
          zookeeperAuth: zookeeper['zk.zkAuth'],
          broker: {
            clientAuths: zookeeper['zk.zkClientAuth'] ?? [],
            formerAuth: zookeeper['zk.zkFormerAuth'],
          },
          sessionTimeoutMs: zookeeper['zk.zkSessionTimeoutMs'],
          connectTimeoutMs: zookeeper['zk.zkConnectionTimeoutMs'],
          logger: this.#logger,
        }).catch((error) => explainDenial(error, this.#config));
    this.#shutdown.add(() => registry.close());
    await checkLocalPeers(this.#config, registry);
    return registry;
  }

  async #openStore(
    folder: DataFolder,
    pool: BufferPool,
    replication: Replication,
    counter: RollbackCounter,
  ): Promise<LogStore> {
    const { dataLogPath } = this.#config.system;
    const store = await LogStore.open(
      {
        disk: folder.disk,
        clock: this.clock,
        folder: folder.path,
        journalFolder: dataLogPath && folder.under(dataLogPath),
        maxOpenFiles: this.#limits.maxOpenFiles,
        pool,
        logger: this.#logger,
        tuning: DEFAULT_TUNING,
        observer: replication,
        onSynced: (durationMs) => {
          this.#counters.sync.add(durationMs);
          counter.noteChange();
        },
      },
      [
        ...stagingSpecs(folder.path),
        ...(folder.stamp?.topics ?? []).flatMap((topic) => partitionSpecs(topic, this.#config, folder)),
      ],
      {
        onLost: () => replication.suspend(),
        onRecovered: () => void replication.refresh(),
        onBug: (error) => this.#abort(error),
      },
    );
    this.#store = store;
    this.#shutdown.add(() => store.close());
    return store;
  }

  #startUpkeep(topics: HostedTopics, store: LogStore, registry: Registry): void {
    const letters = new LetterRetention(registry, this.brokerId);
    const retention = new RetentionSchedule(topics, store, this.clock, letters);
    const stopping = new AbortController();
    void scrub(store, this.#logger, stopping.signal);
    const trimming = trimStagingLogs(store, this.#logger, stopping.signal);
    this.#shutdown.add(() => {
      stopping.abort();
      return Promise.all([retention.stop(), trimming]);
    });
  }

  async #startKeys(parts: KeyMigratorOptions, listing: TopicListing): Promise<void> {
    const migrator = new KeyMigrator(parts);
    const drain = new Drain(parts, listing, migrator);
    await repeatIfLost(() => Promise.all([migrator.load(), drain.load()]));
  }

  async #listen(service: Service, store: LogStore, folder: DataFolder): Promise<void> {
    const listener = new Listener(service, this.#limits.maxConnections);
    const examination = new Examination(listener, store, folder.path);
    this.#examination = examination;
    this.#shutdown.add(
      () => examination.stop(),
      () => listener.close(new MetaqError('NOT_LEADER', 'it is stopping')),
    );
    service.replication.on('leading', ({ signal }) => {
      signal.addEventListener('abort', () => {
        const why = this.#state === 'stopping' ? 'it is stopping' : 'it has stopped leading';
        listener.dismissClients(new MetaqError('NOT_LEADER', why));
      });
    });
    await listener.listen(this.#config);
    this.port = listener.port;
    this.host = await advertisedHost(this.#config);
  }

  /** Resolves when another replica has entered the set. */
  #joined(replication: Replication): Promise<void> {
    return new Promise((resolve) => replication.on('setRead', () => replication.hasPeers && resolve()));
  }

  /** Alone, it leaves the registry first, so that clients go elsewhere. In a set that would start a takeover too soon. */
  async #leave(registry: Registry, replication: Replication): Promise<void> {
    const left = replication.hasPeers ? undefined : registry.close();
    await Promise.all([left, replication.finishAppends(replication.hasPeers ? HANDOVER_MS : DRAIN_MS)]);
  }

  #asFailure(error: unknown): MetaqError {
    if (error instanceof MetaqError) return error;
    this.#logger.error({ err: error }, 'A request failed');
    if (isSystemError(error)) {
      return new MetaqError(
        isDiskFull(error) ? 'DISK_FULL' : 'STORAGE_FAILED',
        `The disk of broker ${this.brokerId} failed: ${error.code}.`,
      );
    }
    this.#abort(error);
    return new MetaqError('INTERNAL', `Broker ${this.brokerId} met a bug, and is stopping.`, {
      outcome: 'unknown',
    });
  }

  #checkNotAborted(): void {
    if (this.#failure !== undefined) throw this.#failure;
  }

  #abort(failure: unknown): void {
    this.#logger.error({ err: failure }, `The broker is stopping. ${messageOf(failure)}`);
    if (this.#state !== 'stopping') this.#failure ??= failure;
    // A start fails and stops the broker itself, or it could go on to start parts that nothing stops.
    if (this.#state === 'starting') this.#settleClosed(this.#failure);
    else void this.close();
  }
}
