/** Decides whether a data folder and a registry belong together, before either is changed. */

import { randomUUID } from 'node:crypto';
import { type BrokerAccess, probe } from '@metaq/common/client';
import { quote } from '@metaq/common/protocol';
import {
  codecs,
  ensureCluster,
  formatServer,
  paths,
  type Registry,
  type ReplicaNode,
  type ReplicaSetNode,
  readClusterId,
  readNode,
} from '@metaq/common/zookeeper';
import type { BrokerConfig, SystemSettings } from '../config/index.ts';
import { makeDurableFolder } from '../log/disk/disk.ts';
import { stagingFolder } from '../staging/logs.ts';
import { type DataFolder, type FolderStamp, type StoredTopic, startRefused } from '../topics/data-folder.ts';
import { discardDeleted, lacksTombstones } from '../topics/deletions.ts';
import { isEarlierCopy, storageIdOfCopy } from '../topics/folder-copies.ts';
import { storedAsConfigured } from '../topics/hosted-topics.ts';
import { listedTopics } from '../topics/topic-listing.ts';
import type { RollbackCounter } from './rollback-counter.ts';

export interface Overrides {
  /** Leads without acknowledged messages that only a lost disk or an absent replica holds. */
  acceptDataLoss?: boolean;
  /** Joins an empty registry, or another cluster's, with the data that the folder holds. */
  adoptRegistry?: boolean;
}

export interface Admission {
  stamp: FolderStamp;
  /** The replica set as it was found. */
  found: ReplicaSetNode | undefined;
  /** Whether this replica is to be the only one in sync, though it is not in sync now. */
  seizes: boolean;
  /** Whether that gives up messages. */
  losesData: boolean;
  /** Whether it entered the set, now or earlier, with messages that the registry has no record of. */
  broughtData: boolean;
  /** Present if the registry lacks what this replica has written to it. The time is that of the last write that it has. */
  restored: { timeMs: number | undefined } | undefined;
  /** Whether the folder should hold every acknowledged message, but was not stopped cleanly. */
  mayLackTails: boolean;
}

const PROBE_MS = 1000;
const ADOPTION =
  'start with --adopt-registry: messages stay, and groups start over. Of several replicas, start the former leader first.';

