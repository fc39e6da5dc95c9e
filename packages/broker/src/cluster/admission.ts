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
import { listedTopics } from '../topics/hosted-topic-sync.ts';
import { storedAsConfigured } from '../topics/hosted-topics.ts';
import type { SnapshotRestoreCounter } from './rollback-counter.ts';

export interface AdmissionFlags {
  /** Lets the replica lead without the acknowledged messages that only a lost disk or an absent replica holds. */
  acceptDataLoss?: boolean;
  /** Lets the broker join an empty ZooKeeper, or another cluster's, with the data that its folder holds. */
  adoptRegistry?: boolean;
}

export interface AdmissionOptions extends AdmissionFlags {
  config: BrokerConfig;
  folder: DataFolder;
  registry: Registry;
  counter: SnapshotRestoreCounter;
  tls: BrokerAccess['tls'];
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

/** What ZooKeeper holds about this replica. */
interface Membership {
  replicaSet: ReplicaSetNode | undefined;
  member: ReplicaNode | undefined;
  /** Whether the set has no other member. */
  isAlone: boolean;
  /** Whether the folder belonged to this broker before the broker was removed from the cluster. */
  wasRemoved: boolean;
  /** Whether the folder holds messages although the set does not list this replica. */
  hasUnrecorded: boolean;
}

const PROBE_MS = 1000;
const ADOPTION =
  'start with --adopt-registry: messages stay, and groups start over. Of several replicas, start the former leader first.';

/**
 * Decides at startup whether a broker may join the cluster with the data folder that it has. It then writes the folder's
 * stamp, which identifies the folder and its cluster, or throws `START_REFUSED` and names the flag that allows the start.
 */
export async function admit(options: AdmissionOptions): Promise<Admission> {
  const { config, folder, registry, counter, tls, acceptDataLoss = false, adoptRegistry = false } = options;
  const { brokerId, replicaId } = config.system;
  const clusterId = await joinCluster(options);
  await discardDeleted(folder, registry);
  // A broker that ran without ZooKeeper has no tombstones there, and their absence must not look like a restore.
  if (folder.stamp?.isStandalone) folder.deletedTopicIds.clear();
  const leader = (await readNode(registry, paths.broker(brokerId), codecs.broker))?.value;
  const { replicaSet, member, isAlone, wasRemoved, hasUnrecorded } = await checkMembership(options);

  // Has ZooKeeper, or the folder, been restored from a snapshot?
  let stamp = folder.stamp && { ...folder.stamp, clusterId };
  const { rollback, node: counterNode } = await counter.compare();
  const isAdopting = adoptRegistry && !member && !wasRemoved && stamp !== undefined && !stamp.isStandalone;
  const isRestored =
    !registry.isLocal && (rollback === 'registry' || isAdopting || (await lacksTombstones(folder, registry)));
  const wasInterrupted = stamp !== undefined && !counter.state?.isClosed;
  const isCopy =
    stamp !== undefined &&
    ((rollback === 'folder' && counterNode?.storageId === stamp.storageId) ||
      (!isRestored && isEarlierCopy(stamp, replicaSet, replicaId)) ||
      // A snapshot from the broker's last second looks like the folder after a crash, so the operator's flag decides.
      (acceptDataLoss && wasInterrupted && !!counter.state && (isAlone || !leader)));

  const isInSyncAs = (storageId = ''): boolean => !isCopy && replicaSet?.inSync.includes(storageId) === true;
  const inZooKeeper =
    replicaSet && !isInSyncAs(stamp?.storageId) ? await listedTopics(registry, brokerId) : [];
  const listed = inZooKeeper.map((topic) => storedAsConfigured(config, topic));
  // If the folder's stamp is lost but its messages are not, the stamp is rebuilt from ZooKeeper.
  if (!stamp && member && (await hasMessages(folder, listed)))
    stamp = { clusterId, storageId: member.storageId, topics: listed };
  const isInSync = isInSyncAs(stamp?.storageId);

  const isReplaced = isAlone && !isRestored && leader && leader.storageId !== stamp?.storageId;
  if (member && (isReplaced || (await isRunning(member, { brokerId, clusterId, tls }))))
    throw alreadyRunning(config.system, member);

  const forcesLeadership = !!replicaSet && !isInSync && (isAlone || (acceptDataLoss && !leader));
  // After a restore, ZooKeeper may name an older folder that this one has since replaced.
  const isLatest = isRestored && isAlone && !isCopy;
  const losesData = replicaSet ? forcesLeadership && listed.length > 0 && !isLatest : isCopy;
  if (losesData && isAlone) await checkLossAccepted(options, isCopy, stamp?.topics ?? []);
  const broughtData = member
    ? member.broughtData === true && member.storageId === stamp?.storageId
    : replicaSet !== undefined && hasUnrecorded && !wasRemoved;

  // After a loss, the folder also gets the topics that only ZooKeeper lists, so that their consumers are told of a gap.
  const topics = new Map((losesData ? listed : []).map((topic) => [topic.name, topic]));
  for (const topic of stamp?.topics ?? []) {
    const partitions = Math.max(topic.partitions, topics.get(topic.name)?.partitions ?? 0);
    topics.set(topic.name, { ...topic, partitions });
  }
  if (!acceptDataLoss) await checkDisksMounted(options);
  const { dataLogPath } = config.system;
  if (dataLogPath) await makeDurableFolder(folder.disk, folder.under(dataLogPath));
  stamp = {
    clusterId,
    storageId: stamp && isCopy ? storageIdOfCopy(stamp) : (stamp?.storageId ?? randomUUID()),
    starts: Math.max(stamp?.starts ?? 0, member?.starts ?? 0) + 1,
    ...(registry.isLocal && { isStandalone: true }),
    ...(dataLogPath && { dataLogPath }),
    topics: [...topics.values()].map((topic) => storedAsConfigured(config, topic, topic)),
  };
  await folder.write(stamp);
  const restored = isRestored ? { timeMs: counterNode?.timeMs } : undefined;
  const mayLackTails = wasInterrupted && isInSync;
  return { stamp, replicaSet, forcesLeadership, losesData, broughtData, restored, mayLackTails };
}

/** Returns the id of the cluster that the folder joins, and creates the cluster if ZooKeeper has none. */
async function joinCluster({ folder, registry, adoptRegistry }: AdmissionOptions): Promise<string> {
  const mayAdopt = adoptRegistry || folder.stamp?.isStandalone;
  const own = folder.stamp?.clusterId;
  let registered = await readClusterId(registry);
  if (registered === undefined && !mayAdopt && (await hasMessages(folder))) {
    throw startRefused(
      registry.isLocal
        ? `${quote(folder.path)} holds messages of a cluster, but zk.zkEnable is false. Remove that line, or start with ` +
            '--adopt-registry to take this broker out of its cluster. One that has replicas cannot return to them.'
        : `${quote(folder.path)} holds messages, but ZooKeeper at ${registry.address} knows no cluster. Check zk.zkConnect and ` +
            `zk.zkRoot. If ZooKeeper's data is lost, ${ADOPTION}`,
    );
  }
  registered = await ensureCluster(registry, registered ?? own);
  if (own === undefined || own === registered || mayAdopt) return registered;
  throw startRefused(
    `${quote(folder.path)} belongs to cluster ${own}, but ZooKeeper at ${registry.address} holds cluster ${registered}. ` +
      'Check zk.zkConnect and zk.zkRoot, or start with --adopt-registry to bring these messages into that cluster.',
  );
}

/** Refuses a folder whose messages the replica set cannot take in, and the id of a broker that has been removed. */
async function checkMembership(options: AdmissionOptions): Promise<Membership> {
  const { config, folder, registry, adoptRegistry } = options;
  const { brokerId, replicaId } = config.system;
  const { stamp, path } = folder;
  const replicaSet = (await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet))?.value;
  const member = replicaSet?.members[replicaId];
  const isAlone = Object.keys(replicaSet?.members ?? {}).every((id) => Number(id) === replicaId);
  if (!isAlone && stamp?.isStandalone && (await hasMessages(folder))) {
    throw startRefused(
      `${quote(path)} holds messages that were stored without ZooKeeper, and broker ${brokerId} has other replicas ` +
        'there, which lack them. Give this broker another brokerId, and rename its folder to match.',
    );
  }

