/** Turns evidence that offsets were used, beyond the end of a recovered log, into the offset at which the log goes on. */

/** A batch that is gone. Its end is unknown if only its stamp, an index entry or a reader's position is left. */
export interface LostBatch {
  baseOffset: number;
  endOffset?: number | undefined;
}

/** More messages than a partition takes in a second, which is about what a loss of unknown extent can hold. */
const UNKNOWN_LOSS_OFFSETS = 2 ** 24;
/** No checksum covers such evidence, so an offset that lies further ahead than this is not believed. */
const MAX_LOST_OFFSETS = 2 ** 32;

/** The lowest offset that none of these batches can have used. It is `knownEnd` if they all lie below that. */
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
