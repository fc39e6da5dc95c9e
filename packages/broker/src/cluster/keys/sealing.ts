import type { KeyHistory, Partition } from '@metaq/common/protocol';
import type { Seals } from '../../log/seals.ts';

export interface SealedLog {
  readonly seals: Pick<Seals, 'last'>;
  readonly highWatermark: number;
}

export type SealStep =
  /** `isLost`: the layout has this seal and the log does not, after damage. It cannot be postponed. */
  | { action: 'append'; generation: number; isLost: boolean }
  | { action: 'await-commit'; offset: number }
  | { action: 'publish'; offset: number };

/** What the leader of a partition has to do next about its seal, if anything. */
export function nextSealStep(
  history: KeyHistory,
  partition: Partition,
  log: SealedLog,
): SealStep | undefined {
  const change = history.changes.findLast(({ givers }) => givers.has(partition));
  if (!change) return undefined;
  const isPublished = partition in change.seals;
  const [generation, offset] = log.seals.last ?? [0, 0];
  if (generation < change.generation)
    return { action: 'append', generation: change.generation, isLost: isPublished };
  if (isPublished || generation > change.generation) return undefined;
  // Until it is committed, the next leader may not have it, and would take older batches beyond this offset.
  return { action: offset < log.highWatermark ? 'publish' : 'await-commit', offset };
}