  const removed = member ? [] : await registry.children(paths.removedBroker(brokerId));
  const wasRemoved = stamp !== undefined && removed.includes(stamp.storageId);
  // Only a removed broker's own folder continues from the offsets that its consumers remember.
  if (!replicaSet && removed.length > 0 && !(wasRemoved && adoptRegistry)) {
    throw startRefused(
      `Broker ${brokerId} has been removed from this cluster. Give a new broker another brokerId: readers may remember this ` +
        "one's offsets, and would skip messages. To bring the old one back, start it on its own folder with --adopt-registry.",
    );
  }

  // Another broker may have restored the cluster's id. The first replica of this broker to start would then lead.
  const hasUnrecorded = !member && (await hasMessages(folder));
  if (!replicaSet && hasUnrecorded && !adoptRegistry && !stamp?.isStandalone) {
    throw startRefused(
      `${quote(path)} holds messages, but ZooKeeper at ${registry.address} knows no broker ${brokerId}. If its ` +
        `record is lost, ${ADOPTION}`,
    );
  }
  return { replicaSet, member, isAlone, wasRemoved, hasUnrecorded };
}

/** A broker without replicas starts without its data only with the flag, on an empty folder or on its own snapshot. */
async function checkLossAccepted(
  options: AdmissionOptions,
  isCopy: boolean,
  topics: FolderStamp['topics'],
): Promise<void> {
  const { config, folder, acceptDataLoss } = options;
  const { brokerId } = config.system;
  if (acceptDataLoss && (isCopy || !(await hasMessages(folder, topics)))) return;
  throw startRefused(
    isCopy
      ? `${quote(folder.path)} is an earlier copy of the folder that broker ${brokerId} last ran on. Check dataPath. If that ` +
          'folder is lost, start with --accept-data-loss: consumers are told of a gap for what came after the copy.'
      : `Broker ${brokerId} has had data, and ${quote(folder.path)} does not hold it. Check dataPath, or give a new broker ` +
          'another brokerId. If the data is lost, start on an empty folder with --accept-data-loss.',
  );
}

/** A topic's or the journal's own disk that is not mounted would look like damage, and consumers would skip messages. */
async function checkDisksMounted({ config, folder }: AdmissionOptions): Promise<void> {
  for (const topic of folder.stamp?.topics ?? []) {
    const path = folder.topicFolder(topic);
    if (topic.dataPath === undefined || (await folder.disk.list(path))) continue;
    throw startRefused(
      `Topic ${quote(topic.name)} is stored in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
        '--accept-data-loss to report its messages as lost.',
    );
  }
  // After a crash, only the journal has the latest acknowledged batches.
  const { dataLogPath } = config.system;
  const path = dataLogPath && folder.stamp?.dataLogPath === dataLogPath && folder.under(dataLogPath);
  if (!path || (await folder.disk.list(path))) return;
  throw startRefused(
    `The journal is kept in ${quote(path)}, which is missing. Mount or restore it, or start with ` +
      '--accept-data-loss to report any messages that only it held as lost.',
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
