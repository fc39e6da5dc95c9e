import { BufferPool, type Logger, MetaqError, MIB, messageOf } from '@metaq/common/protocol';
import { Registry } from '@metaq/common/registry';
import { admit, type Overrides } from './cluster/admission.ts';
import { DataFolder } from './cluster/data-folder.ts';
import { partitionSpecs } from './cluster/hosted-topic.ts';
import { HostedTopics } from './cluster/hosted-topics.ts';
import { advertisedHost, checkLocalPeers, checkLocalSettings } from './cluster/reachability.ts';
import { Registration } from './cluster/registration.ts';
import { RetentionSchedule } from './cluster/retention-schedule.ts';
import { TopicListing } from './cluster/topic-listing.ts';
import { type BrokerConfig, checkStartable, connectString } from './config/index.ts';
import { descriptorLimits } from './descriptor-limits.ts';
import { type Disk, isDiskFull } from './log/disk.ts';
import { DEFAULT_TUNING } from './log/group-commit.ts';
import { LogStore } from './log/log-store.ts';
import { nodeDisk } from './log/node-disk.ts';
import { Listener } from './network/listener.ts';
import type { Service } from './network/service.ts';

export interface BrokerOptions extends Overrides {
  logger: Logger;
  /** Where the HTTP side listens, for the registry. */
  httpPort: number;
  disk?: Disk;
}

const POOL_BYTES = 32 * MIB;

/** One broker: its folder, its store, its port and its place in the registry. */
export class Broker {
  readonly brokerId: number;
  /** As clients are told. */
  host = '';
  /** The one that it listens on. */
  port = 0;
  /** Settles when the broker has stopped. It rejects if the broker stopped by itself. */
  readonly closed: Promise<void>;
  readonly #config: BrokerConfig;
  readonly #logger: Logger;
  /** What has been started, to be stopped in reverse. */
  readonly #stops: (() => unknown)[] = [];
  #state: 'starting' | 'serving' | 'stopping' = 'starting';
  #store: LogStore | undefined;
  #registration: Registration | undefined;
  #stopping: Promise<void> | undefined;
  #settleClosed: (failure?: unknown) => void = () => {};

  static async start(config: BrokerConfig, options: BrokerOptions): Promise<Broker> {
    checkStartable(config);
    const broker = new Broker(config, options.logger);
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

  private constructor(config: BrokerConfig, logger: Logger) {
    this.brokerId = config.system.brokerId;
    this.#config = config;
    this.#logger = logger;
    this.closed = new Promise((resolve, reject) => {
      this.#settleClosed = (failure) => (failure === undefined ? resolve() : reject(failure));
    });
    // The failure has been logged, and an embedded broker must not end its host's process.
    this.closed.catch(() => {});
  }

  /** A full disk leaves it ready, since consumers need it more than ever. */
  readiness(): { ready: boolean; reason?: string } {
    if (this.#state !== 'serving') return { ready: false, reason: `The broker is ${this.#state}.` };
    const problem = this.#store?.problem;
    return problem?.code === 'STORAGE_FAILED' ? { ready: false, reason: problem.message } : { ready: true };
  }

  /** Leaves the registry, answers every batch that it has accepted, and writes a checkpoint. */
  close(): Promise<void> {
    return this.#stop();
  }

  async #start({ disk = nodeDisk, httpPort, ...overrides }: BrokerOptions): Promise<void> {
    const config = this.#config;
    const { system, zookeeper } = config;
    const logger = this.#logger;
    const { maxOpenFiles, maxConnections } = descriptorLimits();
    await checkLocalSettings(config);
    const folder = await DataFolder.open(disk, system);
    this.#stops.push(() => folder.close());

    const registry = await Registry.connect({
      zookeeper: connectString(config),
      sessionTimeoutMs: zookeeper['zk.zkSessionTimeoutMs'],
      connectTimeoutMs: zookeeper['zk.zkConnectionTimeoutMs'],
      logger,
    });
    this.#stops.push(() => registry.close());
    await checkLocalPeers(config, registry);
    const { clusterId, storageId, topics: stored } = await admit(config, folder, registry, overrides);

    const pool = new BufferPool(POOL_BYTES);
    const journalFolder = system.dataLogPath && folder.under(system.dataLogPath);
    const store = await LogStore.open(
      { disk, folder: folder.path, journalFolder, maxOpenFiles, pool, logger, tuning: DEFAULT_TUNING },
      stored.flatMap((topic) => partitionSpecs(topic, config, folder)),
      (error) => this.#abort(error),
    );
    this.#store = store;
    this.#stops.push(() => store.close());

    const topics = new HostedTopics(config, folder, store);
    const listing = new TopicListing(config, topics, registry, logger);
    const service: Service = {
      settings: system,
      ...{ clusterId, store, topics, listing, pool, logger },
      leadingEpoch: () => this.#leadingEpoch(),
      asFailure: (error) => this.#asFailure(error),
    };
    const listener = new Listener(service, maxConnections);
    this.#stops.push(async () => {
      if (store.isOpen) await new Promise((resolve) => store.current.afterSync(resolve));
      await listener.close(new MetaqError('NOT_LEADER', 'it is stopping'));
    });
    await listener.listen(config);
    this.port = listener.port;
    this.host = await advertisedHost(config);

    const registration = new Registration({
      ...{ brokerId: this.brokerId, clusterId, registry, listing, logger },
      node: {
        host: this.host,
        port: system.advertisedPort ?? this.port,
        httpPort,
        replicaId: system.replicaId,
        storageId,
      },
      storedEpoch: store.current.logs.reduce(
        (highest, log) => Math.max(highest, log.epochs.at(-1)?.[0] ?? 0),
        0,
      ),
      onReplaced: (error) => this.#abort(error),
    });
    this.#registration = registration;
    const retention = new RetentionSchedule(topics, store);
    this.#stops.push(
      () => retention.stop(),
      () => {
        registration.stop();
        return registry.close();
      },
    );
    await registration.start();
    this.#state = 'serving';
    logger.info(
      {
        brokerId: this.brokerId,
        host: this.host,
        port: this.port,
        httpPort,
        zookeeper: registry.address,
        folder: folder.path,
      },
      'The broker is ready. It keeps the only copy of its messages',
    );
  }

  #leadingEpoch(): number {
    if (this.#state === 'serving') return (this.#registration as Registration).epoch;
    throw new MetaqError('NOT_LEADER', `Broker ${this.brokerId} is ${this.#state}.`);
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

  #abort(failure: unknown): void {
    this.#logger.error({ err: failure }, `The broker is stopping. ${messageOf(failure)}`);
    void this.#stop(failure);
  }

  #stop(failure?: unknown): Promise<void> {
    this.#state = 'stopping';
    this.#stopping ??= (async () => {
      for (const stop of this.#stops.toReversed()) await stop();
      this.#settleClosed(failure);
    })();
    return this.#stopping;
  }
}

function isSystemError(error: unknown): error is NodeJS.ErrnoException {
  return error instanceof Error && 'syscall' in error;
}
