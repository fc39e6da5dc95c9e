/**
 * Tells a restored backup from the folder that it was copied from. Each start is counted in the stamp and then in
 * ZooKeeper, so a stamp with a lower count is a backup. It lacks messages that the replica has since acknowledged.
 */
import { randomBytes } from 'node:crypto';
import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { FolderStamp } from './data-folder.ts';

export function isEarlierCopy(
  stamp: FolderStamp,
  set: ReplicaSetNode | undefined,
  replicaId: number,
): boolean {
  return Object.entries(set?.members ?? {}).some(([id, { storageId, starts = 0 }]) =>
    storageId === stamp.storageId
      ? starts > (stamp.starts ?? 0)
      : Number(id) === replicaId && originOf(storageId) === originOf(stamp.storageId),
  );
}

/** Returns a new storage id for a restored backup. The id keeps its prefix, so that a second restore is detected too. */
export function storageIdOfCopy({ storageId }: FolderStamp): string {
  return `${originOf(storageId)}.${randomBytes(6).toString('hex')}`;
}

function originOf(storageId: string): string {
  return storageId.replace(/\..*/, '');
}
