import type { HealthProblem, TopicRoute } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import type { StartingPoint } from '../brokers/starting-point.ts';
import type { Acknowledgements } from '../partition/transaction-commits.ts';
import type { TopicPartition } from '../topic-partition.ts';
import type { Tags } from './group-config.ts';

/** The right to read a partition. */
export interface Claim extends TopicPartition {
  /** Higher than that of every earlier claim on the partition. */
  readonly epoch: number;
  /** No handler may start at `leaseEnd` or later, on the monotonic clock. It moves on while all is well. */
  readonly lease: { readonly leaseEnd: number };
  /** All below it is finished. The partition's reader is its only writer. */
  finishedOffset: number;
  /** Present where the offset is a group's, in ZooKeeper. */
  acknowledgements?: Acknowledgements;
}

/** How far a partition has been read: under a claim, or as dead letters in a redrive. */
export type Reading = Readonly<Pick<Claim, 'topic' | 'partition' | 'finishedOffset' | 'acknowledgements'>>;

export interface OwnershipListener {
  /** A share may have changed, or a partition may have come free. */
  onChange(): void;
  onClaimed(claims: Claim[]): void;
  /** Someone else may own these by now. They must still be released. */
  onLost(claims: Claim[]): void;
  /** These never got as far as `onClaimed`, and must be released. */
  onUnwanted(claims: Claim[]): void;
  /** No more of this topic may be handed out or passed over, from this call on. */
  onBarred(topic: string): void;
  /** Leases that had run out are good again. */
  onRenewed(): void;
}

/** Decides which partitions a consumer reads, and keeps how far it has come. */
export interface Ownership {
  /** Rejects if the consumer may not read these topics with these tags. */
  admit(topics: ReadonlyMap<string, Tags>): Promise<void>;
  /** Resolves to the starting point that stands for the topic, which is `propose`'s if there was none. */
  fixStart(topic: string, propose: () => Promise<StartNode>): Promise<StartNode>;
  /** Says what the consumer subscribes to from now on. */
  setTopics(topics: ReadonlyMap<string, Tags>): void;
  /** Resolves once the others, if any, can see what `setTopics` said. */
  joined(): Promise<void>;
  shareOf(route: TopicRoute): readonly Partition[];
  /** Claims those of `partitions` that can be had now. They are all of its share that the consumer lacks. */
  claim(topic: string, partitions: readonly Partition[], start: StartingPoint): Promise<void>;
  /** Commits the finished work of every claim. */
  commit(): Promise<void>;
  /** Commits the finished work of these, and gives them up. */
  release(claims: readonly Claim[]): Promise<void>;
  problems(): HealthProblem[];
  close(): void;
}

/** Reading without a group: every partition, at once, and nothing kept. */
export function soleOwnership(listener: OwnershipListener): Ownership {
  const lease = { leaseEnd: Number.POSITIVE_INFINITY };
  return {
    async admit() {},
    fixStart: (_topic, propose) => propose(),
    setTopics() {},
    async joined() {},
    shareOf: (route) => route.readable,
    async claim(topic, partitions, start) {
      listener.onClaimed(
        partitions.flatMap((partition) => {
          const finishedOffset = start.offsetOf(partition);
          return finishedOffset === undefined ? [] : [{ topic, partition, epoch: 0, lease, finishedOffset }];
        }),
      );
    },
    async commit() {},
    async release() {},
    problems: () => [],
    close() {},
  };
}
