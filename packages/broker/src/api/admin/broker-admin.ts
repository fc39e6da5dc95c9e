import { inParallel } from '@metaq/common/async';
import {
  type KeyLayout,
  KeyOwnershipHistory,
  MetaqError,
  numberedCountOn,
  OFFSETS_PER_LOSS,
  type Partition,
  parsePartition,
  partitionName,
  quote,
  type ReplicaStats,
} from '@metaq/common/protocol';
import {
  checkNothingUnread,
  codecs,
  type DrainNode,
  ignoreRefusal,
  paths,
  type Registry,
  readNode,
  removeTree,
  repeatIfLost,
  type TopicNode,
  updateNode,
  withoutReplica,
} from '@metaq/common/zookeeper';
import { checkDrainable } from '../../cluster/fixed-topics.ts';
import { withNextGeneration } from '../../cluster/keys/layout-changes.ts';
import { countLossOn } from '../../cluster/lost-partitions.ts';
import type { ConfigReloader, Reloaded } from '../../config/reload.ts';
import type { Principal } from '../../security/principal.ts';
import type { HostedTopic } from '../../topics/hosted-topic.ts';
import { withLostBroker, withReplacements } from '../../topics/numbering-changes.ts';
import type { ApiOptions } from '../options.ts';
import type { StatsCollector } from '../stats-collector.ts';

const PARALLEL_REQUESTS = 32;

export interface BrokerAdminOptions extends ApiOptions {
  reloader: ConfigReloader;
  stats: StatsCollector;
  /** This is the path of the data folder. */
  folder: string;
}

export interface StorageDescription {
  folder: string;
  space: ReplicaStats['disk']['space'];
  /** Gives the bytes of each partition on this replica. */
  topics: { name: string; sizes: Map<Partition, number> }[];
}

export interface DrainChange {
  brokerId: number;
  isDraining: boolean;
  acceptsLoss?: boolean;
  wantsRecount?: boolean;
}

/**
 * Carries out operators' requests about brokers. Any leader may drain or remove any broker, by writing to ZooKeeper, and
 * no data folder is touched. Reloads and statistics concern this replica alone, which need not be the leader.
 */
export class BrokerAdmin {
  readonly #options: BrokerAdminOptions;

  constructor(options: BrokerAdminOptions) {
    this.#options = options;
  }

  reload(principal: Principal): Promise<Reloaded> {
    principal.checkAdmin('reload settings');
    return this.#options.reloader.reload();
  }

  stats(principal: Principal): Promise<ReplicaStats> {
    principal.checkAdmin("read a broker's counters");
    return this.#options.stats.collect();
  }

  async describeStorage(principal: Principal): Promise<StorageDescription> {
    const { folder, topics, settings } = this.#options;
    const { space } = (await this.stats(principal)).disk;
    const sizesOf = ({ logs }: HostedTopic): Map<Partition, number> =>
      new Map(logs.map(({ sizeBytes }, index) => [partitionName(settings.brokerId, index), sizeBytes]));
    return {
      folder,
      space,
      topics: topics.all.map((topic) => ({ name: topic.stored.name, sizes: sizesOf(topic) })),
    };
  }

