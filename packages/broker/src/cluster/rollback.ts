/**
 * Decides whether a data folder or the registry has gone back in time, by a counter that both hold.
 *
 * A replica raises the counter in three steps: it stores `raised` in its folder, writes that value to its node in
 * the registry, and then stores it as `confirmed` in the folder. Wherever a crash or an outage of ZooKeeper
 * interrupts the steps, `confirmed <= count <= raised` holds. Only a restored copy breaks it.
 */

export interface FolderCount {
  storageId: string;
  /** The registry has never been given a higher count. */
  raised: number;
  /** The registry is known to have stored this count. */
  confirmed: number;
}

export interface RegistryCount {
  storageId: string;
  count: number;
}

/** Which of the two is an older copy of itself. */
export type Rollback = 'folder' | 'registry';

export function findRollback(
  folder: FolderCount | undefined,
  node: RegistryCount | undefined,
): Rollback | undefined {
  if (!folder) return undefined;
  if ((node?.count ?? 0) < folder.confirmed) return 'registry';
  // A higher count under another storage id belongs to the folder that replaced this one.
  return node?.storageId === folder.storageId && node.count > folder.raised ? 'folder' : undefined;
}

/** The count to raise next. It passes the counts of every folder that this replica has had. */
export function nextCount(folder: FolderCount | undefined, node: RegistryCount | undefined): number {
  return Math.max(folder?.raised ?? 0, node?.count ?? 0) + 1;
}
