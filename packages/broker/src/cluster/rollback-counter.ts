import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type Deferred, deferred, Mutex, sleepUnlessAborted, waitAtMost } from '@metaq/common/async';
import { type Logger, MetaqError, messageOf } from '@metaq/common/protocol';
import {
  type CounterNode,
  claimEpochAt,
  codecs,
  isRefused,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
} from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import { isSystemError } from '../log/disk/disk.ts';
import { StateFile } from '../log/disk/state-file.ts';
import { type DataFolder, type FolderStamp, startRefused } from '../topics/data-folder.ts';
import type { MetadataBackup, MetadataBackupCollector } from './metadata-backup.ts';
import { type FolderCount, findRollback, nextCount, type Rollback } from './rollback.ts';

/** The contents of the folder's `counter` file. */
export interface CounterState extends FolderCount, MetadataBackup {
  clusterId: string;
  /** Roughly the highest epoch that any consumer had been given with its claim on a partition. */
  claimEpoch: number;
  /** Is set when the broker has stopped cleanly, so a snapshot of a running broker never has it. */
  isClosed?: true;
}

export interface CounterOptions {
  logger: Logger;
  backup: Pick<MetadataBackupCollector, 'current' | 'refresh'>;
  /** Is called if ZooKeeper has been restored while the broker was running, or if the counter has met a bug. */
  onFatal(error: unknown): void;
}

interface CounterReading {
  node: CounterNode | undefined;
  version: number | undefined;
  clusterId: string | undefined;
  claimEpoch: number;
}

/** The counter is raised at most once in this long. */
const BUSY_MS = 1000;
/** An idle broker raises the counter this often, since groups and operators change ZooKeeper without it. */
const IDLE_MS = 10_000;
/** A broker that is stopping waits this long for the counter to be raised a last time. */
const LAST_RAISE_MS = 1000;

/**
 * Makes restores from a snapshot detectable, by raising a counter as `rollback.ts` describes. It owns the folder's
 * `counter` file and this replica's counter node. No send waits for it, so sends go on while ZooKeeper is down.
 */
export class SnapshotRestoreCounter {
  readonly #folder: DataFolder;
  readonly #registry: Registry;
  readonly #file: StateFile<CounterState>;
  readonly #system: SystemSettings;
  readonly #path: string;
  readonly #mutex = new Mutex();
  readonly #stopping = new AbortController();
  #state: CounterState | undefined;
  #options: CounterOptions | undefined;
  /** The folder's stamp when the counter was last raised. A different stamp means that the topics have changed. */
  #stamp: FolderStamp | undefined;
  #isDue = false;
  #raisedAtMs = 0;
  #nextChange: Deferred<void> | undefined;

  static async open(
    folder: DataFolder,
    registry: Registry,
    system: SystemSettings,
  ): Promise<SnapshotRestoreCounter> {
    const counter = new SnapshotRestoreCounter(folder, registry, system);
    counter.#state = await counter.#file.read();
    return counter;
  }

  private constructor(folder: DataFolder, registry: Registry, system: SystemSettings) {
    this.#folder = folder;
    this.#registry = registry;
    this.#system = system;
    this.#file = new StateFile(folder.disk, join(folder.path, 'counter'));
    this.#path = paths.counter(system.brokerId, system.replicaId);
  }

  /** The contents of the `counter` file. A new folder has none, and nor has one that only release 0.1.0 has used. */
  get state(): Readonly<CounterState> | undefined {
    return this.#state;
  }

