import { sleep } from '@metaq/common/async';
import { type Logger, messageOf } from '@metaq/common/protocol';
import {
  type BrokerNode,
  codecs,
  type HostPort,
  isRefused,
  type Operation,
  paths,
  type Registry,
  type ReplicaNode,
  readNode,
  replaceEphemeral,
  updateNode,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { SetWrite, WriteResult } from '../replication/core/environment.ts';
import { lastEpochIn } from '../replication/log-store-adapter.ts';
import type { ReplicaSetNodes, SetSnapshot } from '../replication/replication.ts';
import { startRefused } from '../topics/data-folder.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';
import { lossesIn } from './accepted-loss.ts';
import { type Admission, alreadyRunning } from './admission.ts';

export interface ReplicaRegistrationOptions {
  system: SystemSettings;
  clusterId: string;
  /** The address at which clients reach this replica while it leads. */
  node: Pick<BrokerNode, 'host' | 'port'>;
  member: Omit<ReplicaNode, 'hasJoined' | 'broughtData'>;
  registry: Registry;
  listing: HostedTopicSync;
  logger: Logger;
}

/** This many topics' nodes fit well within one ZooKeeper request. */
const TOPICS_PER_TRANSACTION = 400;
const RETRY_MS = 250;
/** If ZooKeeper has lost the set, its epochs skip this far ahead, past any epoch that another replica's logs may have. */
const EPOCHS_PER_ADOPTION = 100_000;

/** Owns this replica's nodes in ZooKeeper: its entry in the set, and the broker's ephemeral nodes while it leads. */
export class ReplicaRegistration implements ReplicaSetNodes {
  readonly #options: ReplicaRegistrationOptions;
  readonly #setPath: string;
  readonly #idPath: string;

  constructor(options: ReplicaRegistrationOptions) {
    this.#options = options;
    this.#setPath = paths.replicaSet(options.system.brokerId);
    this.#idPath = paths.broker(options.system.brokerId);
  }

  /** Adds this replica to its set. If two new replicas race for the same id, only one of them succeeds. */
  async register(
    { replicaSet, forcesLeadership, broughtData }: Admission,
    store: OpenLogStore,
  ): Promise<void> {
    const { registry, system, node, member } = this.#options;
    const { storageId } = member;
    const advertised = isSameAddress(node, member) ? undefined : node;
    const lastEpoch = registry.isLocal ? 0 : lastEpochIn(store);
    await updateNode(registry, this.#setPath, codecs.replicaSet, (existing) => {
      const set = existing ?? {
        epoch: lastEpoch === 0 ? 0 : lastEpoch + EPOCHS_PER_ADOPTION,
        leader: storageId,
        inSync: [storageId],
        losses: 0,
        members: {},
      };
      const former = set.members[system.replicaId];
      const expectedIds = [storageId, replicaSet?.members[system.replicaId]?.storageId];
      if (former && !expectedIds.includes(former.storageId)) throw alreadyRunning(system, former);
      const takesOver = forcesLeadership && !set.inSync.includes(storageId);
      if (takesOver && set.epoch !== replicaSet?.epoch)
        throw startRefused('Another replica has just begun to lead. Start this one again.');
      const inSync = takesOver ? [storageId] : set.inSync;
      const hasJoined = former?.hasJoined === true || inSync.includes(storageId);
      return {
        ...set,
        losses: Math.max(set.losses, lossesIn(store)),
        // The epoch rises, so that a leader that is merely cut off stops as soon as it hears of the change.
        ...(takesOver && { epoch: set.epoch + 1, leader: storageId, inSync }),
        members: {
          ...set.members,
          [system.replicaId]: {
            ...member,
            advertised,
            hasJoined,
            followsNumbering: true,
            ...(broughtData && { broughtData }),
          },
        },
      };
    });
  }

  watch(onChange: () => void): void {
    this.#options.registry.watchNode(this.#setPath, onChange);
    this.#options.registry.watchNode(this.#idPath, onChange);
  }

  async read(): Promise<SetSnapshot | undefined> {
    const { registry, system, member, clusterId, logger } = this.#options;
    // The set is read before the ephemeral node, so that a new leader is never seen without its node.
    const [, set, node, cluster] = await Promise.all([
      registry.sync(),
      readNode(registry, this.#setPath, codecs.replicaSet),
      registry.read(this.#idPath),
      readNode(registry, paths.cluster, codecs.cluster),
    ]);
    if (!set || cluster?.value.id !== clusterId) {
      const remedy = 'Restore its data, or restart with --adopt-registry';
      logger.error({}, `ZooKeeper at ${registry.address} has lost this broker. ${remedy}`);
      return undefined;
    }
    const own = set.value.members[system.replicaId];
    if (!own)
      throw startRefused(`Replica ${system.replicaId} has been removed from broker ${system.brokerId}.`);
    // A broker that runs on a copy of this folder has the same storage id, so the address is compared too.
    if (own.storageId !== member.storageId || !isSameAddress(own, member)) throw alreadyRunning(system, own);
    const nodeOwner = node === undefined ? 'nobody' : node.owner === registry.session?.id ? 'us' : 'another';
    return { view: { set: set.value, version: set.version }, nodeOwner };
  }

  /** Never rejects. A failure whose outcome is not certain resolves to `unknown`, and the core then repeats the write. */
  async write(write: SetWrite, isFirstTry = true): Promise<WriteResult> {
    const { registry, logger } = this.#options;
    try {
      if (registry.session) return await this.#write(registry.session, write);
    } catch (error) {
      if (isRefused(error, 'bad-version', 'node-exists')) return 'refused';
      // The former leader's session has just expired, which removed the nodes that this write meant to replace.
      if (isRefused(error, 'no-node') && isFirstTry) return this.write(write, false);
      logger.debug({}, `Could not write the replica set's node. ${messageOf(error)}`);
    }
    await sleep(RETRY_MS, { ref: false });
    return 'unknown';
  }

  async #write(session: ZooKeeperSession, { set, version, takesNode }: SetWrite): Promise<WriteResult> {
    const { system, node, member, listing, clusterId } = this.#options;
    const path = this.#idPath;
    const [existing, cluster] = await Promise.all([
      session.read(path),
      readNode(session, paths.cluster, codecs.cluster),
    ]);
    if (cluster?.value.id !== clusterId) throw startRefused("ZooKeeper now holds another cluster's data.");
    const { storageId, httpPort } = member;
    const data = codecs.broker.encode({
      ...node,
      peer: isSameAddress(node, member) ? undefined : { host: member.host, port: member.port },
      httpPort,
      replicaId: system.replicaId,
      storageId,
      epoch: set.epoch,
      inSync: set.inSync.length,
      maxTxTimeoutInSeconds: system.maxTxTimeoutInSeconds,
    });
    const operations: Operation[] = [
      { type: 'write', path: this.#setPath, data: codecs.replicaSet.encode(set), version },
    ];

    if (takesNode) {
      // The topics' nodes are created in the same transaction as the broker's, or just before it if they are too many.
      const topics = await listing.nodeOperations(session);
      while (topics.length > TOPICS_PER_TRANSACTION) {
        const some = topics.splice(0, TOPICS_PER_TRANSACTION).flat();
        await session.transact([{ type: 'check', path: this.#setPath, version }, ...some]);
      }
      operations.push(...topics.flat());
      operations.push(...replaceEphemeral(path, data, existing));
    } else if (existing?.owner === session.id) {
      operations.push({ type: 'write', path, data });
    }
    await session.transact(operations);
    return 'written';
  }
}

function isSameAddress(one: HostPort, other: HostPort): boolean {
  return one.host === other.host && one.port === other.port;
}
