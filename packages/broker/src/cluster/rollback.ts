/**
 * Decides whether a data folder or ZooKeeper has been restored from a snapshot, by a counter that both of them hold.
 *
 * A replica raises the counter in three steps: it stores `raised` in its folder, writes that value to its node in
 * ZooKeeper, and then stores it as `confirmed` in the folder. Wherever a crash or an outage interrupts the steps,
 * `confirmed <= count <= raised` holds. Only a restore breaks it.
 */

export interface FolderCount {
  storageId: string;
  /** This replica has never written a higher count to ZooKeeper. */
  raised: number;
  /** ZooKeeper is known to have stored this count. */
  confirmed: number;
}

export interface RegistryCount {
  storageId: string;
  count: number;
}

/** Says whether it is the data folder or ZooKeeper's data that has been restored from a snapshot. */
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

/** Returns the next count, which is higher than the counts of every folder that this replica has had. */
export function nextCount(folder: FolderCount | undefined, node: RegistryCount | undefined): number {
  return Math.max(folder?.raised ?? 0, node?.count ?? 0) + 1;
}
