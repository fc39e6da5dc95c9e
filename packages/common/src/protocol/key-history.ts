import { type KeyLayout, type SlotMove, type SlotRun, spread } from './key-slots.ts';
import type { Partition } from './partition.ts';

/** A generation, and how it came from the one before. */
export interface KeyChange {
  generation: number;
  runs: readonly SlotRun[];
  moves: readonly SlotMove[];
  givers: ReadonlySet<Partition>;
  seals: Readonly<Record<Partition, number>>;
}

/** Slots that a partition gave away. `seal` is absent until the layout has it. */
export interface SlotHandover extends SlotMove {
  seal: number | undefined;
}

const histories = new WeakMap<KeyLayout, KeyHistory>();

/** What a layout means: where each slot is, and where it has been. */
export class KeyHistory {
  /** Oldest first, and never empty. */
  readonly changes: readonly KeyChange[];
  readonly latest: KeyChange;
  /** The givers of the latest change whose seals are not in the layout. They still hold their slots. */
  readonly unsealed: ReadonlySet<Partition>;
  /** The seals of this generation and earlier ones have left the layout. */
  readonly folded: number;

  static of(layout: KeyLayout): KeyHistory {
    const history = histories.get(layout) ?? new KeyHistory(layout);
    histories.set(layout, history);
    return history;
  }

  private constructor({ base, generations }: KeyLayout) {
    this.folded = base?.generation ?? 0;
    let former: readonly SlotRun[] = base?.runs ?? [];
    this.changes = generations.map(({ partitions, seals = {} }, index) => {
      const { runs, moves } = spread(former, partitions);
      former = runs;
      const givers = new Set(moves.map(({ from }) => from));
      return { generation: this.folded + index + 1, runs, moves, givers, seals };
    });
    this.latest = this.changes.at(-1) as KeyChange;
    this.unsealed = new Set([...this.latest.givers].filter((giver) => !(giver in this.latest.seals)));
  }

  isLaterThan(other: KeyHistory): boolean {
    return (this.latest.generation - other.latest.generation || other.unsealed.size - this.unsealed.size) > 0;
  }

  /** The partition that takes each slot's messages now. A slot moves as soon as its own giver has sealed. */
  owners(): Partition[] {
    const owners = this.latest.runs.flatMap(([owner, slots]) => Array<Partition>(slots).fill(owner));
    for (const { from, start, end } of this.latest.moves) {
      if (this.unsealed.has(from)) owners.fill(from, start, end);
    }
    return owners;
  }

  /** What a keyed batch for `partition` must say of itself, when {@link owners} has routed it. */
  generationFor(partition: Partition): number {
    return this.latest.generation - (this.unsealed.has(partition) ? 1 : 0);
  }

  /** Every time, up to `generation`, that another partition gave up a slot which `partition` holds in it. */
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