  /** Compares the folder's count with ZooKeeper's. Call it before `start`. */
  async compare(): Promise<{ rollback: Rollback | undefined; node: CounterNode | undefined }> {
    if (this.#registry.isLocal) return { rollback: undefined, node: undefined };
    const { node, clusterId } = await repeatIfLost(() => this.#read());
    return { rollback: findRollback(this.#countIn(clusterId), node), node };
  }

  /** Starts raising the counter. That erases the evidence of a restore, so call it only after any repair. */
  async start(options: CounterOptions): Promise<void> {
    if (this.#registry.isLocal) return;
    await this.#registry.ensure(paths.counters(this.#system.brokerId));
    await options.backup.refresh();
    await repeatIfLost(async () => this.#raise(await this.#read(), options.backup.current)).catch((error) => {
      // The broker must start even if its disk is full, or if a write from its previous run has just changed the node.
      if (!isSystemError(error) && !isRefused(error, 'bad-version', 'node-exists')) throw error;
      this.#isDue = true;
    });
    this.#options = options;
    // Check at once after a reconnect, since the broker already acts on what it reads. The next raise checks again.
    this.#registry.on('connected', () => {
      this.checkRegistry().catch(() => {});
      this.noteChange();
    });
    void this.#run(options);
  }

  /** Notes that the folder or ZooKeeper may have changed, so that the counter is raised within a second. */
  noteChange(): void {
    this.#isDue = true;
    this.#nextChange?.resolve();
    this.#nextChange = undefined;
  }

  /** Rejects, and stops the broker, if ZooKeeper has lost a count that this replica wrote to it. */
  async checkRegistry(): Promise<void> {
    if (this.#options) await this.#readChecked(this.#options);
  }

  /** Raises the counter a last time, so that every earlier snapshot of the folder or of ZooKeeper is behind it. */
  async stop(): Promise<void> {
    const options = this.#options;
    if (!options || this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    this.noteChange();
    await waitAtMost(LAST_RAISE_MS, this.#tryRaise(options, { isLast: true }), { ref: false });
  }

  /** Marks the folder as cleanly stopped. The store must be closed. */
  async close(): Promise<void> {
    const options = this.#options;
    if (!options) return;
    this.#stopping.abort();
    await this.#mutex
      .run(async () => this.#state && this.#store({ ...this.#state, isClosed: true }))
      .catch((err) => options.logger.warn({ err }, 'Could not mark the data folder as cleanly stopped'));
  }

  async #run(options: CounterOptions): Promise<void> {
    const { signal } = this.#stopping;
    while (!signal.aborted) {
      if (this.#registry.connected) await options.backup.refresh().catch(options.onFatal);
      // `stop` raises the counter a last time itself, and a later raise would erase the mark of a clean stop.
      if (signal.aborted) return;
      if (this.#needsRaise(options)) {
        await this.#tryRaise(options);
        await sleepUnlessAborted(BUSY_MS, { signal, ref: false });
      } else {
        // Not every change calls `noteChange`, so the wait has a limit.
        this.#nextChange = deferred();
        await waitAtMost(BUSY_MS, this.#nextChange.promise, { ref: false });
      }
    }
  }

  #needsRaise(options: CounterOptions): boolean {
    if (!this.#registry.connected) return false;
    const { isDraining, groups, prepared, otherTopics } = this.#state ?? {};
    return (
      this.#isDue ||
      this.#stamp !== this.#folder.stamp ||
      performance.now() - this.#raisedAtMs >= IDLE_MS ||
      !isDeepStrictEqual({ isDraining, groups, prepared, otherTopics }, options.backup.current)
    );
  }

  /** Raises the counter. If the disk or ZooKeeper fails, the loop in `#run` tries again. */
  async #tryRaise(options: CounterOptions, { isLast } = { isLast: false }): Promise<void> {
    try {
      await this.#mutex.run(async () => {
        const reading = this.#registry.connected ? await this.#readChecked(options) : undefined;
        if (!reading) return;
        if (isLast) await options.backup.refresh();
        await this.#raise(reading, options.backup.current);
      });
    } catch (error) {
      this.#isDue = true;
      if (error instanceof MetaqError || isSystemError(error))
        options.logger.debug({}, `Could not raise the rollback counter. ${messageOf(error)}`);
      else options.onFatal(error);
    }
  }

  async #raise(
    { node, version, clusterId, claimEpoch }: CounterReading,
    backup: MetadataBackup,
  ): Promise<void> {
    const stamp = this.#folder.stamp as FolderStamp;
    const { storageId } = stamp;
    const before = this.#countIn(clusterId);
    const count = nextCount(before, node);
    this.#isDue = false;
    this.#stamp = stamp;
    this.#raisedAtMs = performance.now();
    const state = {
      ...backup,
      clusterId: stamp.clusterId,
      storageId,
      raised: count,
      confirmed: before?.confirmed ?? 0,
      claimEpoch: Math.max(claimEpoch, this.#state?.claimEpoch ?? 0),
    };
    await this.#store(state);
    const data = codecs.counter.encode({ storageId, count, timeMs: Date.now() });
    // The version keeps a write whose reply was lost from landing on top of a later one.
    if (version === undefined) await this.#registry.create(this.#path, data);
    else await this.#registry.write(this.#path, data, version);
    await this.#store({ ...state, confirmed: count });
  }

  async #store(state: CounterState): Promise<void> {
    await this.#file.write(state);
    this.#state = state;
  }

  /** Resolves to `undefined` if ZooKeeper holds another cluster, or if another folder has replaced this one in the set. */
  async #readChecked(options: CounterOptions): Promise<CounterReading | undefined> {
    // The folder's count is taken before the read, since a raise may be confirmed while the read is in progress.
    const { clusterId, storageId } = this.#folder.stamp as FolderStamp;
    const known = this.#countIn(clusterId);
    const reading = await this.#read();
    const { node } = reading;
    if (reading.clusterId !== clusterId) return undefined;
    if (findRollback(known, node) !== 'registry')
      return known && node && node.count > known.raised && node.storageId !== storageId ? undefined : reading;
    const error = startRefused(
      `ZooKeeper at ${this.#registry.address} has been restored from an older copy. Start this broker again: it then ` +
        'repairs what it can, and logs what was lost.',
    );
    if (!this.#stopping.signal.aborted) options.onFatal(error);
    throw error;
  }

  async #read(): Promise<CounterReading> {
    const registry = this.#registry;
    const [, stored, cluster] = await Promise.all([
      registry.sync(),
      registry.read(this.#path),
      readNode(registry, paths.cluster, codecs.cluster),
    ]);
    const node = stored && codecs.counter.decode(stored.data, registry.absolute(this.#path));
    if (stored && findRollback(this.#state, node) === 'registry') {
      // A server that is cut off may answer with old data. A transaction needs a quorum, and so confirms the read.
      await registry.transact([{ type: 'check', path: this.#path, version: stored.version }]);
    }
    const claimEpoch = claimEpochAt(cluster?.value, stored?.modifiedZxid ?? 0n);
    return { node, version: stored?.version, clusterId: cluster?.value.id, claimEpoch };
  }

  /** Returns the folder's count only if it belongs to this cluster. */
  #countIn(clusterId: string | undefined): FolderCount | undefined {
    return this.#state?.clusterId === clusterId ? this.#state : undefined;
  }
}
