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
