import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { inParallel, Mutex } from '@metaq/common/async';
import { MAX_PARTITIONS_PER_BROKER, MetaqError, quote } from '@metaq/common/protocol';
import { escapeName, paths, type Registry, repeatIfLost, type WatchedValue } from '@metaq/common/zookeeper';
import type { BrokerConfig } from '../config/index.ts';
import { settingsInEffect } from '../config/topic-overrides.ts';
import { makeDurableFolder } from '../log/disk/disk.ts';
import type { LogStore } from '../log/log-store.ts';
import type { PartitionSpec } from '../log/partition-log.ts';
import type { DataFolder, FolderStamp, StoredTopic } from './data-folder.ts';
import { discardTopics } from './deletions.ts';
import { type DrainState, HostedTopic, partitionSpecs, retentionOf, wantedCountOf } from './hosted-topic.ts';
import { laterNumbering } from './numbering-changes.ts';

/** Describes a topic as ZooKeeper or another replica knows it. */
export type KnownTopic = Pick<StoredTopic, 'name' | 'id' | 'partitions' | 'retention' | 'overrides'> &
  Partial<Pick<StoredTopic, 'storedId' | 'deletedBefore' | 'numbering'>>;

/**
 * Each topic has an ephemeral node, and a session's paths are limited in total size. Topic names may take half of that.
 */
const MAX_NAMES_BYTES = 1_000_000;

/**
 * Owns the set of topics on this broker, and creates, grows and discards their partitions. A partition is listed in the
 * folder's stamp before it takes a message. It emits `tombstones` when ZooKeeper's list of deleted topics changes.
 */
export class HostedTopics extends EventEmitter<{ discarded: [StoredTopic]; tombstones: [] }> {
  readonly #drain: DrainState = { stage: 'open' };
  readonly #tombstones: WatchedValue<readonly string[]>;
  #config: BrokerConfig;
  readonly #folder: DataFolder;
  readonly #store: LogStore;
  readonly #byName = new Map<string, HostedTopic>();
  readonly #byId = new Map<number, HostedTopic>();
  readonly #mutex = new Mutex();

