/** Decides at startup whether a broker may join the cluster in ZooKeeper with the data folder that it has. */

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
import { type DataFolder, type FolderStamp, startRefused } from '../topics/data-folder.ts';
import { discardDeleted, lacksTombstones } from '../topics/deletions.ts';
import { isEarlierCopy, storageIdOfCopy } from '../topics/folder-copies.ts';
import { storedAsConfigured } from '../topics/hosted-topics.ts';
import { listedTopics } from '../topics/topic-listing.ts';
import type { RollbackCounter } from './rollback-counter.ts';

export interface AdmissionFlags {
  /** Lets the replica lead without the acknowledged messages that only a lost disk or an absent replica holds. */
  acceptDataLoss?: boolean;
  /** Lets the broker join an empty ZooKeeper, or another cluster's, with the data that its folder holds. */
  adoptRegistry?: boolean;
}

/** What the startup checks found, for the later steps of the start to act on. */
export interface Admission {
  stamp: FolderStamp;
  /** The replica set's node as it was before this replica registered. */
  replicaSet: ReplicaSetNode | undefined;
  /** Whether this replica, which is not in sync, makes itself the leader and the only member of the in-sync set. */
  forcesLeadership: boolean;
  /** Whether starting on this folder gives up acknowledged messages. */
  losesData: boolean;
  /** Whether the replica entered the set, now or earlier, with messages that ZooKeeper has no record of. */
  broughtData: boolean;
  /** Is set if ZooKeeper has lost writes of this replica. The time is that of the last write that it still has. */
  restored: { timeMs: number | undefined } | undefined;
  /** Whether the folder should hold every acknowledged message, but was not stopped cleanly. */
  mayLackTails: boolean;
}

const PROBE_MS = 1000;
const ADOPTION =
  'start with --adopt-registry: messages stay, and groups start over. Of several replicas, start the former leader first.';

