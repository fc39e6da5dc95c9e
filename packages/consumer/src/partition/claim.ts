import type { TransactionOutcome } from '@metaq/common/client';
import type { Operation } from '@metaq/common/zookeeper';
import { describePartition, type TopicPartition } from '../topic-partition.ts';
import { OffsetSet } from './offset-set.ts';
import { type Commit, PartitionProgress } from './progress.ts';

/** The right to read a partition, and how far its owner has come. */
export interface Claim extends TopicPartition {
  /** The epoch is higher than that of every earlier claim on the partition. */
  readonly epoch: number;
  /** No handler may start at `leaseEnd` or later, on the monotonic clock. Each ZooKeeper heartbeat extends the lease. */
  readonly lease: { readonly leaseEnd: number };
  readonly progress: PartitionProgress;
  /** This is absent where transactions cannot commit the progress: without a group, or with an offset store. */
  readonly node?: ProgressNode | undefined;
}

/** The ZooKeeper node that stores a claim's progress, as a producer's transaction writes it in the owner's place. */
export interface ProgressNode {
  /** Joins the node's queue of writers during the call. Resolves to the function that lets the next one write. */
  lock(): Promise<() => void>;
  /** Resolves to the fenced operations that store the commit. It rejects if the partition has been lost. */
  operationsFor(commit: Commit): Promise<Operation[]>;
  onWritten(commit: Commit): void;
  /** Makes sure that the commit can no longer be stored, and tells whether it has been. */
  resolve(commit: Commit): Promise<TransactionOutcome>;
  /** Gives up the partition, so that it is read again from what is committed. */
  lose(): void;
}

/** Returns a claim for a reader that shares the partition with nobody, and commits nothing. */
export function claimWithoutGroup(partition: TopicPartition, offset: number): Claim {
  const progress = new PartitionProgress(describePartition(partition), new OffsetSet(offset));
  return { ...partition, epoch: 0, lease: { leaseEnd: Number.POSITIVE_INFINITY }, progress };
}
