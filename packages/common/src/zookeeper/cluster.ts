import { randomUUID } from 'node:crypto';
import { MetaqError, quote } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import { isRefused } from './failures.ts';
import { REGISTRY_VERSION } from './nodes.ts';
import { paths } from './paths.ts';
import { repeatIfLost } from './retries.ts';
import type { ZNodeClient } from './znode-client.ts';

/** Reads the cluster's id, if a broker has created one at this root. Throws if another system uses the root. */
export async function readClusterId(tree: ZNodeClient): Promise<string | undefined> {
  // The order matters. metaq creates both nodes atomically, so if /cluster is missing after /brokers was seen, /brokers
  // belongs to another system.
  const [, brokers, cluster] = await Promise.all([
    tree.sync(),
    tree.read(paths.brokers),
    tree.read(paths.cluster),
  ]);
  // Kafka has a /cluster too, with no data.
  if (brokers !== undefined && !cluster?.data) {
    throw new MetaqError(
      'BAD_REGISTRY',
      `The ZooKeeper node ${quote(tree.absolute(paths.brokers))} belongs to another system, such as Kafka or the ` +
        'Java MetaQ. Give metaq a root of its own: end the ZooKeeper address with /metaq, or set zk.zkRoot=/metaq.',
    );
  }
  return cluster && codecs.cluster.decode(cluster.data, tree.absolute(paths.cluster)).id;
}

/**
 * Creates the root and the fixed nodes with the cluster id `id`, unless they exist. Resolves to the stored cluster id,
 * which differs from `id` if another broker came first.
 */
export async function ensureCluster(tree: ZNodeClient, id: string = randomUUID()): Promise<string> {
  const stored = await repeatIfLost(async () => (await readClusterId(tree)) ?? createCluster(tree, id));
  const folders = [
    paths.brokerIds,
    paths.brokerTopics,
    paths.replicaSets,
    paths.topics,
    paths.groups,
    paths.transactions,
    paths.storedOffsets,
    paths.allPastRedrives,
  ];
  await Promise.all(folders.map((path) => tree.ensure(path)));
  return stored;
}

async function createCluster(tree: ZNodeClient, id: string): Promise<string> {
  await tree.ensure('/');
  try {
    await tree.transact([
      { type: 'create', path: paths.cluster, data: codecs.cluster.encode({ version: REGISTRY_VERSION, id }) },
      { type: 'create', path: paths.brokers },
    ]);
    return id;
  } catch (error) {
    const stored = isRefused(error, 'node-exists') ? await readClusterId(tree) : undefined;
    if (stored === undefined) throw error;
    return stored;
  }
}
