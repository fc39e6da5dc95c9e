import { basename, join } from 'node:path';
import { MetaqError, messageOf, type PartitionNumbering, quote } from '@metaq/common/protocol';
import type { TopicOverrides } from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import { type Disk, type DiskFile, makeDurableFolder } from '../log/disk/disk.ts';
import { StateFile } from '../log/disk/state-file.ts';
import type { RetentionPolicy } from '../log/upkeep/retention.ts';

export interface StoredTopic {
  name: string;
  /** ZooKeeper and clients know the topic by this id. */
  id: number;
  /**
   * The topic's folder, the journal and other replicas use this id. It differs from `id` only after the broker has
   * joined a ZooKeeper that had a topic of the same name.
   */
  storedId: number;
  partitions: number;
  /** This is the topic's own `dataPath`, if it had one when it was created. */
  dataPath?: string;
  /** This copy of the retention in server.ini applies once the topic has been removed from that file. */
  retention?: RetentionPolicy;
  /** These are the latest settings from ZooKeeper that this replica has seen. */
  overrides?: TopicOverrides;
  /** By partition index, the offset below which messages were deleted on request. It only rises, on every replica. */
  deletedBefore?: number[];
  /** This copy of the partitions' numbers puts them back after ZooKeeper has been restored or lost. */
  numbering?: PartitionNumbering;
}

/** The stamp file says which cluster and replica a data folder belongs to, and which topics the folder holds. */
export interface FolderStamp {
  clusterId: string;
  storageId: string;
  /** Counts how often a broker has started on this folder. */
  starts?: number;
  /** Is set if the broker last ran without ZooKeeper. Such a folder may join any cluster. */
  isStandalone?: true;
  /** This is the `dataLogPath` that the broker last ran with, if any. */
  dataLogPath?: string;
  topics: StoredTopic[];
  /** This is the stored copy of `DataFolder.deletedTopicIds`. */
  deletedTopicIds?: number[];
}

/** Owns a broker's data folder: the lock on it, which is held while it is open, and the folder's stamp file. */
export class DataFolder {
  readonly disk: Disk;
  readonly path: string;
  /** This is the stamp as it is on the disk. A new folder has none. */
  stamp: FolderStamp | undefined;
  /**
   * Holds the id of every topic that this replica knows to be deleted, so that a restored ZooKeeper cannot bring one
   * back. The ids are stored with each stamp, and so before any later topic of the same name.
   */
  readonly deletedTopicIds = new Set<number>();
  readonly #name: string;
  readonly #lock: Pick<DiskFile, 'close'>;
  readonly #file: StateFile<FolderStamp>;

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

  /** Returns this broker's subfolder of another `dataPath` or `dataLogPath`, which several brokers may share. */
  under(base: string): string {
    return join(base, this.#name);
  }

  topicFolder(topic: Pick<StoredTopic, 'storedId' | 'dataPath'>): string {
    return topicFolderIn(this.path, topic);
  }

  async write(stamp: FolderStamp): Promise<void> {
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
