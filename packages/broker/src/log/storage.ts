import type { BufferPool, Logger } from '@metaq/common/protocol';
import type { Disk } from './disk.ts';
import type { OpenFiles } from './open-files.ts';
import type { WriteCache } from './write-cache.ts';

/** What all the partitions of a store share. */
export interface Storage {
  readonly disk: Disk;
  readonly files: OpenFiles;
  readonly cache: WriteCache;
  readonly pool: BufferPool;
  readonly logger: Logger;
}

export interface PartitionId {
  readonly topicId: number;
  readonly index: number;
}

export interface PartitionSpec extends PartitionId {
  /** For people: it appears in logs and errors. */
  readonly name: string;
  readonly folder: string;
  /** Where its offsets start. Above 0, what came before was lost with a disk. */
  readonly firstOffset: number;
  readonly segmentBytes: number;
}

export function keyOf({ topicId, index }: PartitionId): string {
  return `${topicId}/${index}`;
}
