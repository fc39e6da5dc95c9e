import { MetaqError } from '../protocol/index.ts';
import { isRefused, repeatIfLost } from './failures.ts';
import type { ReplicaSetNode } from './nodes.ts';
import { paths } from './paths.ts';
import type { Tree } from './tree.ts';

/** Removes a node with all under it, if it is there. */
export async function removeTree(tree: Tree, path: string): Promise<void> {
  const names = await repeatIfLost(() => tree.children(path));
  await Promise.all(names.map((name) => removeTree(tree, paths.child(path, name))));
  await repeatIfLost(() => tree.remove(path)).catch((error) => {
    if (!isRefused(error, 'no-node')) throw error;
  });
}

/** Refuses a replica that the set cannot do without. `isUp` says whether the broker has a leader. */
export function withoutReplica(
  set: ReplicaSetNode,
  { brokerId, replicaId, isUp }: { brokerId: number; replicaId: number; isUp: boolean },
): ReplicaSetNode {
  const { [replicaId]: leaver, ...members } = set.members;
  const subject = `replica ${replicaId} of broker ${brokerId}`;
  if (!leaver) throw new MetaqError('UNKNOWN_BROKER', `There is no ${subject}. "metaq brokers" lists them.`);
  if (!Object.values(members).some(({ storageId }) => set.inSync.includes(storageId))) {
    throw new MetaqError(
      'WOULD_LOSE_DATA',
      `No replica but ${subject} is in sync. Let another catch up first, or give up the whole broker with ` +
        '"metaq brokers remove".',
    );
  }
  if (isUp && set.leader === leaver.storageId)
    throw new MetaqError('BROKER_RUNNING', `The ${subject} leads. Stop it first, and another takes over.`);
  return { ...set, members, inSync: set.inSync.filter((storageId) => storageId !== leaver.storageId) };
}