/** Writes the cluster's identity into the folder, or throws `START_REFUSED` and names the flag that allows the start. */
export async function admit(
  config: BrokerConfig,
  folder: DataFolder,
  registry: Registry,
  counter: RollbackCounter,
  flags: AdmissionFlags,
  tls?: BrokerAccess['tls'],
): Promise<Admission> {
  const { brokerId, replicaId } = config.system;
  const clusterId = await joinCluster(folder, registry, flags);
  await discardDeleted(folder, registry);
  // A broker that ran without ZooKeeper has no tombstones there, and their absence must not look like a restore.
  if (folder.stamp?.isStandalone) folder.deletedTopicIds.clear();
  const leader = (await readNode(registry, paths.broker(brokerId), codecs.broker))?.value;
  const replicaSet = (await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet))?.value;
  const member = replicaSet?.members[replicaId];
  const isAlone = hasNoPeers(replicaSet, replicaId);
  const { wasMember, holdsUnrecorded } = await checkMembership(
    config.system,
    folder,
    registry,
    replicaSet,
    flags,
  );

  let stamp = folder.stamp && { ...folder.stamp, clusterId };
  const { rollback, node: counterNode } = await counter.compare();
  const isAdopting = flags.adoptRegistry && !member && !wasMember && stamp && !stamp.isStandalone;
  const isRestored =
    !registry.isLocal &&
    (rollback === 'registry' || isAdopting === true || (await lacksTombstones(folder, registry)));
  const wasInterrupted = stamp !== undefined && !counter.state?.isClosed;
  const isCopy =
    stamp !== undefined &&
    ((rollback === 'folder' && counterNode?.storageId === stamp.storageId) ||
      (!isRestored && isEarlierCopy(stamp, replicaSet, replicaId)) ||
      // A snapshot from the broker's last second looks like the folder after a crash, so the operator's flag decides.
      (flags.acceptDataLoss === true && wasInterrupted && !!counter.state && (isAlone || !leader)));
  const isInSync = (): boolean =>
    !isCopy && stamp !== undefined && replicaSet?.inSync.includes(stamp.storageId) === true;
  const listed =
    replicaSet && !isInSync()
      ? (await listedTopics(registry, brokerId)).map((topic) => storedAsConfigured(config, topic))
      : [];
  if (!stamp && member && (await hasMessages(folder, listed))) {
    // The folder's identity file is lost but its messages are not, so the identity is rebuilt from ZooKeeper.
    stamp = { clusterId, storageId: member.storageId, topics: listed };
  }
  const isReplaced = isAlone && !isRestored && leader && leader.storageId !== stamp?.storageId;
  if (member && (isReplaced || (await isRunning(member, { brokerId, clusterId, tls }))))
    throw alreadyRunning(config.system, member);

  const forcesLeadership =
    replicaSet !== undefined && !isInSync() && (isAlone || (flags.acceptDataLoss === true && !leader));
  // After a restore, ZooKeeper may name an older folder that this one has since replaced.
  const isLatest = isRestored && isAlone && !isCopy;
  const losesData = replicaSet ? forcesLeadership && listed.length > 0 && !isLatest : isCopy;
  if (losesData && isAlone) {
    if (isCopy && !flags.acceptDataLoss) throw earlierCopy(brokerId, folder);
    if (!flags.acceptDataLoss || (!isCopy && (await hasMessages(folder, stamp?.topics ?? []))))
      throw notItsFolder(brokerId, folder);
  }
  const broughtData = member
    ? member.broughtData === true && member.storageId === stamp?.storageId
    : replicaSet !== undefined && holdsUnrecorded && !wasMember;
  if (stamp && isCopy) stamp.storageId = storageIdOfCopy(stamp);

  // After a loss, the folder also gets the topics that only ZooKeeper lists, so that their consumers are told of a gap.
  const topics = new Map((losesData ? listed : []).map((topic) => [topic.name, topic]));
  for (const topic of stamp?.topics ?? []) {
    const partitions = Math.max(topic.partitions, topics.get(topic.name)?.partitions ?? 0);
    topics.set(topic.name, { ...topic, partitions });
  }
  await checkTopicFolders(folder, flags);
  const { dataLogPath } = config.system;
  if (dataLogPath) await prepareJournalFolder(folder, dataLogPath, flags);
  await folder.write({
    clusterId,
    storageId: stamp?.storageId ?? randomUUID(),
    starts: Math.max(stamp?.starts ?? 0, member?.starts ?? 0) + 1,
    ...(registry.isLocal && { isStandalone: true }),
    ...(dataLogPath && { dataLogPath }),
    topics: [...topics.values()].map((topic) => storedAsConfigured(config, topic, topic)),
  });
  const restored = isRestored ? { timeMs: counterNode?.timeMs } : undefined;
  const mayLackTails = wasInterrupted && isInSync();
  return {
    stamp: folder.stamp as FolderStamp,
    replicaSet,
    forcesLeadership,
    losesData,
    broughtData,
    restored,
    mayLackTails,
  };
}

/** Refuses a folder whose messages the replica set cannot take in, and the id of a broker that has been removed. */
async function checkMembership(
  { brokerId, replicaId }: SystemSettings,
  folder: DataFolder,
  registry: Registry,
  replicaSet: ReplicaSetNode | undefined,
  { adoptRegistry }: AdmissionFlags,
): Promise<{ wasMember: boolean; holdsUnrecorded: boolean }> {
  const { stamp, path } = folder;
  const member = replicaSet?.members[replicaId];
  if (!hasNoPeers(replicaSet, replicaId) && stamp?.isStandalone && (await hasMessages(folder))) {
    throw startRefused(
      `${quote(path)} holds messages that were stored without ZooKeeper, and broker ${brokerId} has other replicas ` +
        'there, which lack them. Give this broker another brokerId, and rename its folder to match.',
    );
  }

  const removed = member ? [] : await registry.children(paths.removedBroker(brokerId));
  const wasMember = stamp !== undefined && removed.includes(stamp.storageId);
  // Only a removed broker's own folder continues from the offsets that its consumers remember.
  if (!replicaSet && removed.length > 0 && !(wasMember && adoptRegistry)) {
    throw startRefused(
      `Broker ${brokerId} has been removed from this cluster. Give a new broker another brokerId: readers may remember this ` +
        "one's offsets, and would skip messages. To bring the old one back, start it on its own folder with --adopt-registry.",
    );
  }

  // Another broker may have restored the cluster's id. The first replica of this broker to start would then lead.
  const holdsUnrecorded = !member && (await hasMessages(folder));
  if (!replicaSet && holdsUnrecorded && !adoptRegistry && !stamp?.isStandalone) {
    throw startRefused(
      `${quote(path)} holds messages, but ZooKeeper at ${registry.address} knows no broker ${brokerId}. If its ` +
        `record is lost, ${ADOPTION}`,
    );
  }
  return { wasMember, holdsUnrecorded };
}

