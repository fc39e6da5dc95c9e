import { sumOfKnown, type WatchedGroup } from '@metaq/admin/lag';
import { parsePartition } from '@metaq/common/protocol';

/**
 * How many messages all groups together finish each second. What brokers serve is no measure of that, since
 * consumers fetch far ahead of their handlers. A rate is `null` until the groups have been surveyed twice.
 */
export class Consumption {
  readonly total: number | null;
  readonly #byTopic = new Map<string, number | null>();
  readonly #byBroker = new Map<number, number | null>();

  constructor(groups: readonly WatchedGroup[]) {
    for (const { partitions } of groups) {
      for (const { topic, partition, outRate } of partitions) {
        add(this.#byTopic, topic, outRate);
        add(this.#byBroker, parsePartition(partition).brokerId, outRate);
      }
    }
    this.total = this.#byBroker.size === 0 ? 0 : sumOfKnown([...this.#byBroker.values()]);
  }

  ofTopic(topic: string): number | null {
    return rateOf(this.#byTopic, topic);
  }

  ofBroker(brokerId: number): number | null {
    return rateOf(this.#byBroker, brokerId);
  }
}

function add<Key>(rates: Map<Key, number | null>, key: Key, rate: number | null): void {
  rates.set(key, sumOfKnown([rates.get(key) ?? null, rate]));
}

/** Where no group reads, nothing is consumed. */
function rateOf<Key>(rates: ReadonlyMap<Key, number | null>, key: Key): number | null {
  const rate = rates.get(key);
  return rate === undefined ? 0 : rate;
}
