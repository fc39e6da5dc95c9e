import type { KeyOwnershipHistory, Partition } from '@metaq/common/protocol';
import type { KeyMoveSeals } from '../../log/seals.ts';

export interface SealedLog {
  readonly seals: Pick<KeyMoveSeals, 'last'>;
  readonly highWatermark: number;
}

export type SealStep =
  /** `isLost` means that the layout has this seal but damage has taken it from the log. It must then be appended at once. */
  | { action: 'append'; generation: number; isLost: boolean }
  | { action: 'await-commit'; offset: number }
  | { action: 'publish'; offset: number };

/**
 * Returns the next step, if any, for the leader of a partition that gives up keys. The leader appends a seal, which is
 * a marker after which the log refuses batches routed by an older layout, and publishes its offset once it is
 * committed.
 */
export function nextSealStep(
  history: KeyOwnershipHistory,
  partition: Partition,
  log: SealedLog,
): SealStep | undefined {
  const change = history.changes.findLast(({ sources }) => sources.has(partition));
  if (!change) return undefined;
  const isPublished = partition in change.seals;
  const [generation, offset] = log.seals.last ?? [0, 0];
  if (generation < change.generation)
    return { action: 'append', generation: change.generation, isLost: isPublished };
  if (isPublished || generation > change.generation) return undefined;
  // The next leader may lack an uncommitted seal, and would then accept batches of the old layout past this offset.
  return { action: offset < log.highWatermark ? 'publish' : 'await-commit', offset };
}
