import { setTimeout as sleep } from 'node:timers/promises';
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
  type Session,
  updateNode,
} from '@metaq/common/zookeeper';
import type { SystemSettings } from '../config/index.ts';
import type { OpenStore } from '../log/open-store.ts';
import type { NodeOwner, SetView, SetWrite, WriteResult } from '../replication/core/environment.ts';
import { startRefused } from '../topics/data-folder.ts';
import type { TopicListing } from '../topics/topic-listing.ts';
import { lossesIn } from './accepted-loss.ts';
import { type Admission, alreadyRunning } from './admission.ts';
import { firstEpochFor } from './adoption.ts';

export interface RegistrationOptions {
  system: SystemSettings;
  clusterId: string;
  /** Where clients reach this replica while it leads. */
  node: Pick<BrokerNode, 'host' | 'port'>;
  member: Omit<ReplicaNode, 'hasJoined' | 'broughtData'>;
  registry: Registry;
  listing: TopicListing;
  logger: Logger;
}

export interface Standing {
  view: SetView;
  nodeOwner: NodeOwner;
}

/** Well within what one ZooKeeper request can hold. */
const TOPICS_PER_TRANSACTION = 400;
const RETRY_MS = 250;

/** This replica's nodes in ZooKeeper: its entry in the set, and the broker's ephemeral nodes while it leads. */
export class Registration {
  readonly #options: RegistrationOptions;
  readonly #setPath: string;
  readonly #idPath: string;

  constructor(options: RegistrationOptions) {
    this.#options = options;
    this.#setPath = paths.replicaSet(options.system.brokerId);
    this.#idPath = paths.broker(options.system.brokerId);
  }

  /** Enters this replica in its set. Of two new ones that race for one id, only one gets past this. */
  async enrol({ found, seizes, broughtData }: Admission, store: OpenStore): Promise<void> {
    const { registry, system, node, member } = this.#options;
    const { storageId } = member;
    const advertised = isSameAddress(node, member) ? undefined : node;
    await updateNode(registry, this.#setPath, codecs.replicaSet, (standing) => {
      const set = standing ?? {
        epoch: registry.isLocal ? 0 : firstEpochFor(store),
        leader: storageId,
        inSync: [storageId],
        losses: 0,
        members: {},
      };
      const former = set.members[system.replicaId];
      if (
        former &&
        former.storageId !== storageId &&
        former.storageId !== found?.members[system.replicaId]?.storageId
      ) {
        throw alreadyRunning(system, former);
      }
      const takesOver = seizes && !set.inSync.includes(storageId);
      if (takesOver && set.epoch !== found?.epoch)
        throw startRefused('Another replica has just begun to lead. Start this one again.');
      const inSync = takesOver ? [storageId] : set.inSync;
      const hasJoined = former?.hasJoined === true || inSync.includes(storageId);
      return {
        ...set,
        losses: Math.max(set.losses, lossesIn(store)),
        // A new epoch, so that a leader that is only cut off stops when it hears of it.
        ...(takesOver && {
          epoch: set.epoch + 1,
          leader: storageId,
          inSync,
        }),
        members: {
          ...set.members,
          [system.replicaId]: { ...member, advertised, hasJoined, ...(broughtData && { broughtData }) },
        },
      };
    });
  }

  /** Calls `onChange` whenever what `read` gives may have changed. */
  watch(onChange: () => void): void {
    this.#options.registry.watchNode(this.#setPath, onChange);
    this.#options.registry.watchNode(this.#idPath, onChange);
  }

  /** Nothing, if the registry is no longer this cluster's. Throws `START_REFUSED` if another has taken this one's place. */
  async read(): Promise<Standing | undefined> {
    const { registry, system, member, clusterId, logger } = this.#options;
    // In this order, so that a new leader is never seen without its node.
    const [, set, node, cluster] = await Promise.all([
      registry.sync(),
      readNode(registry, this.#setPath, codecs.replicaSet),
      registry.read(this.#idPath),
      readNode(registry, paths.cluster, codecs.cluster),
    ]);
    if (!set || cluster?.value.id !== clusterId) {
      logger.error(
        {},
        `ZooKeeper at ${registry.address} has lost this broker. Restore its data, or restart with --adopt-registry`,
      );
      return undefined;
    }
    const own = set.value.members[system.replicaId];
    if (!own)
      throw startRefused(`Replica ${system.replicaId} has been removed from broker ${system.brokerId}.`);
    // A broker on a copy of this folder has the same storage id.
    if (own.storageId !== member.storageId || !isSameAddress(own, member)) throw alreadyRunning(system, own);
    const nodeOwner = node === undefined ? 'nobody' : node.owner === registry.session?.id ? 'us' : 'another';
    return { view: { set: set.value, version: set.version }, nodeOwner };
  }

  /** Never rejects. */
  async write(write: SetWrite, isFirstTry = true): Promise<WriteResult> {
    const { registry, logger } = this.#options;
    try {
      if (registry.session) return await this.#write(registry.session, write);
    } catch (error) {
      if (isRefused(error, 'bad-version', 'node-exists')) return 'refused';
      // The former leader's session has just ended, and taken along the nodes that this was to replace.
      if (isRefused(error, 'no-node') && isFirstTry) return this.write(write, false);
      logger.debug({}, `Could not write the replica set's node. ${messageOf(error)}`);
    }
    await sleep(RETRY_MS, undefined, { ref: false });
    return 'unknown';
  }

  async #write(session: Session, { set, version, takesNode }: SetWrite): Promise<WriteResult> {
    const { system, node, member, listing, clusterId } = this.#options;
    const path = this.#idPath;
    const [standing, cluster] = await Promise.all([
      session.read(path),
      readNode(session, paths.cluster, codecs.cluster),
    ]);
    if (cluster?.value.id !== clusterId) throw startRefused("The registry is another cluster's.");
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
      // The topics' nodes come with the broker's, or just before it where they are too many.
      const topics = await listing.nodeOperations(session);
      while (topics.length > TOPICS_PER_TRANSACTION) {
        await session.transact([
          { type: 'check', path: this.#setPath, version },
          ...topics.splice(0, TOPICS_PER_TRANSACTION).flat(),
        ]);
      }
      operations.push(...topics.flat());
      if (standing) operations.push({ type: 'remove', path });
      operations.push({ type: 'create', path, data, ephemeral: true });
    } else if (standing?.owner === session.id) {
      operations.push({ type: 'write', path, data });
    }
    await session.transact(operations);
    return 'written';
  }
}

function isSameAddress(one: HostPort, other: HostPort): boolean {
  return one.host === other.host && one.port === other.port;
}
