import { wrongOption } from '@metaq/common/client';
import { checkName, type Partition } from '@metaq/common/protocol';
import type { TopicPartition } from './topic-partition.ts';

export function checkPauseScope(call: 'pause' | 'resume', topic: unknown, partition: unknown): void {
  if (topic !== undefined || partition !== undefined) checkName('topic', topic);
  if (partition === undefined || (typeof partition === 'string' && /^\d+-\d+$/.test(partition))) return;
  throw wrongOption(call, 'partition', "a partition's name, such as '0-1'", partition);
}

/**
 * Remembers which topics and partitions the application has paused. Of the calls that cover a partition, the last
 * counts.
 */
export class PausedPartitions {
  #isAllPaused = false;
  readonly #topics = new Map<string, { isPaused: boolean; partitions: Map<Partition, boolean> }>();

  set(isPaused: boolean, topic?: string, partition?: Partition): void {
    if (topic === undefined) {
      this.#isAllPaused = isPaused;
      this.#topics.clear();
    } else if (partition === undefined) {
      this.#topics.set(topic, { isPaused, partitions: new Map() });
    } else {
      if (!this.#topics.has(topic)) this.set(this.#isAllPaused, topic);
      this.#topics.get(topic)?.partitions.set(partition, isPaused);
    }
  }

  has({ topic, partition }: TopicPartition): boolean {
    const ofTopic = this.#topics.get(topic);
    return ofTopic?.partitions.get(partition) ?? ofTopic?.isPaused ?? this.#isAllPaused;
  }
}
