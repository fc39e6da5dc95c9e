import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Mutex } from '@metaq/common/async';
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
  type TransactionNode,
} from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import { isSystemError } from '../log/disk/disk.ts';
import { StateFile } from '../log/disk/state-file.ts';
import { type DataFolder, type FolderStamp, startRefused } from '../topics/data-folder.ts';
import { type FolderCount, findRollback, nextCount, type Rollback } from './rollback.ts';

/** What only the registry holds, and a replica keeps a copy of so that it can tell what a restore took. */
export interface MetadataBackup {
  isDraining: boolean;
  groups: readonly string[];
  prepared: [token: string, node: TransactionNode][];
}

/** The contents of the folder's `counter` file. */
export interface CounterState extends FolderCount, MetadataBackup {
  clusterId: string;
  /** About the highest epoch that consumers had been given. */
  claimEpoch: number;
  /** The broker stopped cleanly. A snapshot of a running broker never has it. */
  isClosed?: true;
}

export interface CounterHost {
  logger: Logger;
  facts(): MetadataBackup;
  /** Brings the facts up to date. It is called about once a second, and before the first and the last raise. */
  refreshFacts?(): Promise<void>;
  /** The registry has been restored under the running broker, or the counter has met a bug. */
  onFatal(error: unknown): void;
}

interface Reading {
  node: CounterNode | undefined;
  version: number | undefined;
  clusterId: string | undefined;
  claimEpoch: number;
}

/** The shortest time between two raises. */
const BUSY_MS = 1000;
/** An idle broker raises the counter too, since groups and operators change the registry without it. */
const IDLE_MS = 10_000;
/** How long a stop waits for the last raise. */
const LAST_RAISE_MS = 1000;

/**
 * Owns the folder's `counter` file and this replica's counter node, and raises both as `rollback.ts` describes.
 * No send waits for it, so sends go on while ZooKeeper is down.
 */
export class RollbackCounter {
  readonly #folder: DataFolder;
  readonly #registry: Registry;
  readonly #file: StateFile<CounterState>;
  readonly #system: SystemSettings;
  readonly #path: string;
  readonly #mutex = new Mutex();
  readonly #stopping = new AbortController();
  #state: CounterState | undefined;
  #host: CounterHost | undefined;
  /** The stamp at the last raise. A new one means that the topics have changed. */
  #stamp: FolderStamp | undefined;
  #isDue = false;
  #raisedAtMs = 0;
  #wake: (() => void) | undefined;

