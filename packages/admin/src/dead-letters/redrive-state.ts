import type { Cluster } from '@metaq/common/client';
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
 * - `open`: the next redrive would ask for it.
 * - `pending`: a redrive has asked for it, and the group has not finished it yet.
 * - `redriven`: the group has had it again. If it failed again, that made a new letter.
 * - `orphaned`: its topic has been deleted, so no member can be given it.
 */
export type LetterState = 'open' | 'pending' | 'redriven' | 'orphaned';

/** What earlier redrives have done with the letters of one scope. */
export class RedriveState {
  readonly #runs: readonly RedriveRangeProgress[];
  /** The partitions of the topic that the letters came from. */
  readonly #readable: ReadonlySet<Partition>;

  static async read({ registry, routes }: Cluster, scope: LetterScope): Promise<RedriveState> {
    const [route, runs] = await Promise.all([routes.read(scope.topic), readRedriveRanges(registry, scope)]);
    return new RedriveState(runs, route?.readable ?? []);
  }

  constructor(runs: readonly RedriveRangeProgress[], readable: readonly Partition[]) {
    this.#runs = runs;
    this.#readable = new Set(readable);
  }

  /** The partition whose owner delivers the letters of this one. It is another once their broker has left. */
  heirOf(origin: Partition): Partition {
    const [first = origin] = this.#readable;
    return this.#readable.has(origin) ? origin : first;
  }

  stateOf(letter: LetterLocation): LetterState {
    if (isRedriven(this.#runs, letter)) return 'redriven';
    if (this.#readable.size === 0) return 'orphaned';
    // What a partition had not finished when it left has to be asked for again.
    const isAskedFor = rangesContaining(this.#runs, letter).some(
      ({ holder }) => holder && this.#readable.has(holder),
    );
    return isAskedFor ? 'pending' : 'open';
  }

  /** The offsets, in rising order and from 0, at which the state of one partition's letters in one log may change. */
  boundariesOf({ origin, partition }: Omit<LetterLocation, 'offset'>): number[] {
    const runs = this.#runs.filter((run) => run.origin === origin && run.partition === partition);
    return [...new Set([0, ...runs.flatMap(({ start, next, end }) => [start, next, end])])].sort(
      (a, b) => a - b,
    );
  }
}
