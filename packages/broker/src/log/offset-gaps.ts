import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';

export type OffsetRange = [fromOffset: number, toOffset: number];

/** Each change of the key layout adds one range, and so does each piece of damage that no replica could repair. */
const MAX_RANGES = 1000;

/**
 * Tracks the offsets of one partition that hold no message: seals, gaps left by damage, and the jump in offsets after
 * an accepted data loss. It turns ranges of offsets into counts of messages. The ranges are kept after retention, so
 * that expired messages can be counted too.
 */
export class OffsetGaps {
  /** The ranges are sorted, and no two of them touch. */
  #ranges: OffsetRange[];

  constructor(state: readonly OffsetRange[] = []) {
    this.#ranges = [...state];
  }

  /** Counts the messages that a range of offsets holds, or held before they expired. */
  messagesBetween(fromOffset: number, toOffset: number): number {
    let messages = Math.max(0, toOffset - fromOffset);
    // The loop starts at the last range, since most queries are about the end of the log.
    for (let index = this.#ranges.length - 1; index >= 0; index--) {
      const [from, to] = this.#ranges[index] as OffsetRange;
      if (to <= fromOffset) break;
      messages -= Math.max(0, Math.min(to, toOffset) - Math.max(from, fromOffset));
    }
    return messages;
  }

  /** Adds a range of empty offsets, which may overlap known ranges and may lie anywhere in the log. */
  add(fromOffset: number, toOffset: number): void {
    const touching = this.#ranges.filter(([from, to]) => from <= toOffset && to >= fromOffset);
    const ranges: OffsetRange[] = [
      ...this.#ranges.filter(([, to]) => to < fromOffset),
      [Math.min(fromOffset, touching[0]?.[0] ?? fromOffset), Math.max(toOffset, touching.at(-1)?.[1] ?? 0)],
      ...this.#ranges.filter(([from]) => from > toOffset),
    ];
    if (ranges.length > MAX_RANGES) {
      // Forgetting the narrowest range makes the smallest error.
      const widths = ranges.map(([from, to]) => to - from);
      ranges.splice(widths.indexOf(Math.min(...widths)), 1);
    }
    this.#ranges = ranges;
  }

  /**
   * Each accepted data loss makes the offsets jump. Returns the ends of the jumps up to `endOffset` whose starts are
   * unknown.
   */
  unknownJumps(endOffset: number): number[] {
    const jumps = Math.floor(endOffset / OFFSETS_PER_LOSS);
    const ends = Array.from({ length: jumps }, (_, index) => (index + 1) * OFFSETS_PER_LOSS);
    return ends.filter((end) => this.messagesBetween(end - 1, end) > 0);
  }

  /** A jump that expired before this replica saw it has no known start, so no message before it is counted. */
  addExpiredJumps(startOffset: number): void {
    for (const end of this.unknownJumps(startOffset)) this.add(end - OFFSETS_PER_LOSS, end);
  }

  truncate(endOffset: number): void {
    this.#ranges = this.#ranges
      .filter(([from]) => from < endOffset)
      .map(([from, to]) => [from, Math.min(to, endOffset)]);
  }

  snapshot(): OffsetRange[] {
    return [...this.#ranges];
  }
}
