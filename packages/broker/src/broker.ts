import { deferred } from '@metaq/common/async';
import {
  BufferPool,
  type Logger,
  MetaqError,
  MIB,
  messageOf,
  type ReplicaStats,
} from '@metaq/common/protocol';
import { type HostPort, paths, type Registry, repeatIfLost } from '@metaq/common/zookeeper';
import { BrokerAdmin } from './api/admin/broker-admin.ts';
import { TopicAdmin } from './api/admin/topic-admin.ts';
import { GroupsApi } from './api/groups.ts';
import { MetadataApi } from './api/metadata.ts';
import { OffsetsApi } from './api/offsets.ts';
import { ProduceApi } from './api/produce.ts';
import { RequestErrorMapper } from './api/request-error-mapper.ts';
import { StatsCollector } from './api/stats-collector.ts';
import { SteadyClock } from './clock.ts';
import { acceptLoss } from './cluster/accepted-loss.ts';
import { type AdmissionFlags, admit } from './cluster/admission.ts';
import { ClusterView } from './cluster/cluster-view.ts';
import { BrokerDrain } from './cluster/drain.ts';
import { KeyMigrator } from './cluster/keys/key-migrator.ts';
import { MetadataBackupCollector } from './cluster/metadata-backup.ts';
import {
  advertisedHost,
  checkLocalPeers,
  checkLocalSettings,
  peerAddressOf,
} from './cluster/reachability.ts';
import { ReplicaRegistration } from './cluster/registration.ts';
import { repairRegistry } from './cluster/registry-repair.ts';
import { SnapshotRestoreCounter } from './cluster/rollback-counter.ts';
import { TailLossDetector } from './cluster/tail-loss-detector.ts';
import { keepTopicsListed } from './cluster/topic-registrar.ts';
import { type BrokerConfig, checkStartable, publishRulesOf } from './config/index.ts';
import { ConfigReloader } from './config/reload.ts';
import { descriptorLimits } from './descriptor-limits.ts';
import { CoordinatorElection } from './groups/election.ts';
import { type Disk, isSystemError } from './log/disk/disk.ts';
import { nodeDisk } from './log/disk/node-disk.ts';
import { DEFAULT_TUNING } from './log/group-commit.ts';
import { LogStore } from './log/log-store.ts';
import { scrub } from './log/scrubber.ts';
import { KafkaProtocol } from './protocols/kafka/kafka-protocol.ts';
import { NativeProtocol } from './protocols/native/native-protocol.ts';
import { Replication } from './replication/replication.ts';
import { logStatus } from './replication/status-log.ts';
import { Security } from './security/security.ts';
import { applyAcls, connectRegistry } from './security/zookeeper-access.ts';
import { ShutdownSteps } from './shutdown.ts';
import { stagingSpecs } from './staging/logs.ts';
import { Staging } from './staging/staging.ts';
import { trimStagingLogs } from './staging/trimmer.ts';
import { BrokerCounters } from './stats/counters.ts';
import { DiskSpaceMeter } from './stats/disk-space.ts';
import { DataFolder } from './topics/data-folder.ts';
import { DeadLetterRetention } from './topics/dead-letter-retention.ts';
import { partitionSpecs } from './topics/hosted-topic.ts';
import { HostedTopicSync } from './topics/hosted-topic-sync.ts';
import { HostedTopics } from './topics/hosted-topics.ts';
import { RetentionSchedule } from './topics/retention-schedule.ts';
import { topicReload } from './topics/topic-reload.ts';
import { SocketServer } from './transport/socket-server.ts';

export interface BrokerOptions extends AdmissionFlags {
  logger: Logger;
  /** The port of the HTTP API, which the broker publishes in ZooKeeper. */
  httpPort: number;
  /** A caller that needs the users and certificates before the broker has started loads them, and passes them here. */
  security?: Security;
  disk?: Disk;
  /** Reads the settings again, for a reload. */
  readConfig?: () => Promise<BrokerConfig>;
}

