import { basename, join } from 'node:path';
import { MetaqError, messageOf, quote } from '@metaq/common/protocol';
import type { TopicOverrides } from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import { type Disk, type DiskFile, makeDurableFolder } from '../log/disk/disk.ts';
import { StateFile } from '../log/disk/state-file.ts';
import type { RetentionPolicy } from '../log/upkeep/retention.ts';

export interface StoredTopic {
  name: string;
  /** As the registry and clients know it. */
  id: number;
  /** As its folder, the journal and the other replicas know it. It differs only after adopting a registry that had the topic too. */
  storedId: number;
  partitions: number;
  /** The topic's own `dataPath`, if it had one when it was created. */
  dataPath?: string;
  /** As server.ini last gave it, for when the topic is no longer there. */
  retention?: RetentionPolicy;
  /** The latest that this replica has seen. */
  overrides?: TopicOverrides;
}

/** Says whose data a folder holds, and which topics. */
export interface Stamp {
  clusterId: string;
  storageId: string;
  /** Rises with each start. */
  starts?: number;
  /** It last ran without ZooKeeper, and may join any cluster. */
  isStandalone?: true;
  /** The `dataLogPath` that it last ran with, if any. */
  dataLogPath?: string;
  topics: StoredTopic[];
  /** See `DataFolder.deletedTopicIds`. */
  deletedTopicIds?: number[];
}

/** A broker's own folder, locked for as long as it is open. */
export class DataFolder {
  readonly disk: Disk;
  readonly path: string;
  /** What is on the disk. Absent in a new folder. */
  stamp: Stamp | undefined;
  /**
   * Every topic that this replica knows to have been deleted, so that a restored registry cannot bring one back. The
   * ids are stored with each stamp, and so before any later topic of the same name.
   */
  readonly deletedTopicIds = new Set<number>();
  readonly #name: string;
  readonly #lock: Pick<DiskFile, 'close'>;
  readonly #file: StateFile<Stamp>;

  static async open(disk: Disk, { dataPath, brokerId, replicaId }: SystemSettings): Promise<DataFolder> {
    const name = `broker-${brokerId}${replicaId > 0 ? `-${replicaId}` : ''}`;
    const path = join(dataPath, name);
    const lock = await makeDurableFolder(disk, path)
      .then(() => disk.lock(join(path, 'lock')))
      .catch((cause) => {
        throw startRefused(
          `The data folder ${quote(path)} cannot be used (${messageOf(cause)}). Check dataPath.`,
        );
      });
    if (!lock) {
      throw startRefused(
        `Broker ${brokerId} is already running: another process has locked ${quote(path)}. Give this one another brokerId.`,
      );
    }
    const folder = new DataFolder(disk, path, name, lock);
    try {
      folder.stamp = await folder.#file.read();
      for (const id of folder.stamp?.deletedTopicIds ?? []) folder.deletedTopicIds.add(id);
      return folder;
    } catch (error) {
      await lock.close();
      throw error;
    }
  }

  private constructor(disk: Disk, path: string, name: string, lock: Pick<DiskFile, 'close'>) {
    this.disk = disk;
    this.path = path;
    this.#name = name;
    this.#lock = lock;
    this.#file = new StateFile(disk, join(path, 'stamp'));
  }

  /** This broker's folder under another `dataPath` or `dataLogPath`, which brokers may share. */
  under(base: string): string {
    return join(base, this.#name);
  }

  topicFolder(topic: Pick<StoredTopic, 'storedId' | 'dataPath'>): string {
    return topicFolderIn(this.path, topic);
  }

  async write(stamp: Stamp): Promise<void> {
    await this.#file.write({ ...stamp, deletedTopicIds: [...this.deletedTopicIds] });
    this.stamp = stamp;
  }

  close(): Promise<void> {
    return this.#lock.close();
  }
}

export function topicFolderIn(
  folder: string,
  { storedId, dataPath }: Pick<StoredTopic, 'storedId' | 'dataPath'>,
): string {
  return join(dataPath === undefined ? folder : join(dataPath, basename(folder)), 'topics', String(storedId));
}

export function startRefused(message: string): MetaqError {
  return new MetaqError('START_REFUSED', message);
}
