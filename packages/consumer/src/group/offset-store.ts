import type { Partition } from '@metaq/common/protocol';

/**
 * Keeps a group's offsets outside ZooKeeper. An offset is that of the next message to read.
 *
 * `epoch` rises with each new owner of the partition, also across deletions and a loss of ZooKeeper's data. A store that
 * remembers the highest, and refuses writes with a lower one, shuts out a former owner.
 *
 * A call that failed is made again with the same epoch.
 */
export interface OffsetStore {
  /** Called before an owner's first handler. Resolves to the stored offset, or `undefined` to start at `from`. */
  claim(group: string, topic: string, partition: Partition, epoch: number): Promise<number | undefined>;
  /** Called about once a second, and on release. Leave it out if the handler stores the offset with its work. */
  commit?(group: string, topic: string, partition: Partition, epoch: number, offset: number): Promise<void>;
}
