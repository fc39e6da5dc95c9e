import type { BufferPool, Logger } from '@metaq/common/protocol';
import type { Clock } from '../clock.ts';
import type { LogBoundsFile } from './bounds-file.ts';
import type { Disk } from './disk/disk.ts';
import type { FileHandleCache } from './disk/file-handle-cache.ts';
import type { LargeReadLimiter } from './large-reads.ts';
import type { PartitionLog } from './partition-log.ts';
import type { WriteCacheAllocator } from './write-cache.ts';

/** Is notified of the events in a store, from the store's recovery until it is closed. Replication implements it. */
export interface StoreObserver {
  /** Whether there are other replicas, which may supply the bytes that this disk cannot read. */
  readonly hasPeers?: boolean;
  /** Is called before these logs' new batches are synced. Returns whether it is sending them to other replicas. */
  onAppended(logs: ReadonlySet<PartitionLog>): boolean;
  onDurable(logs: ReadonlySet<PartitionLog>): void;
  /** Is called when a read has found damaged bytes in the log. */
  onDamage(log: PartitionLog): void;
  /** Is called when the disk is full, so that appended batches may not become durable for a long time. */
  onDiskFull(): void;
  /** Is called when a deleted topic's logs have left the store, so that requests that wait for them can be answered. */
  onDiscarded?(): void;
}

/** The broker gives a store these services and settings. */
export interface StorageOptions {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly pool: BufferPool;
  readonly logger: Logger;
  readonly observer: StoreObserver;
  readonly folder: string;
  /** The journal is kept in this folder if it is set, and otherwise in `folder`. */
  readonly journalFolder?: string;
  readonly maxOpenFiles: number;
}

/** All the logs of a store share these resources. */
export interface Storage extends StorageOptions {
  readonly files: FileHandleCache;
  readonly cache: WriteCacheAllocator;
  readonly bounds: LogBoundsFile;
  readonly scans: LargeReadLimiter;
  /** An inspection may need a scan to find its batch, so sharing one limiter with scans would deadlock. */
  readonly inspections: LargeReadLimiter;
}
