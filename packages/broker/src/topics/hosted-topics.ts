import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { inParallel, Mutex } from '@metaq/common/async';
import { MAX_PARTITIONS_PER_BROKER, MetaqError, quote } from '@metaq/common/protocol';
import { escapeName } from '@metaq/common/zookeeper';
import type { BrokerConfig } from '../config/index.ts';
import { settingsInEffect } from '../config/topic-overrides.ts';
import { makeDurableFolder } from '../log/disk/disk.ts';
import type { LogStore } from '../log/log-store.ts';
import type { DataFolder, Stamp, StoredTopic } from './data-folder.ts';
import { type Deletions, discardTopics } from './deletions.ts';
import { type DrainState, HostedTopic, partitionSpecs, retentionOf } from './hosted-topic.ts';

/** A topic as the registry or another replica knows it. */
export type KnownTopic = Pick<StoredTopic, 'name' | 'id' | 'partitions' | 'retention' | 'overrides'> &
  Partial<Pick<StoredTopic, 'storedId'>>;

/** Each topic has an ephemeral node. This is half of what a session may have, and the rest of the paths take the other. */
const MAX_NAMES_BYTES = 1_000_000;

/** The topics that this broker holds. A partition is in the folder's stamp before it takes a message. */
export class HostedTopics extends EventEmitter<{ discarded: [StoredTopic] }> {
  readonly drain: DrainState = { stage: 'open' };
  /** Absent where no registry is watched. */
  deletions: Deletions | undefined;
  #config: BrokerConfig;
  readonly #folder: DataFolder;
  readonly #store: LogStore;
  readonly #byName = new Map<string, HostedTopic>();
  readonly #byId = new Map<number, HostedTopic>();
  readonly #mutex = new Mutex();

  /** `store` holds the partitions of the folder's stamp. */
  constructor(config: BrokerConfig, folder: DataFolder, store: LogStore) {
    super();
    this.#config = config;
    this.#folder = folder;
    this.#store = store;
    for (const stored of folder.stamp?.topics ?? []) this.#include(stored);
  }

  /** With the topics as server.ini last gave them. */
  get config(): BrokerConfig {
    return this.#config;
  }

  /** What the folder's stamp lists. The value is replaced when it changes. */
  get catalog(): readonly StoredTopic[] {
    return (this.#folder.stamp as Stamp).topics;
  }

  get deletedIds(): Set<number> {
    return this.#folder.deletedTopicIds;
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

  /** Refuses topics whose partitions, as their settings count them, would be too many. */
  checkRoomFor(topics: readonly Pick<KnownTopic, 'name' | 'overrides'>[], config = this.#config): void {
    const counts = new Map(this.all.map(({ stored }) => [stored.name, stored.partitions]));
    const totalOf = (): number => [...counts.values()].reduce((sum, count) => sum + count, 0);
    const held = totalOf();
    for (const { name, overrides = this.named(name)?.stored.overrides } of topics) {
      const wanted = settingsInEffect(config, name, overrides)?.numPartitions ?? 0;
      counts.set(name, Math.max(counts.get(name) ?? 0, wanted));
    }
    this.#checkNames([...counts.keys()]);
    const total = totalOf();
    // What it already holds never keeps it from starting.
    if (total <= Math.max(held, MAX_PARTITIONS_PER_BROKER)) return;
    throw new MetaqError(
      'LIMIT_EXCEEDED',
      `Broker ${this.#config.system.brokerId} would have ${total} partitions, and the limit is ${MAX_PARTITIONS_PER_BROKER}.`,
    );
  }

  /** Creates or grows these topics to as many partitions as they have elsewhere, or as their settings say. */
  host(topics: readonly KnownTopic[]): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#makeWayFor(topics);
      await this.#host(topics.filter(({ id }) => !this.deletions?.has(id)));
    });
  }

  /** Discards the topics that are known to have been deleted. */
  discardDeleted(): Promise<void> {
    return this.#mutex.run(() => this.#discard(({ id }) => this.deletions?.has(id) === true));
  }

  reconfigure(config: BrokerConfig): Promise<void> {
    return this.#mutex.run(() => {
      this.#config = config;
      return this.#host(this.all.map(({ stored }) => stored)).then(() => {
        for (const { stored } of this.all) this.#include(stored);
      });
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

  /** A name that comes with another id may be a deleted topic's. If it is not, the messages stay under the new id. */
  async #makeWayFor(known: readonly KnownTopic[]): Promise<void> {
    const rivals = new Map(
      known.flatMap((topic) => {
        const own = this.named(topic.name)?.stored;
        const isRival = own && (own.id !== topic.id || own.storedId !== (topic.storedId ?? own.storedId));
        return isRival ? [[topic.name, topic] as const] : [];
      }),
    );
    if (rivals.size === 0) return;
    await this.deletions?.refresh();
    await this.#discard(({ name, id, storedId }) => {
      if (this.deletions?.has(id)) return true;
      // After a registry was adopted, a new replica has to take the id under which the others store the topic.
      const rival = rivals.get(name);
      return rival?.id === id && rival.storedId !== storedId && this.named(name)?.isEmpty === true;
    });
  }

  /** It goes by the stamp, so that what a disk error interrupted is finished the next time. */
  async #discard(isDoomed: (topic: StoredTopic) => boolean): Promise<void> {
    const doomed = this.catalog.filter(isDoomed);
    if (doomed.length === 0) return;
    await Promise.all(
      doomed.map(async ({ name, id, storedId }) => {
        const discarded = this.#store.discard(storedId);
        if (this.#byId.delete(id)) this.#byName.delete(name);
        await discarded;
      }),
    );
    await discardTopics(this.#folder, doomed);
    for (const topic of doomed) this.emit('discarded', topic);
  }

  async #host(known: readonly KnownTopic[]): Promise<void> {
    const folder = this.#folder;
    const changed = known
      .map((topic) => storedAsConfigured(this.#config, topic, this.named(topic.name)?.stored))
      .filter((stored) => !isDeepStrictEqual(stored, this.named(stored.name)?.stored));
    if (changed.length === 0) return;

    await inParallel(changed, 4, (stored) => makeDurableFolder(folder.disk, folder.topicFolder(stored)));
    const topics = new Map([...this.catalog, ...changed].map((stored) => [stored.storedId, stored]));
    await folder.write({ ...(folder.stamp as Stamp), topics: [...topics.values()] });
    const segmentBytes = new Map<number, number>();
    for (const stored of changed) {
      const had = this.named(stored.name)?.stored.partitions ?? 0;
      const specs = partitionSpecs(stored, this.#config, folder);
      for (const spec of specs.slice(had)) this.#store.create(spec);
      if (specs[0]) segmentBytes.set(stored.storedId, specs[0].segmentBytes);
      this.#include(stored);
    }
    this.#store.resize(segmentBytes);
  }

  #include(stored: StoredTopic): void {
    const topic = new HostedTopic(stored, this.#config, this.#store, this.drain);
    const former = this.#byName.get(stored.name);
    if (former) this.#byId.delete(former.stored.id);
    this.#byName.set(stored.name, topic);
    this.#byId.set(stored.id, topic);
  }
}

/** What to store of a topic, given server.ini and what is stored of it so far. */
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
  return {
    ...(former ?? { name, storedId, dataPath }),
    ...(overrides && { overrides }),
    id,
    partitions: Math.max(known.partitions, former?.partitions ?? 0, settings?.numPartitions ?? 0),
    retention: settings ? retentionOf(settings) : (former?.retention ?? known.retention),
  };
}
