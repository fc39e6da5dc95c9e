import { createHash } from 'node:crypto';
import type { Partition } from '@metaq/common/protocol';
import { keyOf, type TopicPartition } from '../topic-partition.ts';
import { assignRanges } from './assignment.ts';

export interface Subscriber {
  readonly consumerId: string;
  readonly topics: readonly string[];
}

export interface Assignment extends TopicPartition {
  consumerId: string;
}

export interface AssignmentStrategy {
  /** The members of a group must agree on this name. Change it when `assign` changes. */
  readonly name: string;
  /**
   * Gives each partition to one subscriber of its topic. Every member runs this alone, so the result must follow
   * from the arguments and nothing else. Members are sorted by id, and partitions by topic, broker and index.
   */
  assign(members: readonly Subscriber[], partitions: readonly TopicPartition[]): readonly Assignment[];
}

export type StrategyName = 'range' | 'balanced' | 'consistent-hash';

interface SubscribedTopic {
  topic: string;
  subscribers: string[];
  partitions: Partition[];
}

const range: AssignmentStrategy = {
  name: 'range',
  assign: (members, topicPartitions) =>
    topicsOf(members, topicPartitions).flatMap(({ topic, subscribers, partitions }) =>
      [...assignRanges(subscribers, partitions)].flatMap(([consumerId, share]) =>
        share.map((partition) => ({ consumerId, topic, partition })),
      ),
    ),
};

/** Gives each partition to the subscriber that has the fewest so far. The topics with the fewest subscribers go first. */
const balanced: AssignmentStrategy = {
  name: 'balanced',
  assign(members, topicPartitions) {
    const loads = new Map<string, number>();
    const loadOf = (consumerId: string): number => loads.get(consumerId) ?? 0;
    return topicsOf(members, topicPartitions)
      .sort((a, b) => a.subscribers.length - b.subscribers.length)
      .flatMap(({ topic, subscribers, partitions }) =>
        partitions.map((partition) => {
          const consumerId = lowest(subscribers, loadOf);
          loads.set(consumerId, loadOf(consumerId) + 1);
          return { consumerId, topic, partition };
        }),
      );
  },
};

/** Rendezvous hashing: each partition ranks the members, and no member's coming or going reorders the others. */
const consistentHash: AssignmentStrategy = {
  name: 'consistent-hash',
  assign: (members, topicPartitions) =>
    topicsOf(members, topicPartitions).flatMap(({ topic, subscribers, partitions }) => {
      const candidates = subscribers.map((consumerId) => ({ consumerId, hash: hashOf(consumerId) }));
      return partitions.map((partition) => {
        const hash = hashOf(keyOf({ topic, partition }));
        const { consumerId } = lowest(candidates, (candidate) => scramble(candidate.hash ^ hash));
        return { consumerId, topic, partition };
      });
    }),
};

export const STRATEGIES: Record<StrategyName, AssignmentStrategy> = {
  range,
  balanced,
  'consistent-hash': consistentHash,
};

/** Whether a member's partitions of one topic can depend on topics that it does not read. */
export function spansTopics(strategy: AssignmentStrategy): boolean {
  return strategy !== range && strategy !== consistentHash;
}

function topicsOf(
  members: readonly Subscriber[],
  topicPartitions: readonly TopicPartition[],
): SubscribedTopic[] {
  const topics = new Map<string, SubscribedTopic>();
  for (const { topic, partition } of topicPartitions) {
    if (!topics.has(topic)) topics.set(topic, { topic, subscribers: [], partitions: [] });
    topics.get(topic)?.partitions.push(partition);
  }
  for (const { consumerId, topics: names } of members) {
    for (const name of names) topics.get(name)?.subscribers.push(consumerId);
  }
  return [...topics.values()];
}

/** Returns the first of the candidates with the lowest score. */
function lowest<T>(candidates: readonly T[], scoreOf: (candidate: T) => number): T {
  return candidates.reduce((best, candidate) => (scoreOf(candidate) < scoreOf(best) ? candidate : best));
}

function hashOf(text: string): number {
  return createHash('sha256').update(text).digest().readInt32LE();
}

function scramble(bits: number): number {
  const mixed = Math.imul(bits ^ (bits >>> 16), 0x7feb352d);
  return Math.imul(mixed ^ (mixed >>> 15), 0x846ca68b);
}
