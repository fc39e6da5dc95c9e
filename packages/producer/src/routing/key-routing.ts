import { setTimeout } from '@metaq/common/async';
import type { ClusterClient, TopicRoute } from '@metaq/common/client';
import {
  KEY_HASH,
  type KeyLayout,
  KeyOwnershipHistory,
  MetaqError,
  type Partition,
  parsePartition,
  quote,
  slotOf,
} from '@metaq/common/protocol';
import type { PartitionQueue } from '../batching/partition-queue.ts';
import { ASK_AGAIN_MS } from './discovery/discovery.ts';
import { KeyMoveOrderGuard } from './key-move-order-guard.ts';
import type { KeySlotMap } from './key-slot-map.ts';

/** Maps each key of one topic to a partition queue, and keeps that map current while keys move between partitions. */
export class KeyRouting {
  /** This is undefined until the topic's key layout is known. */
  slots: KeyMoveOrderGuard | undefined;
  readonly #layoutLookup: KeyLayoutLookup;
  readonly #queueOf: (partition: Partition) => PartitionQueue;
  #queuesBySlot: KeySlotMap<PartitionQueue | undefined> | undefined;

  /** `onChange` is called when `update` may make progress. */
  constructor(
    cluster: ClusterClient,
    queueOf: (partition: Partition) => PartitionQueue,
    onChange: () => void,
  ) {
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
    const history = KeyOwnershipHistory.of(layout);
    const slots = this.slots ?? new KeyMoveOrderGuard(history);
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

/** Finds a topic's key layout. If the topic has none yet, it asks the brokers in turn to create one. */
class KeyLayoutLookup {
  readonly #cluster: ClusterClient;
  readonly #onChange: () => void;
  #answer: KeyLayout | MetaqError | undefined;
  #isAsking = false;
  #tries = 0;

  /** `onChange` is called when `check` may have a new result. */
  constructor(cluster: ClusterClient, onChange: () => void) {
    this.#cluster = cluster;
    this.#onChange = onChange;
  }

  /** Returns the layout, an error if there will be none, or a sentence about why there is none yet. */
  check(route: TopicRoute): KeyLayout | MetaqError | string {
    const answer = route.keys ?? this.#answer;
    if (answer instanceof MetaqError && !answer.retriable) {
      this.#answer = undefined;
      return answer;
    }
    if (answer && !(answer instanceof MetaqError)) {
      if (answer.hash === KEY_HASH) return answer;
      const text = `The keys of ${quote(route.name)} use the hash ${quote(answer.hash)}. Upgrade metaq here.`;
      return new MetaqError('UNSUPPORTED_VERSION', text);
    }
    if (!this.#isAsking) this.#ask(route);
    return answer?.message ?? `No broker has pinned the keys of the topic ${quote(route.name)}.`;
  }

  #ask({ name, writable }: TopicRoute): void {
    const brokerIds = new Set(writable.map((partition) => parsePartition(partition).brokerId));
    const links = [...brokerIds].map((id) => this.#cluster.link(id)).filter((link) => link.status === 'up');
    const link = links[this.#tries % links.length];
    if (!link) return;
    this.#tries++;
    this.#isAsking = true;
    const conclude = (answer: KeyLayout | MetaqError): void => {
      this.#answer = answer;
      this.#isAsking = false;
      this.#onChange();
    };
    link.connection.request('pinKeys', { topic: name }).then(
      ({ reply }) => conclude(reply.keys),
      (error: MetaqError) =>
        error.retriable ? setTimeout(conclude, ASK_AGAIN_MS, error).unref() : conclude(error),
    );
  }
}