/** Stamps the folder, or refuses and names the flag that overrides. */
export async function admit(
  config: BrokerConfig,
  folder: DataFolder,
  registry: Registry,
  counter: RollbackCounter,
  overrides: Overrides,
  tls?: BrokerAccess['tls'],
): Promise<Admission> {
  const { brokerId, replicaId } = config.system;
  const clusterId = await joinCluster(folder, registry, overrides);
  await discardDeleted(folder, registry);
  // No ZooKeeper has ever held the tombstones of a broker that ran without one.
  if (folder.stamp?.isStandalone) folder.deletedTopicIds.clear();
  const leader = (await readNode(registry, paths.broker(brokerId), codecs.broker))?.value;
  const found = (await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet))?.value;
  const member = found?.members[replicaId];
  const isAlone = Object.keys(found?.members ?? {}).every((id) => Number(id) === replicaId);

  if (!isAlone && folder.stamp?.isStandalone && (await holdsAny(folder, folder.stamp.topics))) {
    throw startRefused(
      `${quote(folder.path)} holds messages that were stored without ZooKeeper, and broker ${brokerId} has other replicas ` +
        'there, which lack them. Give this broker another brokerId, and rename its folder to match.',
    );
  }

  const removed = member ? [] : await registry.children(paths.removedBroker(brokerId));
  const wasMember = folder.stamp !== undefined && removed.includes(folder.stamp.storageId);
  // Only its own folder goes on from the offsets that readers remember.
  if (!found && removed.length > 0 && !(wasMember && overrides.adoptRegistry)) throw wasRemoved(brokerId);

  // Another broker has brought the cluster's id back. Whichever replica of this one starts first will lead.
  const mayAdopt = overrides.adoptRegistry || folder.stamp?.isStandalone;
  const holdsUnrecorded = !member && (await holdsAny(folder, folder.stamp?.topics ?? []));
  if (!found && !mayAdopt && holdsUnrecorded) {
    throw startRefused(
      `${quote(folder.path)} holds messages, but ZooKeeper at ${registry.address} knows no broker ${brokerId}. If its ` +
        `record is lost, ${ADOPTION}`,
    );
  }

  let stamp = folder.stamp && { ...folder.stamp, clusterId };
  const { rollback, node: counted } = await counter.compare();
  const isAdopting = overrides.adoptRegistry && !member && !wasMember && stamp && !stamp.isStandalone;
  const isRestored =
    !registry.isLocal &&
    (rollback === 'registry' || isAdopting === true || (await lacksTombstones(folder, registry)));
  const wasInterrupted = stamp !== undefined && !counter.state?.isClosed;
  const isCopy =
    stamp !== undefined &&
    ((rollback === 'folder' && counted?.storageId === stamp.storageId) ||
      (!isRestored && isEarlierCopy(stamp, found, replicaId)) ||
      // Nothing tells a snapshot of the broker's last second from the folder after a crash, so the operator is believed.
      (overrides.acceptDataLoss === true && wasInterrupted && !!counter.state && (isAlone || !leader)));
  const isInSync = (): boolean =>
    !isCopy && stamp !== undefined && found?.inSync.includes(stamp.storageId) === true;
  const listed =
    found && !isInSync()
      ? (await listedTopics(registry, brokerId)).map((topic) => storedAsConfigured(config, topic))
      : [];
  if (!stamp && member && (await holdsAny(folder, listed))) {
    // Both copies of the stamp are lost, and the data is not.
    stamp = { clusterId, storageId: member.storageId, topics: listed };
  }
  if (
    member &&
    ((isAlone && !isRestored && leader && leader.storageId !== stamp?.storageId) ||
      (await answers(member, brokerId, clusterId, tls)))
  ) {
    throw alreadyRunning(config.system, member);
  }

  const seizes =
    found !== undefined && !isInSync() && (isAlone || (overrides.acceptDataLoss === true && !leader));
  // A restored registry may name a folder that this one has since replaced.
  const isLatest = isRestored && isAlone && !isCopy;
  const losesData = found ? seizes && listed.length > 0 && !isLatest : isCopy;
  if (losesData && isAlone) {
    if (isCopy && !overrides.acceptDataLoss) throw earlierCopy(brokerId, folder);
    if (!overrides.acceptDataLoss || (!isCopy && (await holdsAny(folder, stamp?.topics ?? []))))
      throw notItsFolder(brokerId, folder);
  }
  const broughtData = member
    ? member.broughtData === true && member.storageId === stamp?.storageId
    : found !== undefined && holdsUnrecorded && !wasMember;
  if (stamp && isCopy) stamp.storageId = storageIdOfCopy(stamp);

  // Of the listed ones, only a loss concerns those that the folder lacks: their gap has to be reported.
  const topics = new Map((losesData ? listed : []).map((topic) => [topic.name, topic]));
  for (const topic of stamp?.topics ?? []) {
    const partitions = Math.max(topic.partitions, topics.get(topic.name)?.partitions ?? 0);
    topics.set(topic.name, { ...topic, partitions });
  }
  await checkTopicFolders(folder, overrides);
  const { dataLogPath } = config.system;
  if (dataLogPath) await prepareJournalFolder(folder, dataLogPath, overrides);
  await folder.write({
    clusterId,
    storageId: stamp?.storageId ?? randomUUID(),
    starts: Math.max(stamp?.starts ?? 0, member?.starts ?? 0) + 1,
    ...(registry.isLocal && { isStandalone: true }),
    ...(dataLogPath && { dataLogPath }),
    topics: [...topics.values()].map((topic) => storedAsConfigured(config, topic, topic)),
  });
  const restored = isRestored ? { timeMs: counted?.timeMs } : undefined;
  const mayLackTails = wasInterrupted && isInSync();
  return {
    stamp: folder.stamp as FolderStamp,
    found,
    seizes,
    losesData,
    broughtData,
    restored,
    mayLackTails,
  };
}