function hasNoPeers(replicaSet: ReplicaSetNode | undefined, replicaId: number): boolean {
  return Object.keys(replicaSet?.members ?? {}).every((id) => Number(id) === replicaId);
}

/** Returns the id of the cluster that the folder joins, and creates the cluster if ZooKeeper has none. */
async function joinCluster(folder: DataFolder, registry: Registry, flags: AdmissionFlags): Promise<string> {
  const adoptRegistry = flags.adoptRegistry || folder.stamp?.isStandalone;
  const own = folder.stamp?.clusterId;
  let registered = await readClusterId(registry);
  if (registered === undefined && !adoptRegistry && (await hasMessages(folder))) {
    throw startRefused(
      registry.isLocal
        ? `${quote(folder.path)} holds messages of a cluster, but zk.zkEnable is false. Remove that line, or start with ` +
            '--adopt-registry to take this broker out of its cluster. One that has replicas cannot return to them.'
        : `${quote(folder.path)} holds messages, but ZooKeeper at ${registry.address} knows no cluster. Check zk.zkConnect and ` +
            `zk.zkRoot. If ZooKeeper's data is lost, ${ADOPTION}`,
    );
  }
  registered = await ensureCluster(registry, registered ?? own);
  if (own === undefined || own === registered || adoptRegistry) return registered;
  throw startRefused(
    `${quote(folder.path)} belongs to cluster ${own}, but ZooKeeper at ${registry.address} holds cluster ${registered}. ` +
      'Check zk.zkConnect and zk.zkRoot, or start with --adopt-registry to bring these messages into that cluster.',
  );
}

/** Whether the folder holds any messages: in the staging logs, in one of these topics, or so far only in the journal. */
async function hasMessages(folder: DataFolder, topics = folder.stamp?.topics ?? []): Promise<boolean> {
  const { disk, path } = folder;
  if (await disk.list(stagingFolder(path))) return true;
  for (const topic of topics) {
    const partitions = await disk.list(folder.topicFolder(topic));
    if (!partitions) continue;
    if (partitions.length > 0 || (await disk.list(path))?.some((name) => name.startsWith('journal.')))
      return true;
  }
  return false;
}

/** Refuses to start if a topic's own disk is not mounted. That would look like damage, and consumers would skip it. */
async function checkTopicFolders(folder: DataFolder, { acceptDataLoss }: AdmissionFlags): Promise<void> {
  for (const topic of folder.stamp?.topics ?? []) {
    const path = folder.topicFolder(topic);
    if (topic.dataPath === undefined || acceptDataLoss || (await folder.disk.list(path))) continue;
    throw startRefused(
      `Topic ${quote(topic.name)} is stored in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
        '--accept-data-loss to report its messages as lost.',
    );
  }
}

/** Refuses to start if the journal's disk is not mounted. After a crash, only the journal has the latest batches. */
async function prepareJournalFolder(
  folder: DataFolder,
  dataLogPath: string,
  flags: AdmissionFlags,
): Promise<void> {
  const path = folder.under(dataLogPath);
  if (folder.stamp?.dataLogPath === dataLogPath && !flags.acceptDataLoss && !(await folder.disk.list(path))) {
    throw startRefused(
      `The journal is kept in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
        '--accept-data-loss to report any messages that only it held as lost.',
    );
  }
  await makeDurableFolder(folder.disk, path);
}

/** ZooKeeper cannot tell a running replica from one that has just crashed, so this asks the replica's port. */
function isRunning(
  { host, port, storageId }: ReplicaNode,
  broker: { brokerId: number; clusterId: string; tls: BrokerAccess['tls'] },
): Promise<boolean> {
  return probe({ host, port, ...broker, replicas: { from: storageId, to: storageId } }, PROBE_MS).then(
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
