import type { HealthProblem, TopicRoute } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import type { StartNode } from '@metaq/common/zookeeper';
import type { StartOffsetResolver } from '../brokers/start-offset-resolver.ts';
import { type Claim, claimWithoutGroup } from '../partition/claim.ts';
import type { Tags } from './group-config.ts';

export interface OwnershipListener {
  /** The consumer's assignment may have changed, or a partition may have lost its owner. */
  onChange: () => void;
  onClaimed(claims: Claim[]): void;
  /** Another member may own these partitions by now. Their claims must still be released. */
  onLost(claims: Claim[]): void;
  /** These claims were never passed to `onClaimed`, and must be released. */
  onUnwanted(claims: Claim[]): void;
  /** From this call on, no message of this topic may be delivered or skipped. */
  onExcluded(topic: string): void;
  /** Leases that had run out are valid again. */
  onRenewed(): void;
}

/** Decides which partitions a consumer reads, and stores how far it has come in them. */
export interface Ownership {
  /** Rejects if the consumer may not read these topics with these tags. */
  admit(topics: ReadonlyMap<string, Tags>): Promise<void>;
  /** Resolves to the topic's stored starting point. If there is none, it stores the one from `propose`. */
  commitStart(topic: string, propose: () => Promise<StartNode>): Promise<StartNode>;
  /** Sets the topics that the consumer subscribes to from now on. */
  setTopics(topics: ReadonlyMap<string, Tags>): void;
  /** Resolves once the other members, if there are any, can see the topics that were last set. */
  joined(): Promise<void>;
  assignmentOf(route: TopicRoute): readonly Partition[];
  /** Claims those of `partitions` that are free now. The caller passes all assigned partitions that it lacks. */
  claim(topic: string, partitions: readonly Partition[], start: StartOffsetResolver): Promise<void>;
  /** Commits the finished work of every claim. */
  commit(): Promise<void>;
  /** Commits the finished work of these claims, and gives them up. */
  release(claims: readonly Claim[]): Promise<void>;
  problems(): HealthProblem[];
  close(): void;
}

/** Returns the ownership of a consumer without a group, which gets every partition at once and stores nothing. */
export function soleOwnership(listener: OwnershipListener): Ownership {
  return {
    async admit() {},
    commitStart: (_topic, propose) => propose(),
    setTopics() {},
    async joined() {},
    assignmentOf: (route) => route.readable,
    async claim(topic, partitions, start) {
      listener.onClaimed(
        partitions.flatMap((partition) => {
          const offset = start.offsetOf(partition);
          return offset === undefined ? [] : claimWithoutGroup({ topic, partition }, offset);
        }),
      );
    },
    async commit() {},
    async release() {},
    problems: () => [],
    close() {},
  };
}
