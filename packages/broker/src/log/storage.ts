import type { BufferPool, Logger } from '@metaq/common/protocol';
import type { Clock } from '../clock.ts';
import type { Disk } from './disk/disk.ts';
import type { OpenFiles } from './disk/open-files.ts';
import type { LargeReads } from './large-reads.ts';
import type { PartitionLog } from './partition-log.ts';
import type { WriteCache } from './write-cache.ts';

/** Hears what happens in a store, from its recovery until it is closed. */
export interface StoreObserver {
  /** Whether there are other replicas, which may supply what this disk cannot read. */
  readonly hasPeers?: boolean;
  /** These logs' new batches are about to be synced. Says whether it is sending them to other replicas. */
  onAppended(logs: ReadonlySet<PartitionLog>): boolean;
  onDurable(logs: ReadonlySet<PartitionLog>): void;
  /** A read has found a new hole. */
  onDamage(log: PartitionLog): void;
  /** What has been appended may not become durable for a long time. */
  onDiskFull(): void;
  /** Some logs have left the store, and whoever waits for them can be answered. */
  onDiscarded?(): void;
}

/** What all the partitions of a store share. */
export interface Storage {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly files: OpenFiles;
  readonly cache: WriteCache;
  readonly pool: BufferPool;
  readonly scans: LargeReads;
  /** An inspection may need a scan to find its batch, so the two cannot share their turns. */
  readonly inspections: LargeReads;
  readonly logger: Logger;
  readonly observer: StoreObserver;
}

export interface PartitionId {
  readonly topicId: number;
  readonly index: number;
}

export interface PartitionSpec extends PartitionId {
  /** The same on every replica. It also appears in logs and errors. */
  readonly name: string;
  readonly folder: string;
  /** It follows the topic's `retentionBytes`. */
  segmentBytes: number;
  /** How many producers' last batches it remembers, if not the usual number. */
  readonly maxProducers?: number;
  /** What it holds will be copied to other logs, so the disk must keep room for that. */
  readonly isStaging?: boolean;
}

export function keyOf({ topicId, index }: PartitionId): string {
  return `${topicId}/${index}`;
}