const POOL_BYTES = 32 * MIB;
/** A broker with one replica waits this long, when it stops, for the batches that it has accepted to be committed. */
const STOP_WAIT_MS = 10_000;
/** A leader with followers waits only this long, because producers can retry with the next leader. */
const HANDOVER_WAIT_MS = 100;

/** One replica of a broker. It starts the parts in order, and stops them in reverse order. It owns only that life cycle. */
export class Broker {
  readonly brokerId: number;
  /** The host name that clients are told. */
  host = '';
  port = 0;
  /** This is undefined if the broker does not speak Kafka's protocol. */
  kafkaPort: number | undefined;
  /** The address by which other brokers, and the clients inside this process, reach the broker. */
  peerAddress: HostPort = { host: '', port: 0 };
  readonly #stopped = deferred();
  /** Settles when the broker has stopped. It rejects if the broker stopped by itself, or a part of it failed to stop. */
  readonly closed: Promise<void> = this.#stopped.promise;
  readonly reloader: ConfigReloader;
  readonly security: Security;
  readonly clock: SteadyClock;
  readonly #config: BrokerConfig;
  readonly #logger: Logger;
  readonly #shutdown: ShutdownSteps;
  #state: 'starting' | 'running' | 'stopping' = 'starting';
  readonly #limits = descriptorLimits();
  readonly #counters = new BrokerCounters();
  #stats: StatsCollector | undefined;
  #metadata: MetadataApi | undefined;
  /** The error that makes the broker stop by itself. */
  #failure: unknown;

  static async start(config: BrokerConfig, options: BrokerOptions): Promise<Broker> {
    checkStartable(config);
    const security = options.security ?? (await Security.load(config, options.logger));
    const broker = new Broker(config, options, security);
    try {
      await broker.#start(options);
      return broker;
    } catch (error) {
      await broker.close();
      if (!isSystemError(error)) throw error;
      const text = `The broker cannot use its files: ${error.message}`;
      throw new MetaqError('START_REFUSED', text, { cause: error });
    }
  }

  private constructor(config: BrokerConfig, { logger, readConfig }: BrokerOptions, security: Security) {
    this.security = security;
    this.reloader = new ConfigReloader(config, readConfig, logger);
    this.reloader.add(...security.reloadables);
    this.brokerId = config.system.brokerId;
    this.#config = config;
    this.#logger = logger;
    this.clock = new SteadyClock(logger);
    this.#shutdown = new ShutdownSteps(logger);
    // The failure has been logged, and an embedded broker must not end its host's process.
    this.closed.catch(() => {});
  }

  readiness(): { ready: boolean; reason?: string } {
    const reason = this.#state === 'running' ? this.#stats?.whyNotReady() : `The broker is ${this.#state}.`;
    return reason === undefined ? { ready: true } : { ready: false, reason };
  }

