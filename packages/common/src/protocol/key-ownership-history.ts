import { type KeyLayout, type SlotMove, type SlotSpan, spread } from './key-slots.ts';
import type { Partition } from './partition.ts';

/** Describes one generation of a key layout, and which slots moved to it from the previous generation. */
export interface KeyChange {
  generation: number;
  runs: readonly SlotSpan[];
  moves: readonly SlotMove[];
  /** These partitions give slots away in this generation. */
  sources: ReadonlySet<Partition>;
  seals: Readonly<Record<Partition, number>>;
}

/** Names slots that a partition gave away. `seal` is the offset at which it stopped taking them, once that is known. */
export interface SlotHandover extends SlotMove {
  seal: number | undefined;
}

const histories = new WeakMap<KeyLayout, KeyOwnershipHistory>();

/**
 * Computes from a topic's key layout which partition owns each key slot now, and which owned it before. It is
 * immutable.
 */
export class KeyOwnershipHistory {
  /** The oldest change comes first, and there is always at least one. */
  readonly changes: readonly KeyChange[];
  readonly latest: KeyChange;
  /**
   * These partitions give slots away in the latest change, but have no seal in the layout yet. They still own those
   * slots.
   */
  readonly unsealed: ReadonlySet<Partition>;
  /** This generation and earlier ones have been folded into the layout's base, and their seals are gone. */
  readonly folded: number;

  static of(layout: KeyLayout): KeyOwnershipHistory {
    const history = histories.get(layout) ?? new KeyOwnershipHistory(layout);
    histories.set(layout, history);
    return history;
  }

  private constructor({ base, generations }: KeyLayout) {
    this.folded = base?.generation ?? 0;
    let former: readonly SlotSpan[] = base?.runs ?? [];
    this.changes = generations.map(({ partitions, seals = {} }, index) => {
      const { runs, moves } = spread(former, partitions);
      former = runs;
      const sources = new Set(moves.map(({ from }) => from));
      return { generation: this.folded + index + 1, runs, moves, sources, seals };
    });
    this.latest = this.changes.at(-1) as KeyChange;
    this.unsealed = new Set([...this.latest.sources].filter((source) => !(source in this.latest.seals)));
  }

  isLaterThan(other: KeyOwnershipHistory): boolean {
    return (this.latest.generation - other.latest.generation || other.unsealed.size - this.unsealed.size) > 0;
  }

  /** Returns the partition that takes each slot's messages now. A slot moves as soon as its former owner has sealed. */
  owners(): Partition[] {
    const owners = this.latest.runs.flatMap(([owner, slots]) => Array<Partition>(slots).fill(owner));
    for (const { from, start, end } of this.latest.moves) {
      if (this.unsealed.has(from)) owners.fill(from, start, end);
    }
    return owners;
  }

  /** Returns the generation that a keyed batch for `partition` must carry, when {@link owners} has routed it. */
  generationFor(partition: Partition): number {
    return this.latest.generation - (this.unsealed.has(partition) ? 1 : 0);
  }

  /**
   * Lists each time, up to `generation`, that another partition gave up a slot which `partition` owns in that
   * generation.
   */
  handoversBefore(partition: Partition, generation: number): SlotHandover[] {
    const changes = this.changes.filter((change) => change.generation <= generation);
    const held: [start: number, end: number][] = [];
    let slot = 0;
    for (const [owner, slots] of changes.at(-1)?.runs ?? []) {
      if (owner === partition) held.push([slot, slot + slots]);
      slot += slots;
    }
    return changes.flatMap(({ moves, seals }) =>
      moves
        .filter((move) => move.from !== partition)
        .filter((move) => held.some(([start, end]) => move.start < end && start < move.end))
        .map((move) => ({ ...move, seal: seals[move.from] })),
    );
  }
}
