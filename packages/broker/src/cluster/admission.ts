/** Decides whether a data folder and a registry belong together, before either is changed. */
import { randomUUID } from 'node:crypto';
import { Connection } from '@metaq/common/client';
import { quote } from '@metaq/common/protocol';
import {
  type BrokerNode,
  codecs,
  ensureCluster,
  paths,
  type Registry,
  type ReplicaSetNode,
  readClusterId,
  readNode,
  updateNode,
} from '@metaq/common/registry';
import type { BrokerConfig } from '../config/index.ts';
import { type DataFolder, type Stamp, type StoredTopic, startRefused } from './data-folder.ts';
import { storedAsConfigured } from './hosted-topics.ts';

export interface Overrides {
  /** Starts on an empty folder under an id that has had data. */
  acceptDataLoss?: boolean;
  /** Joins an empty registry, or another cluster's, with the data that the folder holds. */
  adoptRegistry?: boolean;
}

/** Each accepted loss moves offsets this far on, past any that the lost disk could have used. */
const OFFSETS_PER_LOSS = 2 ** 46;
const PROBE_MS = 1000;

/** Stamps the folder and claims the broker's id for it, or refuses and names the flag that overrides. */
export async function admit(
  config: BrokerConfig,
  folder: DataFolder,
  registry: Registry,
  overrides: Overrides,
): Promise<Stamp> {
  const { brokerId } = config.system;
  const clusterId = await joinCluster(folder, registry, overrides);
  const running = await readNode(registry, paths.broker(brokerId), codecs.broker);
  const set = (await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet))?.value;

  let stamp = folder.stamp && { ...folder.stamp, clusterId };
  const listed = set && set.leader !== stamp?.storageId ? await listedTopics(config, registry) : [];
  if (!stamp && set && (await holdsAny(folder, listed))) {
    // Both copies of the stamp are lost, and the data is not.
    stamp = { clusterId, storageId: set.leader, losses: set.losses, topics: listed };
  }
  if (
    running &&
    (running.value.storageId !== stamp?.storageId || (await answers(running.value, brokerId, clusterId)))
  ) {
    throw alreadyRunning(brokerId, running.value);
  }
  if (set && listed.length > 0 && stamp?.storageId !== set.leader && stamp?.losses !== set.losses + 1) {
    if (!overrides.acceptDataLoss || (await holdsAny(folder, stamp?.topics ?? [])))
      throw notItsFolder(brokerId, folder);
    const losses = set.losses + 1;
    const topics = listed.map((topic) => ({ ...topic, firstOffset: losses * OFFSETS_PER_LOSS }));
    stamp = { clusterId, storageId: randomUUID(), losses, topics };
  }
  stamp ??= { clusterId, storageId: randomUUID(), losses: set?.losses ?? 0, topics: [] };

  const topics = stamp.topics.map((topic) => storedAsConfigured(config, topic.name, topic.id, topic));
  await checkTopicFolders(folder, overrides);
  await folder.write({ ...stamp, topics });
  await claim(registry, brokerId, set, stamp);
  return folder.stamp as Stamp;
}

async function joinCluster(
  folder: DataFolder,
  registry: Registry,
  { adoptRegistry }: Overrides,
): Promise<string> {
  const own = folder.stamp?.clusterId;
  let standing = await readClusterId(registry);
  if (standing === undefined && !adoptRegistry && (await holdsAny(folder, folder.stamp?.topics ?? []))) {
    throw startRefused(
      `${quote(folder.path)} holds messages, but ZooKeeper at ${registry.address} knows no cluster. Check zk.zkConnect and ` +
        "zk.zkRoot. If ZooKeeper's data is lost, start with --adopt-registry: messages stay, and groups start over.",
    );
  }
  standing = await ensureCluster(registry, standing ?? own);
  if (own === undefined || own === standing || adoptRegistry) return standing;
  throw startRefused(
    `${quote(folder.path)} belongs to cluster ${own}, but ZooKeeper at ${registry.address} holds cluster ${standing}. ` +
      'Check zk.zkConnect and zk.zkRoot, or start with --adopt-registry to bring these messages into that cluster.',
  );
}

/** The topics that the registry says this broker has. */
async function listedTopics(config: BrokerConfig, registry: Registry): Promise<StoredTopic[]> {
  const names = await registry.children(paths.topics);
  const nodes = await Promise.all(names.map((name) => readNode(registry, paths.topic(name), codecs.topic)));
  return names.flatMap((name, at) => {
    const node = nodes[at]?.value;
    const counts = node?.brokers[config.system.brokerId];
    return node && counts
      ? [{ ...storedAsConfigured(config, name, node.id), partitions: counts.readable }]
      : [];
  });
}

/** Whether messages have been stored here: in one of these topics, or as yet only in the journal. */
async function holdsAny(folder: DataFolder, topics: readonly StoredTopic[]): Promise<boolean> {
  const { disk, path } = folder;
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

/** A node with our storage id is left from our last run, unless a copy of this folder is running there. */
async function answers({ host, port }: BrokerNode, brokerId: number, clusterId: string): Promise<boolean> {
  const connection = new Connection({ host, port, brokerId, clusterId });
  const deadline = setTimeout(() => connection.close(), PROBE_MS);
  const isAlive = await connection.greeting.then(
    () => true,
    () => false,
  );
  clearTimeout(deadline);
  connection.close();
  return isAlive;
}

/** Of two new brokers that race for one id, only one gets past this. */
async function claim(
  registry: Registry,
  brokerId: number,
  seen: ReplicaSetNode | undefined,
  stamp: Stamp,
): Promise<void> {
  const { storageId, losses } = stamp;
  await updateNode(registry, paths.replicaSet(brokerId), codecs.replicaSet, (set) => {
    if (set?.leader === storageId) return undefined;
    if (set?.leader !== seen?.leader)
      throw startRefused(`Another broker ${brokerId} has just started. Give this one another brokerId.`);
    return { epoch: set?.epoch ?? 0, leader: storageId, inSync: [storageId], losses };
  });
}

export function alreadyRunning(brokerId: number, { host, port }: BrokerNode): Error {
  return startRefused(
    `Broker ${brokerId} is already running at ${host}:${port}. Give this one another brokerId.`,
  );
}

function notItsFolder(brokerId: number, folder: DataFolder): Error {
  return startRefused(
    `Broker ${brokerId} has had data, and ${quote(folder.path)} does not hold it. Check dataPath, or give a new broker ` +
      'another brokerId. If the data is lost, start on an empty folder with --accept-data-loss.',
  );
}
