/**
 * The epoch of a consumer's claim is one of ZooKeeper's transaction ids plus the cluster's `epochBase`. Those ids go
 * back when ZooKeeper's data is lost or restored, so a broker that notices raises the base above every earlier epoch.
 */
import type { ClusterNode } from './nodes.ts';

/** The high 32 bits of a transaction id count ZooKeeper's elections. This base is above the ids of 65,536 elections. */
const FIRST_BASE = 2 ** 48;
/** This covers 256 elections that the broker did not see, and leaves room below 2^53 for 7,000 restores. */
const MARGIN = 2 ** 40;

export function claimEpochAt(cluster: ClusterNode | undefined, zxid: bigint): number {
  return (cluster?.epochBase ?? 0) + Number(zxid);
}

/** Returns the cluster's node with a base that puts every new epoch well above `lastEpoch`. */
export function withEpochsAbove(cluster: ClusterNode, lastEpoch: number): ClusterNode {
  return { ...cluster, epochBase: Math.max(cluster.epochBase ?? 0, FIRST_BASE, lastEpoch + MARGIN) };
}
