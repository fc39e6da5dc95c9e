import { sumOfKnown, type WatchedGroup } from '@metaq/admin/lag';
import { parsePartition } from '@metaq/common/protocol';

/**
 * Sums how many messages all groups finish each second, for each topic and each broker. Fetch rates would not do,
 * since consumers fetch far ahead of their handlers. A rate is `null` until the groups have been surveyed twice.
 */
export class ConsumptionRateTotals {
  /** The keys are topic names, broker ids, and `undefined` for the whole cluster. */
  readonly #rates = new Map<string | number | undefined, number | null>();

  constructor(groups: readonly WatchedGroup[]) {
    for (const { topic, partition, outRate } of groups.flatMap(({ partitions }) => partitions))
      for (const key of [topic, parsePartition(partition).brokerId, undefined])
        this.#rates.set(key, sumOfKnown([this.#rates.get(key) ?? null, outRate]));
  }

  /** Returns the rate of one topic or broker, or of the whole cluster. It is 0 where no group reads. */
  of(topicOrBrokerId?: string | number): number | null {
    const rate = this.#rates.get(topicOrBrokerId);
    return rate === undefined ? 0 : rate;
  }
}
