import { cp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { LocalBroker } from '@metaq/testing';
import type { LocalZooKeeper } from '../../packages/testing/src/zookeeper/index.ts';

/** Copies a folder while the process that writes it is frozen, which is what a snapshot of its disk would hold. */
async function snapshot(pid: number | undefined, folder: string, copy: string) {
  if (pid) process.kill(pid, 'SIGSTOP');
  try {
    await cp(folder, copy, { recursive: true });
  } finally {
    if (pid) process.kill(pid, 'SIGCONT');
  }
  return async () => {
    await rm(folder, { recursive: true, force: true });
    await cp(copy, folder, { recursive: true });
  };
}

/** Snapshots a replica's data folder into `copy`. The function that it gives restores it, once the replica is stopped. */
export function snapshotFolder(replica: LocalBroker, copy: string) {
  return snapshot(replica.pid, replica.dataFolder, copy);
}

/** Snapshots a ZooKeeper that was given this `dataPath`. The function that it gives restarts it on the snapshot. */
export async function snapshotZooKeeper(server: LocalZooKeeper, dataPath: string, copy: string) {
  const restore = await snapshot(server.pid, join(dataPath, 'data'), copy);
  return async () => {
    await server.stop();
    await restore();
    await server.start();
  };
}
