import { comparePartitions, type Partition, quote } from '@metaq/common/protocol';

export interface TopicPartition {
  topic: string;
  partition: Partition;
}

/** Names a topic's partition in a map. A partition's name has no slash, so no two are alike. */
export function keyOf({ topic, partition }: TopicPartition): string {
  return `${partition}/${topic}`;
}

export function placeOf({ topic, partition }: TopicPartition): TopicPartition {
  return { topic, partition };
}

export function describePlace({ topic, partition }: TopicPartition): string {
  return `partition ${partition} of ${quote(topic)}`;
}

export function comparePlaces(a: TopicPartition, b: TopicPartition): number {
  if (a.topic === b.topic) return comparePartitions(a.partition, b.partition);
  return a.topic < b.topic ? -1 : 1;
}
