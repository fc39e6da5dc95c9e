import type { ClusterClient } from '@metaq/common/client';
import type { Partition } from '@metaq/common/protocol';
import {
  isRedriven,
  type LetterLocation,
  type LetterScope,
  type RedriveRangeProgress,
  rangesContaining,
  readRedriveRanges,
} from '@metaq/common/zookeeper';

/**
 * - `open`: the next redrive would writeRanges for it.
 * - `pending`: a redrive has asked for it, and the group has not finished it yet.
 * - `redriven`: the group has had it again. If it failed again, that made a new letter.
 * - `orphaned`: its topic has been deleted, so no member can be given it.
 */
export type LetterState = 'open' | 'pending' | 'redriven' | 'orphaned';

/** Tells which of a group's dead letters from one topic have been redriven, are pending, or are still open. */
export class DeadLetterRedriveStatus {
  readonly #ranges: readonly RedriveRangeProgress[];
  /** The partitions of the topic that the letters came from. */
  readonly #readable: ReadonlySet<Partition>;

  static async read(
    { registry, routes }: ClusterClient,
    scope: LetterScope,
  ): Promise<DeadLetterRedriveStatus> {
    const [route, ranges] = await Promise.all([routes.read(scope.topic), readRedriveRanges(registry, scope)]);
    return new DeadLetterRedriveStatus(ranges, route?.readable ?? []);
  }

  constructor(ranges: readonly RedriveRangeProgress[], readable: readonly Partition[]) {
    this.#ranges = ranges;
    this.#readable = new Set(readable);
  }

  /** Returns the partition whose owner redelivers letters from `origin`. It differs once that broker was removed. */
  deliveringPartitionOf(origin: Partition): Partition {
    const [first = origin] = this.#readable;
    return this.#readable.has(origin) ? origin : first;
  }

  stateOf(letter: LetterLocation): LetterState {
    if (isRedriven(this.#ranges, letter)) return 'redriven';
    if (this.#readable.size === 0) return 'orphaned';
    // If the partition that was to redeliver a letter has been removed, the letter must be requested again.
    const isAskedFor = rangesContaining(this.#ranges, letter).some(
      ({ holder }) => holder && this.#readable.has(holder),
    );
    return isAskedFor ? 'pending' : 'open';
  }

  /** Lists, from 0 upwards, the offsets in a dead-letter partition where the state of `origin`'s letters may change. */
  boundariesOf({ origin, partition }: Omit<LetterLocation, 'offset'>): number[] {
    const ranges = this.#ranges.filter((range) => range.origin === origin && range.partition === partition);
    return [...new Set([0, ...ranges.flatMap(({ start, next, end }) => [start, next, end])])].sort(
      (a, b) => a - b,
    );
  }
}
