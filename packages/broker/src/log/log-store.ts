import { sleepUnlessAborted } from '@metaq/common/async';
import { backoffMs, type MetaqError, messageOf } from '@metaq/common/protocol';
import { isSystemError } from './disk/disk.ts';
import { type CommitOptions, storageFailed } from './group-commit.ts';
import { OpenLogStore } from './open-log-store.ts';
import type { PartitionSpec } from './partition-log.ts';
import { recoverStore } from './recovery/store-recovery.ts';
import type { StorageOptions } from './storage.ts';

export type StoreOptions = StorageOptions & CommitOptions;

export interface StoreListener {
  /** Is called when the store has failed. Neither the store nor its logs may be used any more. */
  onLost(): void;
  /** Is called when the store is open again. Its logs are new objects, and may lack the batches that were not synced. */
  onRecovered(): void;
  /** Is called for a failure that did not come from the disk, which no recovery would fix. */
  onBug(error: unknown): void;
}

/**
 * Owns the list of the broker's partitions and the `OpenLogStore` that holds their logs. After a disk error it closes that
 * store and recovers a new one, retrying for as long as that takes.
 */
export class LogStore {
  readonly #options: StoreOptions;
  #specs: PartitionSpec[];
  readonly #listener: StoreListener;
  readonly #closing = new AbortController();
  #store: OpenLogStore | undefined;
  #cause = 'it has not opened its files';
  #recovering: Promise<void> | undefined;
  #failures = 0;
  #openedAtMs = 0;

  static async open(
    options: StoreOptions,
    specs: readonly PartitionSpec[],
    listener: StoreListener,
  ): Promise<LogStore> {
    const store = new LogStore(options, specs, listener);
    await store.#open();
    return store;
  }

  private constructor(options: StoreOptions, specs: readonly PartitionSpec[], listener: StoreListener) {
    this.#options = options;
    this.#specs = [...specs];
    this.#listener = listener;
  }

  /** Returns the open store, or throws during a recovery. Do not keep the store or its logs across an await. */
  get current(): OpenLogStore {
    if (!this.#store) throw storageFailed(this.#cause, 'not-written');
    return this.#store;
  }

  get isOpen(): boolean {
    return this.#store !== undefined;
  }

  get problem(): MetaqError | undefined {
    return this.#store ? this.#store.problem('not-written') : storageFailed(this.#cause, 'not-written');
  }

  create(spec: PartitionSpec): void {
    this.#specs.push(spec);
    this.#store?.create(spec);
  }

  /** Removes a topic's partitions. It throws during a recovery. */
  discard(topicId: number): Promise<void> {
    const store = this.current;
    this.#specs = this.#specs.filter((spec) => spec.topicId !== topicId);
    return store.discard(topicId);
  }

  /** Applies the fields that can change. `specs` holds, by topic id, the specs of all of a topic's partitions. */
  reconfigure(specs: ReadonlyMap<number, readonly PartitionSpec[]>): void {
    for (const spec of this.#specs) {
      const { segmentBytes, deletedBefore } = specs.get(spec.topicId)?.[spec.index] ?? spec;
      spec.segmentBytes = segmentBytes;
      spec.deletedBefore = deletedBefore;
    }
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#recovering;
    const store = this.#store;
    this.#store = undefined;
    this.#cause = 'it is stopping';
    await store?.close();
  }

  async #open(): Promise<void> {
    const known = this.#specs.length;
    const recovered = await recoverStore(this.#options, [...this.#specs]);
    const store = new OpenLogStore(recovered, this.#options, (error) => this.#onFailure(error));
    for (const spec of this.#specs.slice(known)) store.create(spec);
    this.#store = store;
    this.#openedAtMs = performance.now();
  }

  #onFailure(err: unknown): void {
    if (!isSystemError(err)) {
      this.#listener.onBug(err);
    } else if (this.#closing.signal.aborted) {
      this.#options.logger.warn({ err }, 'Could not write a last checkpoint. The next start will recover');
    } else {
      this.#options.logger.error(
        { err },
        'A disk operation failed. Nothing is acknowledged until the store has recovered',
      );
      this.#cause = messageOf(err);
      this.#recovering = this.#recover();
    }
  }

  async #recover(): Promise<void> {
    const { signal } = this.#closing;
    const failed = this.#store;
    this.#store = undefined;
    this.#listener.onLost();
    if (performance.now() - this.#openedAtMs > 60_000) this.#failures = 0;
    await failed?.close();
    while (!this.#store) {
      await sleepUnlessAborted(backoffMs(++this.#failures, 10, 5000), { signal });
      if (signal.aborted) return;
      await this.#open().catch((err) =>
        this.#options.logger.error({ err }, 'Recovery failed, and will try again'),
      );
    }
    this.#options.logger.info({}, 'The store has recovered');
    if (!signal.aborted) this.#listener.onRecovered();
  }
}
