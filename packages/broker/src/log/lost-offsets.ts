/** Decides at which offset a log continues, given evidence that offsets beyond its recovered end were used. */

/** Describes a lost batch. Its end is unknown if only its header, an index entry or a consumer's position is left. */
export interface LostBatch {
  baseOffset: number;
  endOffset?: number | undefined;
}

/** A loss of unknown size holds about a second of messages, and no partition takes this many in a second. */
const UNKNOWN_LOSS_OFFSETS = 2 ** 24;
/** No checksum covers such evidence, so an offset that lies further ahead than this is not believed. */
const MAX_LOST_OFFSETS = 2 ** 32;

/** Returns the lowest offset that none of these batches can have used, and at least `knownEnd`. */
export function offsetAfterLosses(knownEnd: number, lost: readonly LostBatch[]): number {
  const plausible = lost.filter(
    ({ baseOffset, endOffset = baseOffset }) => endOffset - knownEnd <= MAX_LOST_OFFSETS,
  );
  const end = plausible.reduce((most, { endOffset = 0 }) => Math.max(most, endOffset), knownEnd);
  return plausible.reduce(
    (most, { baseOffset }) => (baseOffset < end ? most : Math.max(most, baseOffset + UNKNOWN_LOSS_OFFSETS)),
    end,
  );
}
