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
  replaceEphemeral,
  type WatchedValue,
  type ZNode,
  type ZooKeeperSession,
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
 *
 * A coordinator that hears from no client says so in its node. If clients keep asking another replica where it is
 * meanwhile, they cannot reach it, and that replica replaces the node with its own.
 */
export class CoordinatorElection {
  readonly #options: ElectionOptions;
  readonly #task = new CoalescedTask(() => this.#stand().catch((error) => this.#retryAfter(error)));
  #self: CoordinatorNode | undefined;
  #elected: WatchedValue<ZNode | undefined> | undefined;
  #stopListening: (() => void)[] = [];
  #retry: NodeJS.Timeout | undefined;
  #idleCheck: NodeJS.Timeout | undefined;
  #coordinator: GroupCoordinator | undefined;
  #fenceVersion = 0;
  /** The session in which this replica has its node as a candidate. */
  #candidateIn: ZooKeeperSession | undefined;
  #requestedMs = 0;
  /** Identifies an idle coordinator's node, and says for how long clients have been asking this replica for it. */
  #search: { zxid: bigint; firstMs: number; lastMs: number } | undefined;

  constructor(options: ElectionOptions) {
    this.#options = options;
  }

  get coordinator(): GroupCoordinator | undefined {
    return this.#coordinator?.isActive ? this.#coordinator : undefined;
  }

  /** Is called when a client's request for a group has reached this replica. */
  noteRequest(): void {
    this.#requestedMs = performance.now();
    if (this.#coordinator && this.#isMarkedIdle) void this.#task.run();
  }

  /** Is called when a client asks this replica where the coordinator is. */
  noteSearch(): void {
    const zxid = this.#elected?.value?.modifiedZxid;
    if (zxid === undefined || this.#coordinator || !this.#isMarkedIdle) return;
    const lastMs = performance.now();
    this.#search = { zxid, firstMs: this.#search?.zxid === zxid ? this.#search.firstMs : lastMs, lastMs };
    void this.#task.run();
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
    this.#idleCheck = setInterval(() => {
      if (this.#coordinator && this.#isIdle !== this.#isMarkedIdle) stand();
    }, RETRY_MS).unref();
    return this.#task.run();
  }

  /** The ephemeral node goes with the broker's session, which ends next. */
  stop(): void {
    this.#self = undefined;
    this.#elected?.close();
    for (const stop of this.#stopListening) stop();
    clearTimeout(this.#retry);
    clearInterval(this.#idleCheck);
    this.#resign();
  }

  get #isIdle(): boolean {
    return performance.now() - this.#requestedMs > 2 * (this.#options.registry.session?.timeoutMs ?? 0);
  }

  get #isMarkedIdle(): boolean {
    const node = this.#elected?.value;
    try {
      return node !== undefined && codecs.coordinator.decode(node.data, paths.coordinator).isIdle === true;
    } catch {
      return false;
    }
  }

  async #stand(): Promise<void> {
    const { registry, logger, onBug } = this.#options;
    const { session } = registry;
    const self = this.#self;
    if (!self || !session?.alive) return;
    if (this.#candidateIn !== session) await this.#becomeCandidate(session, self);
    const node = await this.#elected?.refresh();
    const isOwn = node?.owner === session.id;
    if (!isOwn) this.#resign();
    if (this.#coordinator) return this.#markIdleness(session, self);
    if (node && !isOwn && !this.#isUnreachable(node, session)) return;
    const path = paths.coordinator;
    const claim: Operation[] = isOwn
      ? [{ type: 'check', path }]
      : replaceEphemeral(path, codecs.coordinator.encode(self), node);
    const [fenceVersion] = await session.transact([
      { type: 'write', path: paths.coordinatorFence, data: '' },
      ...claim,
    ]);
    if (!this.#self || !session.alive) return;
    this.#fenceVersion = fenceVersion as number;
    this.#requestedMs = performance.now();
    const onFenced = (): void => {
      this.#resign();
      void this.#task.run();
    };
    this.#coordinator = new GroupCoordinator({
      session,
      fenceVersion: this.#fenceVersion,
      logger,
      onFenced,
      onBug,
    });
    logger.info({}, "This replica now coordinates the cluster's Kafka groups");
  }

  /** The node also tells the other replicas that this one runs, so that they list it for Kafka's clients. */
  async #becomeCandidate(session: ZooKeeperSession, { brokerId, replicaId }: CoordinatorNode): Promise<void> {
    const path = paths.candidate(brokerId, replicaId);
    const [former] = await Promise.all([session.read(path), session.ensure(paths.coordinatorFence)]);
    await session.transact(replaceEphemeral(path, '', former));
    this.#candidateIn = session;
  }

  async #markIdleness(session: ZooKeeperSession, self: CoordinatorNode): Promise<void> {
    const isIdle = this.#isIdle;
    if (isIdle === this.#isMarkedIdle) return;
    await session
      .transact([
        { type: 'check', path: paths.coordinatorFence, version: this.#fenceVersion },
        { type: 'write', path: paths.coordinator, data: codecs.coordinator.encode({ ...self, isIdle }) },
      ])
      .catch((error) => {
        if (isRefused(error, 'bad-version')) this.#resign();
        throw error;
      });
  }

  /** A client that had reached the coordinator since the search began would have made it rewrite its node. */
  #isUnreachable({ modifiedZxid }: ZNode, { timeoutMs }: ZooKeeperSession): boolean {
    const search = this.#search;
    return search?.zxid === modifiedZxid && search.lastMs - search.firstMs >= timeoutMs / 2;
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
