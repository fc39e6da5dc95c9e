import { MetaqError, messageOf, type Partition, parsePartition, quote } from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import type { OutgoingBatch } from '../batching/outgoing-batch.ts';
import type { PartitionQueue } from '../batching/partition-queue.ts';
import type { PartitionSelector, SelectorMessage } from '../message.ts';

/** Holds the sorted partitions of one topic that can be written to now, and the round-robin position among them. */
export class AvailablePartitions {
  #queues: readonly PartitionQueue[] = [];
  #byName = new Map<Partition, PartitionQueue>();
  #partitions: readonly Partition[] = [];
  /** The index after that of the partition that was chosen last. */
  #turn = 0;

  get partitions(): readonly Partition[] {
    return this.#partitions;
  }

  has(partition: Partition): boolean {
    return this.#byName.has(partition);
  }

  replace(queues: readonly PartitionQueue[]): void {
    this.#queues = queues;
    this.#byName = new Map(queues.map((queue) => [queue.partition, queue]));
    this.#partitions = Object.freeze([...this.#byName.keys()]);
  }

  next(): PartitionQueue | undefined {
    if (this.#queues.length === 0) return undefined;
    if (this.#turn >= this.#queues.length) this.#turn = 0;
    return this.#queues[this.#turn++];
  }

  /** Returns the previous partition again, until its batch is full or has been sent. */
  sticky(draft: RecordDraft): PartitionQueue | undefined {
    const last = this.#queues[this.#turn - 1];
    return last?.isFilling(draft) ? last : this.next();
  }

  select(selector: PartitionSelector, topic: string, message: SelectorMessage): PartitionQueue {
    let partition: unknown;
    try {
      partition = selector(topic, this.#partitions, message);
    } catch (cause) {
      throw new MetaqError('INVALID_OPTION', `The selector threw: ${messageOf(cause)}`, { cause });
    }
    const queue = this.#byName.get(partition as Partition);
    if (queue) return queue;
    const shown = typeof partition === 'string' ? quote(partition) : String(partition);
    const text = `The selector returned ${shown}, which is not among the partitions that it was given.`;
    throw new MetaqError('UNKNOWN_PARTITION', text);
  }

  /** Picks another queue for `batch`, on another broker if possible, and never on a broker that may have stored it. */
  alternativeFor(batch: OutgoingBatch, from: PartitionQueue): PartitionQueue | undefined {
    const excludedBrokers = batch.maybeStoredIn.map((partition) => parsePartition(partition).brokerId);
    let nearby: PartitionQueue | undefined;
    for (let tried = 0; tried < this.#queues.length; tried++) {
      const queue = this.next() as PartitionQueue;
      if (excludedBrokers.includes(queue.brokerId)) continue;
      if (queue.brokerId !== from.brokerId) return queue;
      nearby ??= queue;
    }
    return nearby;
  }
}
