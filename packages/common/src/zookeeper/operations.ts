export interface ZNode {
  data: string;
  /** 0 when the node is created, and one more with each write. */
  version: number;
  /** For an ephemeral node, the `id` of its session. */
  owner: string | undefined;
  /** The transaction that created the node. A node deleted and made again has a higher one. */
  createdZxid: bigint;
  modifiedZxid: bigint;
  /** When it was last written, by the clock of ZooKeeper's leader. A registry without ZooKeeper has none. */
  modifiedMs?: number;
}

/** One step of a transaction. Where `version` is left out, any version will do. */
export type Operation =
  | { type: 'create'; path: string; data?: string; ephemeral?: boolean }
  | { type: 'write'; path: string; data: string; version?: number }
  | { type: 'remove'; path: string; version?: number }
  | { type: 'check'; path: string; version?: number };