async function joinCluster(folder: DataFolder, registry: Registry, overrides: Overrides): Promise<string> {
  const adoptRegistry = overrides.adoptRegistry || folder.stamp?.isStandalone;
  const own = folder.stamp?.clusterId;
  let standing = await readClusterId(registry);
  if (standing === undefined && !adoptRegistry && (await holdsAny(folder, folder.stamp?.topics ?? []))) {
    if (registry.isLocal) throw leavesCluster(folder);
    throw startRefused(
      `${quote(folder.path)} holds messages, but ZooKeeper at ${registry.address} knows no cluster. Check zk.zkConnect and ` +
        `zk.zkRoot. If ZooKeeper's data is lost, ${ADOPTION}`,
    );
  }
  standing = await ensureCluster(registry, standing ?? own);
  if (own === undefined || own === standing || adoptRegistry) return standing;
  throw startRefused(
    `${quote(folder.path)} belongs to cluster ${own}, but ZooKeeper at ${registry.address} holds cluster ${standing}. ` +
      'Check zk.zkConnect and zk.zkRoot, or start with --adopt-registry to bring these messages into that cluster.',
  );
}

/** Whether messages have been stored here: staged, in one of these topics, or as yet only in the journal. */
async function holdsAny(folder: DataFolder, topics: readonly StoredTopic[]): Promise<boolean> {
  const { disk, path } = folder;
  if (await disk.list(stagingFolder(path))) return true;
  for (const topic of topics) {
    const partitions = await disk.list(folder.topicFolder(topic));
    if (
      partitions &&
      (partitions.length > 0 || (await disk.list(path))?.some((name) => name.startsWith('journal.')))
    )
      return true;
  }
  return false;
}

/** A disk that is not mounted must not pass for damage, which consumers would skip. */
async function checkTopicFolders(folder: DataFolder, { acceptDataLoss }: Overrides): Promise<void> {
  for (const topic of folder.stamp?.topics ?? []) {
    const path = folder.topicFolder(topic);
    if (topic.dataPath === undefined || acceptDataLoss || (await folder.disk.list(path))) continue;
    throw startRefused(
      `Topic ${quote(topic.name)} is stored in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
        '--accept-data-loss to report its messages as lost.',
    );
  }
}

/** After a crash the journal alone has the latest acknowledged batches, and a start without it would give them up. */
async function prepareJournalFolder(
  folder: DataFolder,
  dataLogPath: string,
  { acceptDataLoss }: Overrides,
): Promise<void> {
  const path = folder.under(dataLogPath);
  if (folder.stamp?.dataLogPath === dataLogPath && !acceptDataLoss && !(await folder.disk.list(path))) {
    throw startRefused(
      `The journal is kept in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
        '--accept-data-loss to report any messages that only it held as lost.',
    );
  }
  await makeDurableFolder(folder.disk, path);
}

/** The registry cannot tell a running replica from one that has just crashed. Its port can. */
function answers(
  { host, port, storageId }: ReplicaNode,
  brokerId: number,
  clusterId: string,
  tls: BrokerAccess['tls'],
): Promise<boolean> {
  const replicas = { from: storageId, to: storageId };
  return probe({ host, port, brokerId, clusterId, tls, replicas }, PROBE_MS).then(
    () => true,
    () => false,
  );
}

export function alreadyRunning({ brokerId, replicaId }: SystemSettings, { host, port }: ReplicaNode): Error {
  const who = replicaId === 0 ? `Broker ${brokerId}` : `Replica ${replicaId} of broker ${brokerId}`;
  return startRefused(
    `${who} is already running at ${formatServer({ host, port })}. Give this one another brokerId, or another replicaId.`,
  );
}

function leavesCluster({ path }: DataFolder): Error {
  return startRefused(
    `${quote(path)} holds messages of a cluster, but zk.zkEnable is false. Remove that line, or start with ` +
      '--adopt-registry to take this broker out of its cluster. One that has replicas cannot return to them.',
  );
}

function wasRemoved(brokerId: number): Error {
  return startRefused(
    `Broker ${brokerId} has been removed from this cluster. Give a new broker another brokerId: readers may remember this ` +
      "one's offsets, and would skip messages. To bring the old one back, start it on its own folder with --adopt-registry.",
  );
}

function earlierCopy(brokerId: number, folder: DataFolder): Error {
  return startRefused(
    `${quote(folder.path)} is an earlier copy of the folder that broker ${brokerId} last ran on. Check dataPath. If that ` +
      'folder is lost, start with --accept-data-loss: consumers are told of a gap for what came after the copy.',
  );
}

function notItsFolder(brokerId: number, folder: DataFolder): Error {
  return startRefused(
    `Broker ${brokerId} has had data, and ${quote(folder.path)} does not hold it. Check dataPath, or give a new broker ` +
      'another brokerId. If the data is lost, start on an empty folder with --accept-data-loss.',
  );
}
