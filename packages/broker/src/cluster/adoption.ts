/** A registry that was lost took along the record of who was in sync. The first replica to adopt a new one is believed. */
import type { ReplicaSetNode } from '@metaq/common/registry';
import type { OpenStore } from '../log/open-store.ts';
import type { LogCut } from '../log/truncation.ts';
import { startRefused } from './data-folder.ts';

/** More elections than any replica misses. */
const EPOCHS_PER_ADOPTION = 100_000;

export function lastEpochIn(store: OpenStore): number {
  return store.logs.reduce((highest, log) => Math.max(highest, log.epochs.at(-1)?.[0] ?? 0), 0);
}

/** Where a new set's epochs begin. Logs are compared by epoch, so none may be one that another replica has used. */
export function firstEpochFor(store: OpenStore): number {
  const last = lastEpochIn(store);
  return last === 0 ? 0 : last + EPOCHS_PER_ADOPTION;
}

/** Throws if these cuts would take messages from before the set's record began: they may have been acknowledged. */
export function checkCuts(set: ReplicaSetNode, replicaId: number, cuts: readonly LogCut[]): void {
  const member = set.members[replicaId];
  const [cut] = cuts;
  if (!cut || !member?.broughtData || member.hasJoined) return;
  throw startRefused(
    `Replica ${replicaId} holds messages that its leader lacks, as from offset ${cut.offset} of ${cut.log.key}, and ZooKeeper ` +
      'has no record of whether they were acknowledged. To keep them, stop the other replicas and start this one with ' +
      '--accept-data-loss, which gives up what only the others have. To drop them, start it on an empty folder.',
  );
}
