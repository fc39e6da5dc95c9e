import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs, hasCode, type Logger, MetaqError, messageOf } from '@metaq/common/protocol';
import {
  type BrokerNode,
  codecs,
  isOutcomeUnknown,
  isRefused,
  type Operation,
  paths,
  type Registry,
  type ReplicaSetNode,
  readClusterId,
  readNode,
  type Session,
  type Versioned,
  type ZNode,
} from '@metaq/common/registry';
import { alreadyRunning } from './admission.ts';
import { startRefused } from './data-folder.ts';
import type { TopicListing } from './topic-listing.ts';

export interface RegistrationOptions {
  brokerId: number;
  clusterId: string;
  node: Omit<BrokerNode, 'epoch'>;
  /** The highest epoch in the logs. A registry that was lost must not hand it out again. */
  storedEpoch: number;
  registry: Registry;
  listing: TopicListing;
  logger: Logger;
  /** Another broker has taken this one's id. */
  onReplaced(error: unknown): void;
}

/** Keeps the broker in the registry, through any number of ZooKeeper sessions. */
export class Registration {
  readonly #options: RegistrationOptions;
  readonly #stopping = new AbortController();
  /** It rises with each session. 0 until the first. */
  epoch = 0;

  constructor(options: RegistrationOptions) {
    this.#options = options;
  }

  /** Rejects if the first registration fails. Later ones are tried for ever. */
  async start(): Promise<void> {
    const { registry, listing } = this.#options;
    const first = registry.session;
    if (!first)
      throw new MetaqError(
        'ZOOKEEPER_UNAVAILABLE',
        `ZooKeeper at ${registry.address} was lost while starting.`,
      );
    registry.on('session', (session) => void this.#keepRegistering(session));
    await this.#register(first);
    registry.watchChildren(paths.topics, (names) => void listing.join(names));
  }

  stop(): void {
    this.#stopping.abort();
  }

  async #keepRegistering(session: Session): Promise<void> {
    const { logger, onReplaced } = this.#options;
    const signal = AbortSignal.any([session.signal, this.#stopping.signal]);
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await this.#register(session);
        logger.info({ epoch: this.epoch }, 'Registered in ZooKeeper again');
        return;
      } catch (error) {
        if (signal.aborted) return;
        if (hasCode(error, 'START_REFUSED')) return onReplaced(error);
        logger.warn({}, `Could not register in ZooKeeper, and will try again. ${messageOf(error)}`);
        await sleep(backoffMs(failures, 100, 10_000), undefined, { signal }).catch(() => {});
      }
    }
  }

  async #register(session: Session): Promise<void> {
    const { clusterId, listing, registry } = this.#options;
    if ((await readClusterId(session)) !== clusterId) {
      throw new MetaqError(
        'BAD_REGISTRY',
        `ZooKeeper at ${registry.address} no longer holds this cluster. Restore its data, or restart with --adopt-registry.`,
      );
    }
    await this.#readOwnNodes(session);
    await listing.listAll(session);
    while (!(await this.#takeNode(session)));
  }

  /** One transaction takes the id's node and raises the epoch. False if it has to be tried again. */
  async #takeNode(session: Session): Promise<boolean> {
    const { brokerId, node, storedEpoch } = this.#options;
    const path = paths.broker(brokerId);
    const { set, standing } = await this.#readOwnNodes(session);
    if (standing?.owner === session.id) {
      this.epoch = set.value.epoch;
      return true;
    }
    const epoch = Math.max(set.value.epoch, storedEpoch) + 1;
    const operations: Operation[] = [
      {
        type: 'write',
        path: paths.replicaSet(brokerId),
        data: codecs.replicaSet.encode({ ...set.value, epoch }),
        version: set.version,
      },
      ...(standing ? [{ type: 'remove', path } as const] : []),
      { type: 'create', path, data: codecs.broker.encode({ ...node, epoch }), ephemeral: true },
    ];
    try {
      await session.transact(operations);
      this.epoch = epoch;
      return true;
    } catch (error) {
      if (isOutcomeUnknown(error) || isRefused(error, 'bad-version', 'no-node', 'node-exists')) return false;
      throw error;
    }
  }

  async #readOwnNodes(session: Session): Promise<{ set: Versioned<ReplicaSetNode>; standing?: ZNode }> {
    const { brokerId, node } = this.#options;
    const path = paths.broker(brokerId);
    const [, set, standing] = await Promise.all([
      session.sync(),
      readNode(session, paths.replicaSet(brokerId), codecs.replicaSet),
      session.read(path),
    ]);
    const holder = standing && codecs.broker.decode(standing.data, session.absolute(path));
    // A broker on a copy of our folder has our storage id too.
    const isForeign =
      holder &&
      standing.owner !== session.id &&
      this.epoch > 0 &&
      (holder.host !== node.host || holder.port !== node.port);
    if (isForeign) throw alreadyRunning(brokerId, holder);
    if (set?.value.leader !== node.storageId) {
      throw startRefused(`Broker ${brokerId} has been replaced by one with another data folder.`);
    }
    return { set, standing };
  }
}
