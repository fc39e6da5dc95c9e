/**
 * Tells a restored backup from the folder that it was copied from. Each start is counted in the stamp and then in the
 * registry, so a stamp that has counted fewer is an earlier state. It lacks what its storage id has since acknowledged.
 */
import { randomBytes } from 'node:crypto';
import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { Stamp } from './data-folder.ts';

export function isEarlierCopy(stamp: Stamp, set: ReplicaSetNode | undefined, replicaId: number): boolean {
  return Object.entries(set?.members ?? {}).some(([id, { storageId, starts = 0 }]) =>
    storageId === stamp.storageId
      ? starts > (stamp.starts ?? 0)
      : Number(id) === replicaId && originOf(storageId) === originOf(stamp.storageId),
  );
}

/** A storage id that was never in sync. It keeps its origin, so that the same backup is known a second time. */
export function storageIdOfCopy({ storageId }: Stamp): string {
  return `${originOf(storageId)}.${randomBytes(6).toString('hex')}`;
}

function originOf(storageId: string): string {
  return storageId.replace(/\..*/, '');
}