  static async open(
    folder: DataFolder,
    registry: Registry,
    system: SystemSettings,
  ): Promise<RollbackCounter> {
    const counter = new RollbackCounter(folder, registry, system);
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

  /** What the folder holds. It is absent in a new folder, and in one that only version 0.1.0 has used. */
  get state(): Readonly<CounterState> | undefined {
    return this.#state;
  }

  /** Compares the folder with the registry, before `start`. */
  async compare(): Promise<{ rollback: Rollback | undefined; node: CounterNode | undefined }> {
    if (this.#registry.isLocal) return { rollback: undefined, node: undefined };
    const { node, clusterId } = await repeatIfLost(() => this.#read());
    return { rollback: findRollback(this.#countIn(clusterId), node), node };
  }

  /** Raises the counter now and from now on. It ends the evidence of a rollback, so call it after any repair. */
  async start(host: CounterHost): Promise<void> {
    if (this.#registry.isLocal) return;
    await this.#registry.ensure(paths.counters(this.#system.brokerId));
    await host.refreshFacts?.();
    await repeatIfLost(async () => this.#raise(await this.#read(), host.facts())).catch((error) => {
      // A broker must start on a full disk, and a write of its previous run may have landed late.
      if (!isSystemError(error) && !isRefused(error, 'bad-version', 'node-exists')) throw error;
      this.#isDue = true;
    });
    this.#host = host;
    // At once, since the rest of the broker is already acting on what it reads. A failed check is repeated by the raise.
    this.#registry.on('connected', () => {
      this.checkRegistry().catch(() => {});
      this.noteChange();
    });
    void this.#run(host);
  }

  /** The folder has changed, or the registry may have. The counter rises at once, or within a second. */
  noteChange(): void {
    this.#isDue = true;
    this.#wake?.();
  }

  /** Rejects, and stops the broker, if the registry is older than one that this replica has written to. */
  async checkRegistry(): Promise<void> {
    if (this.#host) await this.#readChecked(this.#host);
  }

  /** Raises the counter a last time, so that every earlier copy of the folder or the registry is behind. */
  async stop(): Promise<void> {
    const host = this.#host;
    if (!host || this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    this.#wake?.();
    await Promise.race([
      this.#tryRaise(host, { isLast: true }),
      sleep(LAST_RAISE_MS, undefined, { ref: false }),
    ]);
  }

  /** Marks the folder as cleanly stopped. The store must be closed. */
  async close(): Promise<void> {
    const host = this.#host;
    if (!host) return;
    this.#stopping.abort();
    await this.#mutex
      .run(async () => this.#state && this.#store({ ...this.#state, isClosed: true }))
      .catch((err) => host.logger.warn({ err }, 'Could not mark the data folder as cleanly stopped'));
  }

  async #run(host: CounterHost): Promise<void> {
    const { signal } = this.#stopping;
    while (!signal.aborted) {
      if (this.#registry.connected) await host.refreshFacts?.().catch(host.onFatal);
      // A stop has its own last raise, and none may follow the one that marks the folder as closed.
      if (signal.aborted) return;
      if (!this.#needsRaise(host)) {
        await this.#untilChange();
        continue;
      }
      await this.#tryRaise(host);
      await sleep(BUSY_MS, undefined, { signal, ref: false }).catch(() => {});
    }
  }

  #needsRaise(host: CounterHost): boolean {
    if (!this.#registry.connected) return false;
    const { isDraining, groups, prepared } = this.#state ?? {};
    return (
      this.#isDue ||
      this.#stamp !== this.#folder.stamp ||
      performance.now() - this.#raisedAtMs >= IDLE_MS ||
      !isDeepStrictEqual({ isDraining, groups, prepared }, host.facts())
    );
  }

  /** Waits for `noteChange`, or for the next look at the changes that do not call it. */
  #untilChange(): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.#wake?.(), BUSY_MS).unref();
      this.#wake = () => {
        this.#wake = undefined;
        clearTimeout(timer);
        resolve();
      };
    });
  }

  /** A raise that the disk or ZooKeeper fails is left to the next turn. */
  async #tryRaise(host: CounterHost, { isLast } = { isLast: false }): Promise<void> {
    try {
      await this.#mutex.run(async () => {
        const reading = this.#registry.connected ? await this.#readChecked(host) : undefined;
        if (!reading) return;
        if (isLast) await host.refreshFacts?.();
        await this.#raise(reading, host.facts());
      });
    } catch (error) {
      this.#isDue = true;
      if (error instanceof MetaqError || isSystemError(error))
        host.logger.debug({}, `Could not raise the rollback counter. ${messageOf(error)}`);
      else host.onFatal(error);
    }
  }

  async #raise({ node, version, clusterId, claimEpoch }: Reading, facts: MetadataBackup): Promise<void> {
    const stamp = this.#folder.stamp as FolderStamp;
    const { storageId } = stamp;
    const before = this.#countIn(clusterId);
    const count = nextCount(before, node);
    this.#isDue = false;
    this.#stamp = stamp;
    this.#raisedAtMs = performance.now();
    const state = {
      ...facts,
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

  /** Gives nothing if the registry is not this cluster's, or if another folder has taken this replica's place. */
  async #readChecked(host: CounterHost): Promise<Reading | undefined> {
    // Taken before the read, since a raise may be confirmed while the read is under way.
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
    if (!this.#stopping.signal.aborted) host.onFatal(error);
    throw error;
  }

  async #read(): Promise<Reading> {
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

  /** Counts from another cluster say nothing about this one. */
  #countIn(clusterId: string | undefined): FolderCount | undefined {
    return this.#state?.clusterId === clusterId ? this.#state : undefined;
  }
}
