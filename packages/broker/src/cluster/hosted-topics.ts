import { isDeepStrictEqual } from 'node:util';
import { MAX_PARTITIONS_PER_BROKER, MetaqError, quote } from '@metaq/common/protocol';
import { type BrokerConfig, topicSettings } from '../config/index.ts';
import { makeDurableFolder } from '../log/disk.ts';
import { inParallel } from '../log/in-parallel.ts';
import type { LogStore } from '../log/log-store.ts';
import type { DataFolder, Stamp, StoredTopic } from './data-folder.ts';
import { type DrainState, HostedTopic, partitionSpecs, retentionOf } from './hosted-topic.ts';

/** A topic as the registry or another replica knows it. */
export type KnownTopic = Pick<StoredTopic, 'name' | 'id' | 'partitions' | 'retention'>;

/** The topics that this broker holds. A partition is in the folder's stamp before it takes a message. */
export class HostedTopics {
  readonly drain: DrainState = { stage: 'open' };
  readonly #config: BrokerConfig;
  readonly #folder: DataFolder;
  readonly #store: LogStore;
  readonly #byName = new Map<string, HostedTopic>();
  readonly #byId = new Map<number, HostedTopic>();
  #queue: Promise<unknown> = Promise.resolve();

  /** `store` holds the partitions of the folder's stamp. */
  constructor(config: BrokerConfig, folder: DataFolder, store: LogStore) {
    this.#config = config;
    this.#folder = folder;
    this.#store = store;
    for (const stored of folder.stamp?.topics ?? []) this.#include(stored);
  }

  /** What the folder's stamp lists. The value is replaced when it changes. */
  get catalog(): readonly StoredTopic[] {
    return (this.#folder.stamp as Stamp).topics;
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

  /** Refuses topics whose partitions, as server.ini counts them, would be too many. */
  checkRoomFor(names: readonly string[]): void {
    const counts = new Map(this.all.map(({ stored }) => [stored.name, stored.partitions]));
    for (const name of names)
      counts.set(
        name,
        Math.max(counts.get(name) ?? 0, topicSettings(this.#config, name)?.numPartitions ?? 0),
      );
    const total = [...counts.values()].reduce((sum, count) => sum + count, 0);
    if (total <= MAX_PARTITIONS_PER_BROKER) return;
    throw new MetaqError(
      'LIMIT_EXCEEDED',
      `Broker ${this.#config.system.brokerId} would have ${total} partitions, and the limit is ${MAX_PARTITIONS_PER_BROKER}.`,
    );
  }

  /** Creates or grows these topics to as many partitions as they have elsewhere, or as server.ini says. */
  host(topics: readonly KnownTopic[]): Promise<void> {
    const done = this.#queue.then(() => this.#host(topics));
    this.#queue = done.catch(() => {});
    return done;
  }

  async #host(known: readonly KnownTopic[]): Promise<void> {
    const folder = this.#folder;
    const changed = known
      .map((topic) => storedAsConfigured(this.#config, topic, this.named(topic.name)?.stored))
      .filter((stored) => !isDeepStrictEqual(stored, this.named(stored.name)?.stored));
    if (changed.length === 0) return;

    await inParallel(changed, 4, (stored) => makeDurableFolder(folder.disk, folder.topicFolder(stored)));
    const topics = new Map(
      [...this.all.map(({ stored }) => stored), ...changed].map((stored) => [stored.name, stored]),
    );
    await folder.write({ ...(folder.stamp as Stamp), topics: [...topics.values()] });
    for (const stored of changed) {
      const had = this.named(stored.name)?.stored.partitions ?? 0;
      for (const spec of partitionSpecs(stored, this.#config, folder).slice(had)) this.#store.create(spec);
      this.#include(stored);
    }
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
  const { name, id } = known;
  const settings = topicSettings(config, name);
  const dataPath = settings?.dataPath === config.system.dataPath ? undefined : settings?.dataPath;
  return {
    ...(former ?? { name, storedId: id, dataPath }),
    id,
    partitions: Math.max(known.partitions, former?.partitions ?? 0, settings?.numPartitions ?? 0),
    retention: settings ? retentionOf(settings) : (former?.retention ?? known.retention),
  };
}
