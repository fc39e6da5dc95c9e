import { comparePartitions, type Partition, quote } from '@metaq/common/protocol';

export interface TopicPartition {
  topic: string;
  partition: Partition;
}

/** Returns a partition's key for a Map. A partition's name has no slash, so no two keys are alike. */
export function keyOf({ topic, partition }: TopicPartition): string {
  return `${partition}/${topic}`;
}

export function topicPartitionOf({ topic, partition }: TopicPartition): TopicPartition {
  return { topic, partition };
}

export function describePartition({ topic, partition }: TopicPartition): string {
  return `partition ${partition} of ${quote(topic)}`;
}

export function compareTopicPartitions(a: TopicPartition, b: TopicPartition): number {
  if (a.topic === b.topic) return comparePartitions(a.partition, b.partition);
  return a.topic < b.topic ? -1 : 1;
}
