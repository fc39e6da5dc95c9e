import type { Cluster, TopicRoute } from '@metaq/common/client';
import { KeyHistory, MetaqError, type Partition, slotOf } from '@metaq/common/protocol';
import type { PartitionQueue } from '../batching/partition-queue.ts';
import { KeyLayoutLookup } from './key-layout-lookup.ts';
import { SlotRoutes } from './slot-routes.ts';
import type { SlotTable } from './slot-table.ts';

/** Maps each key of one topic to a partition queue, and keeps that map current while keys move between partitions. */
export class KeyRouting {
  /** This is undefined until the topic's key layout is known. */
  slots: SlotRoutes | undefined;
  readonly #layoutLookup: KeyLayoutLookup;
  readonly #queueOf: (partition: Partition) => PartitionQueue;
  #queuesBySlot: SlotTable<PartitionQueue | undefined> | undefined;

  /** `onChange` is called when `update` may make progress. */
  constructor(cluster: Cluster, queueOf: (partition: Partition) => PartitionQueue, onChange: () => void) {
    this.#layoutLookup = new KeyLayoutLookup(cluster, onChange);
    this.#queueOf = queueOf;
  }

  /** Returns undefined while the key's messages must wait. */
  queueFor(key: string): PartitionQueue | undefined {
    return this.#queuesBySlot?.at(slotOf(key));
  }

  /** Follows the topic's layout. Returns an error if keys cannot be routed at all, or a sentence if some have to wait. */
  update(route: TopicRoute, queues: Iterable<PartitionQueue>): MetaqError | string | undefined {
    const layout = this.#layoutLookup.check(route);
    if (typeof layout === 'string' || layout instanceof MetaqError) return layout;
    const history = KeyHistory.of(layout);
    const slots = this.slots ?? new SlotRoutes(history);
    this.slots = slots;
    slots.follow(history);

    const closed = [...queues].filter(({ partition }) => slots.isClosed(partition));
    for (const queue of closed) queue.recallUnsentKeys();
    const partitions = slots.advance((partition) => !this.#queueOf(partition).hasKeyedBatches);
    if (partitions) this.#queuesBySlot = partitions.map((each) => (each ? this.#queueOf(each) : undefined));

    const slow = closed.find(({ partition }) => slots.isClosed(partition));
    if (!slow) return undefined;
    const what = slow.hasKeyedBatches
      ? 'has not answered for earlier messages'
      : 'has no seal in ZooKeeper yet';
    return `Keys are moving, and partition ${slow.partition} ${what}.`;
  }
}