  /** `store` must hold the partitions that the folder's stamp lists. */
  constructor(config: BrokerConfig, folder: DataFolder, store: LogStore, registry: Registry) {
    super();
    this.#config = config;
    this.#folder = folder;
    this.#store = store;
    for (const stored of folder.stamp?.topics ?? []) this.#include(stored);
    // An id stays in the folder's set even if its tombstone disappears from ZooKeeper.
    this.#tombstones = registry.watchChildren(paths.deletedTopics, (ids) => {
      for (const id of ids) folder.deletedTopicIds.add(Number(id));
      this.emit('tombstones');
    });
  }

  /** This configuration has the topics as they were at the last reload of server.ini. */
  get config(): BrokerConfig {
    return this.#config;
  }

  /** Lists the topics in the folder's stamp. The array is replaced whenever it changes. */
  get catalog(): readonly StoredTopic[] {
    return (this.#folder.stamp as FolderStamp).topics;
  }

  get drain(): Readonly<DrainState> {
    return this.#drain;
  }

  /** Every topic follows the new stage at once. The caller must then list the topics in ZooKeeper again. */
  setDrainStage(stage: DrainState['stage']): void {
    this.#drain.stage = stage;
  }

  get all(): HostedTopic[] {
    return [...this.#byName.values()];
  }

  named(name: string): HostedTopic | undefined {
    return this.#byName.get(name);
  }

  withId(topicId: number): HostedTopic | undefined {
    return this.#byId.get(topicId);
  }

  withPartition(topicId: number, index: number): HostedTopic {
    const topic = this.#byId.get(topicId);
    if (topic && index < topic.stored.partitions) return topic;
    const subject = topic ? `topic ${quote(topic.stored.name)}` : `a topic with the id ${topicId}`;
    throw new MetaqError(
      'UNKNOWN_PARTITION',
      `Broker ${this.#config.system.brokerId} has no partition ${index} of ${subject}.`,
    );
  }

  isDeleted(topicId: number): boolean {
    return this.#folder.deletedTopicIds.has(topicId);
  }

  /** Resolves once `isDeleted` knows of every deletion that was made before this call. */
  async refreshTombstones(): Promise<void> {
    await repeatIfLost(() => this.#tombstones.refresh());
  }

  /**
   * Throws if hosting these topics, with the partitions that their settings ask for, would exceed the broker's limits.
   */
  checkRoomFor(
    topics: readonly Pick<KnownTopic, 'name' | 'overrides' | 'numbering'>[],
    config = this.#config,
  ): void {
    const counts = new Map(this.all.map(({ stored }) => [stored.name, stored.partitions]));
    const totalOf = (): number => [...counts.values()].reduce((sum, count) => sum + count, 0);
    const held = totalOf();
    for (const topic of topics) {
      const { name } = topic;
      const stored = this.named(name)?.stored;
      const { overrides = stored?.overrides, numbering = stored?.numbering } = topic;
      const wanted = wantedCountOf(config, { name, overrides, numbering });
      counts.set(name, Math.max(counts.get(name) ?? 0, wanted));
    }
    this.#checkNames([...counts.keys()]);
    const total = totalOf();
    // The partitions that the broker already holds never keep it from starting.
    if (total <= Math.max(held, MAX_PARTITIONS_PER_BROKER)) return;
    throw new MetaqError(
      'LIMIT_EXCEEDED',
      `Broker ${this.#config.system.brokerId} would have ${total} partitions, and the limit is ${MAX_PARTITIONS_PER_BROKER}.`,
    );
  }

  /** Creates or grows these topics to as many partitions as they have elsewhere, or as their settings say. */
  host(topics: readonly KnownTopic[]): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#resolveIdConflicts(topics);
      await this.#host(topics.filter(({ id }) => !this.isDeleted(id)));
    });
  }

  /** Stores later start offsets for partitions, given by topic id and index. A topic that has been deleted is left out. */
  deleteBefore(offsets: ReadonlyMap<number, number[]>): Promise<void> {
    return this.#mutex.run(() =>
      this.#host(
        [...offsets].flatMap(([topicId, deletedBefore]) => {
          const topic = this.withId(topicId);
          return topic ? { ...topic.stored, deletedBefore } : [];
        }),
      ),
    );
  }

  discardDeleted(): Promise<void> {
    return this.#mutex.run(() => this.#discard(({ id }) => this.isDeleted(id)));
  }

  reconfigure(config: BrokerConfig): Promise<void> {
    return this.#mutex.run(async () => {
      this.#config = config;
      await this.#host(this.all.map(({ stored }) => stored));
      for (const { stored } of this.all) this.#include(stored);
    });
  }

  #checkNames(names: readonly string[]): void {
    if (names.length === this.#byName.size) return;
    const bytes = Buffer.byteLength(escapeName(names.join('')));
    if (bytes <= MAX_NAMES_BYTES) return;
    throw new MetaqError(
      'LIMIT_EXCEEDED',
      `The names of broker ${this.#config.system.brokerId}'s topics would take ${bytes} bytes in ZooKeeper, and the limit is ${MAX_NAMES_BYTES}.`,
    );
  }

  /** If a hosted name comes with another id, the hosted topic may have been deleted. Otherwise it takes the new id. */
  async #resolveIdConflicts(known: readonly KnownTopic[]): Promise<void> {
    const hasOtherId = ({ name, id, storedId }: KnownTopic): boolean => {
      const own = this.named(name)?.stored;
      return own !== undefined && (own.id !== id || own.storedId !== (storedId ?? own.storedId));
    };
    const conflicts = new Map(known.filter(hasOtherId).map((topic) => [topic.name, topic]));
    if (conflicts.size === 0) return;
    await this.refreshTombstones();
    await this.#discard(({ name, id, storedId }) => {
      if (this.isDeleted(id)) return true;
      // After the broker has joined another ZooKeeper, a new replica must take the id under which its peers store the
      // topic.
      const other = conflicts.get(name);
      return other?.id === id && other.storedId !== storedId && this.named(name)?.isEmpty === true;
    });
  }

  /** Selects topics from the stamp, so that a removal that a disk error interrupted is finished the next time. */
  async #discard(shouldDiscard: (topic: StoredTopic) => boolean): Promise<void> {
    const topics = this.catalog.filter(shouldDiscard);
    if (topics.length === 0) return;
    await Promise.all(
      topics.map(async ({ name, id, storedId }) => {
        const discarded = this.#store.discard(storedId);
        if (this.#byId.delete(id)) this.#byName.delete(name);
        await discarded;
      }),
    );
    await discardTopics(this.#folder, topics);
    for (const topic of topics) this.emit('discarded', topic);
  }

  async #host(known: readonly KnownTopic[]): Promise<void> {
    const folder = this.#folder;
    const changed = known
      .map((topic) => storedAsConfigured(this.#config, topic, this.named(topic.name)?.stored))
      .filter((stored) => !isDeepStrictEqual(stored, this.named(stored.name)?.stored));
    if (changed.length === 0) return;

    await inParallel(changed, 4, (stored) => makeDurableFolder(folder.disk, folder.topicFolder(stored)));
    const topics = new Map([...this.catalog, ...changed].map((stored) => [stored.storedId, stored]));
    await folder.write({ ...(folder.stamp as FolderStamp), topics: [...topics.values()] });
    const specsById = new Map<number, PartitionSpec[]>();
    for (const stored of changed) {
      const had = this.named(stored.name)?.stored.partitions ?? 0;
      const specs = partitionSpecs(stored, this.#config, folder);
      for (const spec of specs.slice(had)) this.#store.create(spec);
      specsById.set(stored.storedId, specs);
      this.#include(stored);
    }
    this.#store.reconfigure(specsById);
  }

  #include(stored: StoredTopic): void {
    const topic = new HostedTopic(stored, this.#config, this.#store, this.#drain);
    const former = this.#byName.get(stored.name);
    if (former) this.#byId.delete(former.stored.id);
    this.#byName.set(stored.name, topic);
    this.#byId.set(stored.id, topic);
  }
}

/** Returns what the stamp should say of a topic, given server.ini and what the stamp said of it so far. */
export function storedAsConfigured(
  config: BrokerConfig,
  known: KnownTopic,
  former?: StoredTopic,
): StoredTopic {
  const { name, id, storedId = id } = known;
  const isLater = (known.overrides?.revision ?? 0) > (former?.overrides?.revision ?? 0);
  const overrides = isLater ? known.overrides : former?.overrides;
  const settings = settingsInEffect(config, name, overrides);
  const dataPath = settings?.dataPath === config.system.dataPath ? undefined : settings?.dataPath;
  // Offsets that another replica has stored under another id belong to other logs.
  const deletedBefore = (former?.storedId ?? storedId) === storedId ? known.deletedBefore : undefined;
  // A topic that takes the id of another ZooKeeper's topic takes that one's numbers too.
  const numbering = laterNumbering(known.numbering, former?.id === id ? former.numbering : undefined);
  const wanted = wantedCountOf(config, { name, overrides, numbering });
  return {
    ...(former ?? { name, storedId, dataPath }),
    ...(deletedBefore && { deletedBefore: highestOf(deletedBefore, former?.deletedBefore ?? []) }),
    ...(overrides && { overrides }),
    ...((numbering || former?.numbering) && { numbering }),
    id,
    partitions: Math.max(known.partitions, former?.partitions ?? 0, wanted),
    retention: settings ? retentionOf(settings) : (former?.retention ?? known.retention),
  };
}

function highestOf(a: readonly number[], b: readonly number[]): number[] {
  return Array.from({ length: Math.max(a.length, b.length) }, (_, at) => Math.max(a[at] ?? 0, b[at] ?? 0));
}
