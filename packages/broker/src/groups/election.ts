import { CoalescedTask } from '@metaq/common/async';
import type { Logger } from '@metaq/common/protocol';
import {
  type CoordinatorNode,
  codecs,
  type HostPort,
  isRefused,
  type Operation,
  paths,
  type Registry,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { emptyAbandonedGroups } from './abandoned-groups.ts';
import { GroupCoordinator } from './coordinator.ts';
import { reportFailure } from './errors.ts';

export interface ElectionOptions {
  registry: Registry;
  settings: Pick<CoordinatorNode, 'brokerId' | 'replicaId'>;
  logger: Logger;
  onBug(error: unknown): void;
}

const RETRY_MS = 1000;

/**
 * Stands for the role of the cluster's one group coordinator, and owns the `GroupCoordinator` while this replica has it.
 *
 * The replica that creates the ephemeral node has the role. Each time that it begins to serve, it also raises the
 * version of that node's parent, which all of its writes check, so no earlier coordinator can write anything after.
 */
export class CoordinatorElection {
  readonly #options: ElectionOptions;
  readonly #task = new CoalescedTask(() => this.#stand().catch((error) => this.#retryAfter(error)));
  #self: CoordinatorNode | undefined;
  #elected: WatchedValue<ZNode | undefined> | undefined;
  #stopListening: (() => void)[] = [];
  #retry: NodeJS.Timeout | undefined;
  #coordinator: GroupCoordinator | undefined;

  constructor(options: ElectionOptions) {
    this.#options = options;
  }

  get coordinator(): GroupCoordinator | undefined {
    return this.#coordinator?.isActive ? this.#coordinator : undefined;
  }

  /** Resolves after the first attempt, whoever has won. Only a replica that has an address for Kafka clients stands. */
  async start(address: HostPort | undefined): Promise<void> {
    const { registry, settings } = this.#options;
    if (registry.isLocal) return;
    if (!address)
      return emptyAbandonedGroups(registry).catch((error) =>
        reportFailure(this.#options, error, 'The former Kafka groups could not be emptied.'),
      );
    const stand = (): void => void this.#task.run();
    this.#self = { brokerId: settings.brokerId, replicaId: settings.replicaId, ...address };
    this.#elected = registry.watchNode(paths.coordinator, (node) => {
      if (node?.owner !== registry.session?.id) this.#resign();
      stand();
    });
    this.#stopListening = [
      registry.on('lapsed', () => this.#resign()),
      registry.on('ended', () => this.#resign()),
      registry.on('renewed', stand),
    ];
    return this.#task.run();
  }

  /** The ephemeral node goes with the broker's session, which ends next. */
  stop(): void {
    this.#self = undefined;
    this.#elected?.close();
    for (const stop of this.#stopListening) stop();
    clearTimeout(this.#retry);
    this.#resign();
  }

  async #stand(): Promise<void> {
    const { registry, logger, onBug } = this.#options;
    const { session } = registry;
    const self = this.#self;
    if (!self || !session?.alive || this.#coordinator) return;
    const node = await this.#elected?.refresh();
    if (node && node.owner !== session.id) return;
    await session.ensure(paths.coordinatorFence);
    const path = paths.coordinator;
    const data = codecs.coordinator.encode(self);
    const claim: Operation = node ? { type: 'check', path } : { type: 'create', path, data, ephemeral: true };
    const [fenceVersion] = await session.transact([
      { type: 'write', path: paths.coordinatorFence, data: '' },
      claim,
    ]);
    if (!this.#self || !session.alive) return;
    const onFenced = (): void => {
      this.#resign();
      void this.#task.run();
    };
    this.#coordinator = new GroupCoordinator({
      session,
      fenceVersion: fenceVersion as number,
      logger,
      onFenced,
      onBug,
    });
    logger.info({}, "This replica now coordinates the cluster's Kafka groups");
  }

  #resign(): void {
    if (!this.#coordinator) return;
    this.#coordinator.close();
    this.#coordinator = undefined;
    this.#options.logger.info({}, "This replica no longer coordinates the cluster's Kafka groups");
  }

  #retryAfter(error: unknown): void {
    // If another replica has won, the watch tells when to stand again.
    if (!this.#self || isRefused(error, 'node-exists')) return;
    reportFailure(this.#options, error, 'This replica could not stand for group coordinator.');
    clearTimeout(this.#retry);
    this.#retry = setTimeout(() => this.#task.run(), RETRY_MS).unref();
  }
}