  vitals(): Promise<ReplicaStats> {
    return (this.#stats as StatsCollector).collect();
  }

  highestMessageLimit(topic: string): number {
    return (this.#metadata as MetadataApi).highestMessageLimit(topic);
  }

  /** Leaves ZooKeeper, answers every batch that the broker has accepted, and writes a checkpoint. */
  async close(): Promise<void> {
    this.#state = 'stopping';
    await this.#shutdown.run();
    const failure = this.#failure ?? this.#shutdown.failure;
    if (failure === undefined) this.#stopped.resolve();
    else this.#stopped.reject(failure);
  }

  async #start({ disk = nodeDisk, httpPort, ...overrides }: BrokerOptions): Promise<void> {
    const { brokerId, security, clock, reloader } = this;
    const config = this.#config;
    const logger = this.#logger;
    const { system } = config;
    const counters = this.#counters;
    const onBug = (error: unknown): void => this.#abort(error);

    // Before anything is served, the data folder and ZooKeeper must be found to belong together.
    await checkLocalSettings(config);
    const folder = await DataFolder.open(disk, system);
    this.#shutdown.add(() => folder.close());
    const registry = await connectRegistry(config, logger);
    this.#shutdown.add(() => registry.close());
    await checkLocalPeers(config, registry);
    const counter = await SnapshotRestoreCounter.open(folder, registry, system);
    this.#shutdown.add(() => counter.close());
    const admission = await admit({
      ...overrides,
      config,
      folder,
      registry,
      counter,
      tls: security.access.tls,
    });
    security.followBrokerPasswords(registry);
    const aclReload = await applyAcls(registry, config, logger);
    if (admission.restored)
      await repairRegistry({ brokerId, registry, folder, remembered: counter.state, logger }, admission);
    const { clusterId, storageId, starts } = admission.stamp;

    // The logs are recovered next. Replication is created here because it observes the store, and is started last.
    const replication = new Replication({
      config,
      logger,
      identity: { clusterId, brokerId, storageId, access: security.access },
      acceptsLoss: overrides.acceptDataLoss === true,
      onFatal: onBug,
    });
    const pool = new BufferPool(POOL_BYTES);
    const store = await this.#openStore(folder, pool, replication, counter);
    if (admission.losesData) await acceptLoss(store.current, admission, logger);
    const topics = new HostedTopics(config, folder, store, registry);
    const listing = new HostedTopicSync(config, topics, registry, logger);
    await listing.hostAll();
    const tailLossDetector = admission.mayLackTails ? new TailLossDetector(logger) : undefined;
    await tailLossDetector?.checkStoredOffsets(registry, brokerId, storageId, topics);
    reloader.add(topicReload(topics, listing, registry));
    if (aclReload) reloader.add(aclReload);
    this.#startUpkeep(topics, store, registry);

    const shared = { settings: system, clock, logger, counters, registry, topics, listing, replication };
    const history = { wasRestored: admission.restored !== undefined, check: () => counter.checkRegistry() };
    const staging = new Staging({ ...shared, history, store, onBug });

    // The port opens before the replica registers its address. Clients are refused until the replica leads.
    const errors = new RequestErrorMapper({ brokerId, counters, logger, onBug });
    const { maxConnections } = this.#limits;
    const server = new SocketServer({ maxConnections, security, pool, counters, logger });
    const cluster = new ClusterView({ ...shared, clusterId });
    await cluster.refresh();
    const options = { ...shared, cluster, staging, errors };
    const stats = new StatsCollector({
      ...options,
      store,
      server,
      diskSpace: new DiskSpaceMeter(folder.path),
    });
    this.#stats = stats;
    this.#shutdown.add(
      () => stats.stop(),
      () => server.close(new MetaqError('NOT_LEADER', 'it is stopping')),
    );
    const election = new CoordinatorElection({ registry, settings: system, logger, onBug });
    this.#metadata = new MetadataApi(options);
    const api = {
      produce: new ProduceApi(options),
      fetch: { ...options, tailLossDetector, pool },
      offsets: new OffsetsApi(options),
      metadata: this.#metadata,
      cluster,
      groups: new GroupsApi(options, election),
      topics: new TopicAdmin(options),
      brokers: new BrokerAdmin({ ...options, reloader, stats, folder: folder.path }),
      errors,
    };
    const native = new NativeProtocol(
      { ...shared, api, clusterId, storageId, pool },
      () => this.#state === 'stopping',
    );
    this.port = await server.listen(config, 'serverPort', native);
    if (system.kafkaPort !== undefined)
      this.kafkaPort = await server.listen(config, 'kafkaPort', new KafkaProtocol({ ...shared, api }));
    this.host = await advertisedHost(config);

    const node = { host: this.host, port: system.advertisedPort ?? this.port };
    this.peerAddress = await peerAddressOf(config, node, this.port);
    const kafkaPort = system.advertisedKafkaPort ?? this.kafkaPort;
    const kafka = kafkaPort === undefined ? undefined : { host: this.host, port: kafkaPort };
    const member = {
      ...this.peerAddress,
      httpPort,
      kafka,
      acceptPublish: publishRulesOf(topics.config),
      storageId,
      starts,
      pass: security.brokerPasswords.ownDigest,
    };
    security.checkHosts([node.host, member.host]);
    const registration = new ReplicaRegistration({ ...shared, system, clusterId, node, member });
    await registration.register(admission, store.current);
    // The node has just been written, so it shows the time by ZooKeeper's clock.
    const registryMs = (await repeatIfLost(() => registry.read(paths.replicaSet(brokerId))))?.modifiedMs;
    if (registryMs !== undefined) clock.compareWithRegistry(registryMs, store.current.latestTimeMs);

    const firstListing = keepTopicsListed(registry, replication, listing, logger);
    this.#shutdown.add(
      () => registry.close(),
      () => replication.stop(),
      () => this.#leave(registry, replication),
      () => counter.stop(),
      () => election.stop(),
      logStatus(replication, logger, () => this.#state === 'starting'),
    );
    const asFailure = (error: unknown): MetaqError => errors.asFailure(error);
    const migration = { ...shared, brokerId, cluster, staging, asFailure };
    const migrator = new KeyMigrator(migration);
    const drain = new BrokerDrain({ ...migration, migrator });
    await repeatIfLost(() => Promise.all([migrator.load(), drain.load()]));
    const backup = new MetadataBackupCollector(registry, brokerId, topics, cluster);
    await counter.start({ logger, backup, onFatal: onBug });
    this.#checkNotAborted();
    await replication.start({ store, topics, registration });
    // A replica with peers may have to wait for them, so its start does not. `readiness` tells when it is in sync.
    if (!replication.hasPeers) await Promise.race([firstListing, this.closed, this.#joined(replication)]);
    await election.start(kafka);
    this.#checkNotAborted();
    this.#state = 'running';
    const addresses = { ...node, kafkaPort, httpPort, zookeeper: registry.address, folder: folder.path };
    logger.info({ brokerId, replicaId: system.replicaId, ...addresses }, 'The broker has started');
  }

  async #openStore(
    folder: DataFolder,
    pool: BufferPool,
    replication: Replication,
    counter: SnapshotRestoreCounter,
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
    this.#shutdown.add(() => store.close());
    return store;
  }

  #startUpkeep(topics: HostedTopics, store: LogStore, registry: Registry): void {
    const letters = new DeadLetterRetention(registry, this.brokerId);
    const retention = new RetentionSchedule(topics, store, this.clock, letters, this.#logger);
    const stopping = new AbortController();
    void scrub(store, this.#logger, stopping.signal);
    const trimming = trimStagingLogs(store, this.#logger, stopping.signal);
    this.#shutdown.add(() => {
      stopping.abort();
      return Promise.all([retention.stop(), trimming]);
    });
  }

  /** Resolves when another replica has entered the set. */
  #joined(replication: Replication): Promise<void> {
    return new Promise((resolve) => replication.on('setRead', () => replication.hasPeers && resolve()));
  }

  /** A sole replica leaves ZooKeeper first, so that clients go elsewhere. With peers, that would start a failover too soon. */
  async #leave(registry: Registry, replication: Replication): Promise<void> {
    const left = replication.hasPeers ? undefined : registry.close();
    await Promise.all([
      left,
      replication.finishAppends(replication.hasPeers ? HANDOVER_WAIT_MS : STOP_WAIT_MS),
    ]);
  }

  #checkNotAborted(): void {
    if (this.#failure !== undefined) throw this.#failure;
  }

  #abort(failure: unknown): void {
    this.#logger.error({ err: failure }, `The broker is stopping. ${messageOf(failure)}`);
    if (this.#state !== 'stopping') this.#failure ??= failure;
    // During the start, `start` stops the broker. A stop from here would miss the parts that are started after it.
    if (this.#state === 'starting') this.#stopped.reject(this.#failure);
    else void this.close();
  }
}
