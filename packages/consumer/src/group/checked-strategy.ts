import { AsyncContextSnapshot } from '@metaq/common/client';
import { describeKind, MetaqError, quote } from '@metaq/common/protocol';
import { describeFailure } from '../events.ts';
import { describePartition, keyOf, type TopicPartition, topicPartitionOf } from '../topic-partition.ts';
import type { Assignment, AssignmentStrategy, Subscriber } from './strategies.ts';

/** Wraps the application's strategy in checks, so that no mistake in it silently leaves a partition unread. */
export function checked(strategy: AssignmentStrategy): AssignmentStrategy {
  const { name } = strategy;
  const assign = new AsyncContextSnapshot().bind(strategy.assign.bind(strategy));
  return {
    name,
    assign(members, partitions) {
      const run = (): Map<string, Assignment> =>
        readResult(assign(members.map(copyOf), partitions.map(topicPartitionOf)), members, partitions);
      try {
        const [first, second] = [run(), run()];
        if ([...first].some(([key, { consumerId }]) => second.get(key)?.consumerId !== consumerId)) {
          throw new Error('it gave two different answers to the same arguments, so members would not agree.');
        }
        return [...first.values()];
      } catch (cause) {
        const text = `The strategy ${quote(name)} failed: ${describeFailure(cause)}`;
        throw new MetaqError('INVALID_OPTION', text, { cause });
      }
    },
  };
}

function copyOf({ consumerId, topics }: Subscriber): Subscriber {
  return { consumerId, topics: [...topics] };
}

function readResult(
  result: readonly Assignment[],
  members: readonly Subscriber[],
  partitions: readonly TopicPartition[],
): Map<string, Assignment> {
  if (!Array.isArray(result)) throw new Error(`it returned ${describeKind(result)}, not an array.`);
  const topicsOf = new Map(members.map(({ consumerId, topics }) => [consumerId, new Set(topics)]));
  const known = new Set(partitions.map(keyOf));
  const assigned = new Map<string, Assignment>();
  for (const entry of result) {
    const { consumerId, topic, partition } = entry ?? {};
    if (![consumerId, topic, partition].every((field) => typeof field === 'string')) {
      throw new Error('each entry must have the strings consumerId, topic and partition.');
    }
    const key = keyOf(entry);
    if (!known.has(key)) throw new Error(`it assigned ${describePartition(entry)}, which it was not given.`);
    if (assigned.has(key)) throw new Error(`it assigned ${describePartition(entry)} twice.`);
    if (!topicsOf.get(consumerId)?.has(topic)) {
      throw new Error(
        `it gave ${describePartition(entry)} to ${quote(consumerId)}, which is not a subscriber.`,
      );
    }
    assigned.set(key, { consumerId, topic, partition });
  }
  const omitted = partitions.find((topicPartition) => !assigned.has(keyOf(topicPartition)));
  if (omitted) throw new Error(`it left out ${describePartition(omitted)}.`);
  return assigned;
}
