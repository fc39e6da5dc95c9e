export interface ZNode {
  data: string;
  /** The version is 0 when the node is created, and rises by one with each write. */
  version: number;
  /** The owner of an ephemeral node is the `id` of its session. */
  owner: string | undefined;
  /**
   * This is the id of the transaction that created the node. A node that is deleted and created again gets a higher
   * one.
   */
  createdZxid: bigint;
  modifiedZxid: bigint;
  /** The node was last written at this time, by the clock of ZooKeeper's leader. An in-memory registry has no times. */
  modifiedMs?: number;
}

/** This is one operation of a ZooKeeper transaction. An operation without a `version` accepts any version. */
export type Operation =
  | { type: 'create'; path: string; data?: string; ephemeral?: boolean }
  | { type: 'write'; path: string; data: string; version?: number }
  | { type: 'remove'; path: string; version?: number }
  | { type: 'check'; path: string; version?: number };

const MAX_REQUEST_BYTES = 900_000;
/** This is enough for a partition's offset node and owner node with the longest names. */
const PARTITION_BYTES = 4500;

/** Divides partitions among requests that stay below ZooKeeper's limit. `extraBytesOf` adds to a partition's size. */
export function splitIntoRequests<T>(
  partitions: readonly T[],
  extraBytesOf?: (partition: T) => number,
): T[][] {
  const requests: T[][] = [];
  let freeBytes = 0;
  for (const partition of partitions) {
    const bytes = PARTITION_BYTES + (extraBytesOf?.(partition) ?? 0);
    if (bytes > freeBytes) {
      requests.push([]);
      freeBytes = MAX_REQUEST_BYTES;
    }
    requests.at(-1)?.push(partition);
    freeBytes -= bytes;
  }
  return requests;
}

/** Returns the operations that create an ephemeral node, in place of `former` if there is one. */
export function replaceEphemeral(path: string, data: string, former: ZNode | undefined): Operation[] {
  const create: Operation = { type: 'create', path, data, ephemeral: true };
  return former ? [{ type: 'remove', path }, create] : [create];
}
