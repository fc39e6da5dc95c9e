import { EventEmitter, once } from 'node:events';
import { timeoutSignal } from '@metaq/common/async';
import { type HealthProblem, MAX_TIMER_MS } from '@metaq/common/client';
import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import {
  codecs,
  hasKafkaMembers,
  isRefused,
  paths,
  type Registry,
  requireNoKafkaMembers,
  type WatchedValue,
  type ZNode,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import { RetryingTask } from '../retrying-task.ts';
import { configOf, differenceFor, type GroupConfig, nodeOf } from './group-config.ts';
import type { Subscriber } from './strategies.ts';

export interface MemberName {
  group: string;
  consumerId: string;
}

/** ZooKeeper ends a session up to a tick late, and a tick is 2 s unless it was set otherwise. */
const EXPIRY_DELAY_MS = 2000;

/**
 * Keeps this consumer's ephemeral node in the group, in one session after another, and watches the other members. The
 * consumer is a member only while that node belongs to its own session, so of two with one id only one ever is.
 */
export class GroupMembership extends EventEmitter<{ change: [] }> {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #logger: Logger;
  readonly #view: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #task: RetryingTask;
  /** The data that this member's node should hold. It is absent when the member should have no node. */
  #data: string | undefined;
  #config: GroupConfig | undefined;
  /** The config of every member, sorted by id. */
  #memberConfigs = new Map<string, GroupConfig>();
  #reportedDuplicate: string | undefined;
  #isClosed = false;
  /** Why ZooKeeper's ACLs or the group's Kafka members have kept this member out, since the config was last set. */
  #denial: MetaqError | undefined;

  constructor(registry: Registry, name: MemberName, logger: Logger) {
    super();
    this.setMaxListeners(0);
    this.#registry = registry;
    this.#name = name;
    this.#logger = logger;
    this.#task = new RetryingTask(() => this.#publish(), logger);
    this.#view = registry.watchChildNodes(paths.members(name.group), (nodes) => {
      this.#memberConfigs = configsByMember(nodes);
      this.#review();
    });
  }

  get isMember(): boolean {
    return this.#ownNode !== undefined;
  }

  /** The group's members, sorted by id. The list is empty while this consumer is not one of them. */
  get members(): Subscriber[] {
    if (!this.isMember) return [];
    return Array.from(this.#memberConfigs, ([consumerId, { topics }]) => ({
      consumerId,
      topics: [...topics.keys()],
    }));
  }

  setConfig(config: GroupConfig): void {
    this.#config = config;
    this.#denial = undefined;
    this.#data = config.topics.size === 0 ? undefined : codecs.member.encode(nodeOf(config));
    this.#review();
  }

  /**
   * Resolves once this member's node is in place. It waits long enough for the session of a dead consumer with this id
   * to end. After a takeover it also waits for the members with the former config to stop, since they skip messages by
   * it.
   */
  async joined(): Promise<void> {
    const timeoutMs = 2 * (this.#registry.session?.timeoutMs ?? 0) + EXPIRY_DELAY_MS;
    const signal = timeoutSignal(Math.min(timeoutMs, MAX_TIMER_MS));
    while (
      (!this.#isPublished || this.#mismatchedMember !== undefined) &&
      !this.#isClosed &&
      !signal.aborted
    ) {
      if (this.#denial && !this.#isPublished) throw this.#denial;
      await once(this, 'change', { signal }).catch(() => {});
    }
    const mismatchedMember = signal.aborted ? this.#mismatchedMember : undefined;
    if (mismatchedMember !== undefined) {
      this.#logger.warn(
        this.#name,
        `The member ${quote(mismatchedMember)} still reads with other tags or another strategy.`,
      );
    }
    if (this.#isPublished) return;
    if (this.#isClosed) throw new MetaqError('CLOSED', 'The consumer was closed.');
    if (this.#duplicate) {
      throw new MetaqError(
        'CONSUMER_ID_IN_USE',
        `${this.#describeDuplicate()} Give each member its own consumerId, or none.`,
      );
    }
    const reason =
      this.#task.problems()[0]?.reason ?? `ZooKeeper at ${this.#registry.address} did not answer.`;
    throw new MetaqError(
      'ZOOKEEPER_UNAVAILABLE',
      `The group ${quote(this.#name.group)} was not joined. ${reason}`,
    );
  }

  problems(): HealthProblem[] {
    return this.#duplicate ? [{ reason: this.#describeDuplicate() }] : this.#task.problems();
  }

  close(): void {
    this.#isClosed = true;
    this.#task.stop();
    this.#view.close();
    this.emit('change');
  }

  get #ownNode(): ZNode | undefined {
    const node = this.#view.value.get(this.#name.consumerId);
    return node?.owner !== undefined && node.owner === this.#registry.session?.id ? node : undefined;
  }

  get #isPublished(): boolean {
    return this.#ownNode?.data === this.#data;
  }

  /** The node that another session holds under this consumer's id, while that keeps it from joining. */
  get #duplicate(): ZNode | undefined {
    if (this.#data === undefined || this.#ownNode || !this.#view.current) return undefined;
    return this.#view.value.get(this.#name.consumerId);
  }

  /** The id of a member that reads one of this consumer's topics with another config. */
  get #mismatchedMember(): string | undefined {
    const own = this.#config;
    const differs = (config: GroupConfig): boolean =>
      [...config.topics.keys()].some((topic) => own?.topics.has(topic) && differenceFor(config, own, topic));
    return [...this.#memberConfigs].find(([, config]) => differs(config))?.[0];
  }

  #describeDuplicate(): string {
    const { group, consumerId } = this.#name;
    return `Another session holds the id ${quote(consumerId)} in the group ${quote(group)}.`;
  }

  #review(): void {
    const duplicate = this.#duplicate?.owner;
    if (duplicate !== undefined && duplicate !== this.#reportedDuplicate) {
      this.#reportedDuplicate = duplicate;
      this.#logger.warn(this.#name, `${this.#describeDuplicate()} Waiting for it to end.`);
    }
    if (!this.#isPublished) void this.#task.run();
    this.emit('change');
  }

  async #publish(): Promise<void> {
    const { session } = this.#registry;
    if (!session) return;
    const { group, consumerId } = this.#name;
    const path = paths.member(group, consumerId);
    const node = await session.read(path);
    const data = this.#data;
    if (node?.data === data || (node && node.owner !== session.id)) return;
    try {
      if (data === undefined) await session.remove(path, node?.version);
      else if (node) await session.write(path, data, node.version);
      else await this.#enter(session, path, data);
    } catch (error) {
      const isKafkaGroup = isRefused(error, 'node-exists') && error.index === 0;
      if (isKafkaGroup || isRefused(error, 'no-auth')) {
        this.#denial = isKafkaGroup ? hasKafkaMembers(group) : error;
        this.emit('change');
        throw this.#denial;
      }
      // A change that came between the read and the write also fires the watch, which runs this again.
      if (!isRefused(error, 'node-exists', 'bad-version')) throw error;
    }
    // The topics may have changed back meanwhile, to what the watch still shows.
    if (data !== this.#data) void this.#task.run();
  }

  /** Creates the member's node, unless the group has Kafka members. A group that had some is native from now on. */
  async #enter(session: ZNodeClient, path: string, data: string): Promise<void> {
    const { group } = this.#name;
    const generation = paths.generation(group);
    const [wasKafkaGroup] = await Promise.all([
      session.read(generation),
      session.ensure(paths.members(group)),
    ]);
    await session.transact([
      ...requireNoKafkaMembers(group),
      ...(wasKafkaGroup ? [{ type: 'remove', path: generation } as const] : []),
      { type: 'create', path, data, ephemeral: true },
    ]);
  }
}

/** A member whose node cannot be decoded is left out, by every member alike. */
function configsByMember(nodes: ReadonlyMap<string, ZNode>): Map<string, GroupConfig> {
  const config = new Map<string, GroupConfig>();
  // The sort is by code unit, which unlike a locale's order is the same on every machine.
  for (const id of [...nodes.keys()].sort()) {
    try {
      config.set(id, configOf(codecs.member.decode((nodes.get(id) as ZNode).data, id)));
    } catch (error) {
      if (!(error instanceof MetaqError)) throw error;
    }
  }
  return config;
}
