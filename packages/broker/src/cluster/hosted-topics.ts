import { isDeepStrictEqual } from 'node:util';
import { MAX_PARTITIONS_PER_BROKER, MetaqError, quote } from '@metaq/common/protocol';
import { type BrokerConfig, topicSettings } from '../config/index.ts';
import { makeDurableFolder } from '../log/disk.ts';
import { inParallel } from '../log/in-parallel.ts';
import type { LogStore } from '../log/log-store.ts';
import type { DataFolder, Stamp, StoredTopic } from './data-folder.ts';
import { HostedTopic, partitionSpecs, retentionOf } from './hosted-topic.ts';

/** The topics that this broker holds. A partition is in the folder's stamp before it takes a message. */
export class HostedTopics {
  readonly #config: BrokerConfig;
  readonly #folder: DataFolder;
  readonly #store: LogStore;
  readonly #byName = new Map<string, HostedTopic>();
  readonly #byId = new Map<number, HostedTopic>();

  /** `store` holds the partitions of the folder's stamp. */
  constructor(config: BrokerConfig, folder: DataFolder, store: LogStore) {
    this.#config = config;
    this.#folder = folder;
    this.#store = store;
    for (const stored of folder.stamp?.topics ?? []) this.#include(stored);
  }

  get all(): HostedTopic[] {
    return [...this.#byName.values()];
  }

  named(name: string): HostedTopic | undefined {
    return this.#byName.get(name);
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

  /** Creates or grows these topics, given by name and registry id, as server.ini says. One call at a time. */
  async host(ids: ReadonlyMap<string, number>): Promise<void> {
    const folder = this.#folder;
    const changed = [...ids]
      .map(([name, id]) => ({ ...storedAsConfigured(this.#config, name, id, this.named(name)?.stored), id }))
      .filter((stored) => !isDeepStrictEqual(stored, this.named(stored.name)?.stored));
    if (changed.length === 0) return;

    await inParallel(changed, 4, (stored) => makeDurableFolder(folder.disk, folder.topicFolder(stored)));
    const topics = new Map(
      [...this.all.map(({ stored }) => stored), ...changed].map((stored) => [stored.name, stored]),
    );
    await folder.write({ ...(folder.stamp as Stamp), topics: [...topics.values()] });
    for (const stored of changed) {
      const known = this.named(stored.name)?.stored.partitions ?? 0;
      for (const spec of partitionSpecs(stored, this.#config, folder).slice(known)) this.#store.create(spec);
      this.#include(stored);
    }
  }

  #include(stored: StoredTopic): void {
    const topic = new HostedTopic(stored, this.#config, this.#store);
    const former = this.#byName.get(stored.name);
    if (former) this.#byId.delete(former.stored.id);
    this.#byName.set(stored.name, topic);
    this.#byId.set(stored.id, topic);
  }
}

/** What to store of a topic, given server.ini and what is stored of it so far. */
export function storedAsConfigured(
  config: BrokerConfig,
  name: string,
  id: number,
  former?: StoredTopic,
): StoredTopic {
  const settings = topicSettings(config, name);
  const dataPath = settings?.dataPath === config.system.dataPath ? undefined : settings?.dataPath;
  const stored = former ?? { name, id, storedId: id, partitions: 0, firstOffset: 0, dataPath };
  if (!settings) return stored;
  return {
    ...stored,
    partitions: Math.max(stored.partitions, settings.numPartitions),
    retention: retentionOf(settings),
  };
}