  /** Starts or cancels a drain by writing its node, which only brokers may do. The drained broker does the work. */
  async setDrain(principal: Principal, change: DrainChange): Promise<void> {
    const { brokerId, isDraining, acceptsLoss, wantsRecount } = change;
    const registry = this.#registryFor(principal, 'drain brokers');
    const { cluster } = this.#options;
    const path = paths.drain(brokerId);
    if (!isDraining) return repeatIfLost(() => registry.remove(path)).catch(ignoreRefusal('no-node'));
    await cluster.refresh();
    const [set, isUp] = await Promise.all([
      registry.read(paths.replicaSet(brokerId)),
      registry.read(paths.broker(brokerId)),
    ]);
    if (!set) throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${brokerId}.`);
    await registry.ensure(paths.drains);
    await updateNode(registry, path, codecs.drain, (current) => {
      if (!current) checkDrainable(cluster, brokerId);
      const fresh = { isDone: false, waitingFor: [], acceptsLoss: acceptsLoss || current?.acceptsLoss };
      if (!current || (acceptsLoss && !current.acceptsLoss && !current.isDone)) return fresh;
      return wantsRecount && isUp && mayCountFewer(current) ? fresh : undefined;
    });
  }

  async removeReplica(principal: Principal, brokerId: number, replicaId: number): Promise<void> {
    const registry = this.#registryFor(principal, 'remove replicas');
    const isUp = (await registry.read(paths.broker(brokerId))) !== undefined;
    let storageId: string | undefined;
    await updateNode(registry, paths.replicaSet(brokerId), codecs.replicaSet, (set) => {
      storageId = set?.members[replicaId]?.storageId ?? storageId;
      return set?.members[replicaId] ? withoutReplica(set, { brokerId, replicaId, isUp }) : undefined;
    });
    if (storageId !== undefined) await registry.ensure(paths.removedReplica(brokerId, storageId));
    this.#options.logger.info({ brokerId, replicaId }, 'An operator has removed a replica');
  }

  /** The replica set's node is deleted last, so that a removal that was interrupted can be repeated. */
  async removeBroker(principal: Principal, brokerId: number, acceptsLoss: boolean): Promise<void> {
    const registry = this.#registryFor(principal, 'remove brokers');
    const { cluster } = this.#options;
    await cluster.refresh();
    const [live, names] = await Promise.all([
      registry.children(paths.brokerIds).then((ids) => new Set(ids)),
      registry.children(paths.topics),
    ]);
    if (live.has(String(brokerId)))
      throw new MetaqError(
        'BROKER_RUNNING',
        `Broker ${brokerId} is running. Stop all of its replicas first.`,
      );
    const set = await readNode(registry, paths.replicaSet(brokerId), codecs.replicaSet);
    const endOffset = ((set?.value.losses ?? 0) + 1) * OFFSETS_PER_LOSS;
    const change = (name: string, node: TopicNode | undefined): TopicNode | undefined => {
      const share = node?.brokers[brokerId];
      // The keys of a fixed topic cannot move, so new partitions must take the numbers of the lost ones at once.
      const isReplaced = node?.numbering?.isFixed && numberedCountOn(node.numbering, brokerId) > 0;
      if (!node || !(share || isReplaced)) return undefined;
      if (!share || share.retired || acceptsLoss) {
        const isLost = share !== undefined && !share.retired;
        const rest = withoutBroker(
          name,
          isLost ? withLostBroker(node, brokerId, endOffset) : node,
          brokerId,
          live,
        );
        return isReplaced ? withReplacements(rest, new Set([brokerId]), cluster.loadsFor(name, node)) : rest;
      }
      throw new MetaqError(
        'WOULD_LOSE_DATA',
        `Broker ${brokerId} has not been drained of topic ${quote(name)}.`,
      );
    };
    // All topics are checked before the first write, so that a refused removal changes nothing.
    let hadPartitions = false;
    let replacesLost = false;
    await inParallel(names, PARALLEL_REQUESTS, async (name) => {
      const changed = change(name, (await readNode(registry, paths.topic(name), codecs.topic))?.value);
      hadPartitions ||= changed !== undefined;
      replacesLost ||= changed?.numbering?.isFixed === true;
    });
    const drain = await readNode(registry, paths.drain(brokerId), codecs.drain);
    if (hadPartitions && !acceptsLoss) checkNothingUnread(brokerId, drain?.value.leaving);
    for (const { storageId } of hadPartitions ? Object.values(set?.value.members ?? {}) : [])
      await registry.ensure(paths.removedReplica(brokerId, storageId));
    if (replacesLost) await countLossOn(registry, cluster.loads.keys(), endOffset);
    await inParallel(names, PARALLEL_REQUESTS, (name) =>
      updateNode(registry, paths.topic(name), codecs.topic, (node) => change(name, node)),
    );
    await removeTree(registry, paths.drain(brokerId));
    await removeTree(registry, paths.replicaSet(brokerId));
    this.#options.logger.info({ brokerId }, 'An operator has removed a broker');
  }

  /** Throws unless the user is an admin and this replica leads. */
  #registryFor(principal: Principal, action: string): Registry {
    principal.checkAdmin(action);
    this.#options.replication.checkLeading();
    return this.#options.registry;
  }
}

/** Unread messages may have been read since they were counted. A drain that release 0.1.0 finished has no count. */
function mayCountFewer({ isDone, leaving }: DrainNode): boolean {
  return leaving ? leaving.unread > 0 : isDone;
}

/** Returns a topic's node without the broker. The broker's keys move at once, since it will never seal its partitions. */
function withoutBroker(
  name: string,
  node: TopicNode,
  brokerId: number,
  live: ReadonlySet<string>,
): TopicNode {
  const { [brokerId]: _, ...brokers } = node.brokers;
  if (!node.keys || Object.keys(brokers).length === 0) return { ...node, brokers, keys: undefined };
  const rest = { ...node, brokers, keys: withSealsAtZero(node.keys, brokerId) };
  const holdsKeys = rest.keys.generations.at(-1)?.partitions.some((each) => isOn(brokerId, each));
  if (!holdsKeys) return rest;
  const keys = withNextGeneration(rest, live);
  if (keys) return { ...rest, keys: withSealsAtZero(keys, brokerId) };
  throw new MetaqError(
    'BROKER_UNAVAILABLE',
    `The keys of topic ${quote(name)} cannot leave broker ${brokerId} now. Start the topic's other brokers, and try again.`,
  );
}

/** Marks the broker's partitions as sealed at offset 0. Every group has reached that, so no consumer waits for them. */
function withSealsAtZero(keys: KeyLayout, brokerId: number): KeyLayout {
  const { unsealed } = KeyOwnershipHistory.of(keys);
  const generations = keys.generations.map((generation, index, all) => {
    const givers = [...Object.keys(generation.seals ?? {}), ...(index === all.length - 1 ? unsealed : [])];
    const zeros = givers.filter((giver) => isOn(brokerId, giver)).map((giver) => [giver, 0]);
    return zeros.length > 0
      ? { ...generation, seals: { ...generation.seals, ...Object.fromEntries(zeros) } }
      : generation;
  });
  return { ...keys, generations };
}

function isOn(brokerId: number, partition: string): boolean {
  return parsePartition(partition).brokerId === brokerId;
}
