import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { inParallel, Mutex } from '@metaq/common/async';
import {
  checkName,
  hasCode,
  type KeyLayout,
  type Logger,
  MetaqError,
  messageOf,
  quote,
  type ReplyOf,
} from '@metaq/common/protocol';
import {
  codecs,
  isRefused,
  type Operation,
  paths,
  type Registry,
  readNode,
  removeTree,
  repeatIfLost,
  type Session,
  type TopicNode,
  updateNode,
  type WatchedValue,
  type ZNode,
  type ZNodeTree,
} from '@metaq/common/zookeeper';
import { firstLayout } from '../cluster/keys/layout-changes.ts';
import { type BrokerConfig, declaredTopics } from '../config/index.ts';
import { settingsInEffect } from '../config/topic-overrides.ts';
import { Deletions } from './deletions.ts';
import type { HostedTopic } from './hosted-topic.ts';
import type { HostedTopics, KnownTopic } from './hosted-topics.ts';

const PARALLEL_REQUESTS = 64;
const RETRY_MS = 1000;

/** Keeps this broker's topics and the registry's in step, in both directions. */
export class TopicListing {
  readonly #brokerId: number;
  readonly #deletions: Deletions;
  readonly #nodes: WatchedValue<ReadonlyMap<string, ZNode>>;
  /** The nodes that have been acted on since the topics were last listed. */
  #seen = new WeakSet<ZNode>();
  readonly #topics: HostedTopics;
  readonly #registry: Registry;
  readonly #logger: Logger;
  /** While it leads: the session in which it is registered, and the topics listed in it. */
  #listed: { session: Session; names: Set<string> } | undefined;
  readonly #mutex = new Mutex();
  /** The topics that have been asked for while the queue was busy, and the one turn that they will share. */
  #opening: { names: Set<string>; listed: Promise<void> } | undefined;

  constructor(config: BrokerConfig, topics: HostedTopics, registry: Registry, logger: Logger) {
    this.#brokerId = config.system.brokerId;
    this.#topics = topics;
    this.#registry = registry;
    this.#logger = logger;
    this.#deletions = new Deletions(registry, topics.deletedIds, () => void this.#followDeletions());
    topics.deletions = this.#deletions;
    this.#nodes = registry.watchChildNodes(paths.topics, () => void this.#followNodes());
  }

  /** Makes ready every topic that is stored, declared, or listed for this broker in the registry. */
  async hostAll(): Promise<void> {
    const listed = await listedTopics(this.#registry, this.#brokerId);
    await this.#topics.host(listed);
    await this.#host(this.#ownNames);
  }

  /** For a leader: tells clients of its topics, and keeps doing so until `withdraw`. */
  async listAll(session: Session): Promise<void> {
    this.#listed = { session, names: new Set() };
    await this.#topics.host(await listedTopics(session, this.#brokerId));
    await this.relist();
  }

  /** For a leader: says anew which topics it has, and how many partitions of each are writable. */
  async relist(): Promise<void> {
    await this.#list(this.#ownNames);
    await repeatIfLost(() => this.#nodes.refresh());
    this.#seen = new WeakSet();
    await this.#followNodes();
  }

  /** For a leader: resolves once it has acted on what the registry now says of the topic. */
  async sync(name: string): Promise<void> {
    checkName('topic', name);
    const [, node] = await Promise.all([
      this.#deletions.refresh(),
      readNode(this.#registry, paths.topic(name), codecs.topic),
    ]);
    await this.#dropDeleted();
    if (node && this.#isBehind(name, node.value)) await this.#list([name]);
  }

  withdraw(): void {
    this.#listed = undefined;
  }

  /** What it takes to make these topics' ephemeral nodes this session's. Any other is left from a former leader. */
  async nodeOperations(session: Session, topics = this.#topics.all): Promise<Operation[][]> {
    const operations: Operation[][] = [];
    await inParallel(topics, PARALLEL_REQUESTS, async ({ stored, counts }) => {
      const path = paths.topicBroker(stored.name, this.#brokerId);
      const standing = await session.read(path);
      if (!standing) await session.ensure(paths.topicBrokers(stored.name));
      const data = codecs.partitionCount.encode(counts.readable);
      if (standing?.owner === session.id && standing.data === data) return;
      const create: Operation = { type: 'create', path, data, ephemeral: true };
      operations.push(standing ? [{ type: 'remove', path }, create] : [create]);
    });
    return operations;
  }

  async open(name: string): Promise<ReplyOf<'openTopic'>> {
    checkName('topic', name);
    const listed = this.#topics.named(name);
    if (!listed || !this.#listed?.names.has(name) || this.#deletions.has(listed.stored.id))
      await this.#listWithOthers(name);
    const topic = this.#topics.named(name);
    if (topic) return { topicId: topic.stored.id, ...topic.counts };
    throw new MetaqError(
      'UNKNOWN_TOPIC',
      `Broker ${this.#brokerId} has no topic ${quote(name)}. Create it with "metaq topics create", or add a ` +
        '[topic=…] section for it to server.ini.',
    );
  }

  /** The first layout is over the brokers that are up, so that no key starts out on one that cannot take it. */
  async pinKeys(name: string): Promise<KeyLayout> {
    checkName('topic', name);
    const live = new Set(await repeatIfLost(() => this.#registry.children(paths.brokerIds)));
    const pinned = await updateNode(this.#registry, paths.topic(name), codecs.topic, (node) => {
      if (!node) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(name)}.`);
      if (node.keys) return undefined;
      const keys = firstLayout(node, live);
      if (keys) return { ...node, keys };
      throw new MetaqError(
        'BROKER_UNAVAILABLE',
        `No registered broker takes messages for topic ${quote(name)}.`,
      );
    });
    return pinned?.value.keys as KeyLayout;
  }

  get #ownNames(): string[] {
    return [...this.#topics.catalog.map(({ name }) => name), ...declaredTopics(this.#topics.config)];
  }

  /** Takes a share of each new topic that it may have, and each new setting. A failure is logged. */
  async #followNodes(): Promise<void> {
    const listed = this.#listed;
    if (!listed) return;
    const nodes = this.#nodes.value;
    // Whoever asks next for a topic that has lost its node brings the node back.
    for (const name of listed.names) if (!nodes.has(name)) listed.names.delete(name);
    const warn = (error: unknown): void => {
      if (this.#listed === listed) this.#logger.warn({}, `Could not follow a topic. ${messageOf(error)}`);
    };
    const behind: string[] = [];
    for (const [name, node] of nodes) {
      if (this.#seen.has(node)) continue;
      this.#seen.add(node);
      try {
        const value = codecs.topic.decode(node.data, this.#registry.absolute(paths.topic(name)));
        if (!this.#isBehind(name, value)) continue;
        this.#topics.checkRoomFor([{ name, overrides: value.overrides }]);
        behind.push(name);
      } catch (error) {
        warn(error);
      }
    }
    if (behind.length === 0) return;
    await this.#list(behind, { creates: false }).catch((error) => {
      this.#seen = new WeakSet();
      warn(error);
    });
  }

  #isBehind(name: string, { id, overrides, brokers }: TopicNode): boolean {
    const stored = this.#topics.named(name)?.stored;
    if (!stored) return settingsInEffect(this.#topics.config, name, overrides) !== undefined;
    if (stored.id !== id || !brokers[this.#brokerId] || !this.#listed?.names.has(name)) return true;
    return (overrides?.revision ?? 0) > (stored.overrides?.revision ?? 0);
  }

  async #followDeletions(): Promise<void> {
    while (this.#registry.session) {
      try {
        return await this.#dropDeleted();
      } catch (error) {
        if (!this.#registry.session) return;
        this.#logger.warn({}, `Could not discard a deleted topic, and will try again. ${messageOf(error)}`);
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  }

  async #dropDeleted(): Promise<void> {
    if (this.#topics.catalog.some(({ id }) => this.#deletions.has(id)))
      await this.#mutex.run(() => this.#discard());
  }

  async #discard(): Promise<void> {
    const names = this.#topics.catalog.filter(({ id }) => this.#deletions.has(id)).map(({ name }) => name);
    if (names.length === 0) return;
    await this.#topics.discardDeleted();
    this.#logger.info({ topics: names }, 'Deleted topics have been discarded');
    const listed = this.#listed;
    if (!listed) return;
    await inParallel(names, PARALLEL_REQUESTS, async (name) => {
      listed.names.delete(name);
      await removeTree(listed.session, paths.topicBroker(name, this.#brokerId));
      // The last broker to leave takes the parent along.
      await listed.session
        .remove(paths.topicBrokers(name))
        .catch((error) => isRefused(error) || Promise.reject(error));
    });
  }

  /** A turn rewrites the whole stamp, so one for each of many new topics would take time by their square. */
  async #listWithOthers(name: string): Promise<void> {
    if (!this.#opening) {
      const names = new Set<string>();
      const listed = this.#mutex.run(() => {
        this.#opening = undefined;
        return this.#listNow([...names]);
      });
      this.#opening = { names, listed };
    }
    const { names, listed } = this.#opening;
    names.add(name);
    try {
      await listed;
    } catch (error) {
      // These are the fault of one topic, and must not fail the others.
      if (names.size === 1 || !hasCode(error, 'LIMIT_EXCEEDED', 'BAD_REGISTRY')) throw error;
      await this.#list([name]);
    }
  }

  #list(names: readonly string[], options = { creates: true }): Promise<void> {
    return this.#mutex.run(() => this.#listNow(names, options));
  }

  async #listNow(names: readonly string[], options = { creates: true }): Promise<void> {
    const listed = this.#listed;
    if (!listed) throw new MetaqError('NOT_LEADER', 'The broker is not registered in ZooKeeper.');
    await inParallel(await this.#host(names, options), PARALLEL_REQUESTS, async (topic) => {
      if (await this.#announce(listed.session, topic)) listed.names.add(topic.stored.name);
    });
  }

  /** Clients learn of a partition only once it is ready, so its topic's id is settled in a step before. */
  async #host(wanted: readonly string[], { creates } = { creates: true }): Promise<HostedTopic[]> {
    const topics = this.#topics;
    const names = [...new Set(wanted)];
    const wasStored = new Set(names.filter((name) => topics.named(name)));
    const [, ...nodes] = await repeatIfLost(() =>
      Promise.all([
        this.#registry.sync(),
        ...names.map((name) => readNode(this.#registry, paths.topic(name), codecs.topic)),
      ]),
    );
    // After the nodes: if one is missing because its topic was deleted, this shows it.
    await this.#deletions.refresh();
    await this.#discard();

    const chosen = names.flatMap((name, at) => {
      const node = nodes[at]?.value;
      const stored = topics.named(name)?.stored;
      const overrides = node?.overrides ?? stored?.overrides;
      // A pattern in server.ini does not bring back a topic that has just been deleted.
      const mayCreate = creates && (stored || !wasStored.has(name) || topics.config.topics.has(name));
      const isAllowed = stored || settingsInEffect(topics.config, name, overrides);
      return isAllowed && (node || mayCreate) ? [{ name, node, overrides }] : [];
    });
    topics.checkRoomFor(chosen);
    const known: KnownTopic[] = [];
    await inParallel(chosen, PARALLEL_REQUESTS, async ({ name, node, overrides }) => {
      const fresh = { id: topics.named(name)?.stored.id ?? randomInt(1, 2 ** 48), brokers: {}, overrides };
      const create = (): Promise<TopicNode | undefined> =>
        updateNode(this.#registry, paths.topic(name), codecs.topic, (standing) =>
          standing ? undefined : fresh,
        ).then((written) => written?.value);
      const settled = (node ?? (await create())) as TopicNode;
      known.push({ name, id: settled.id, partitions: 0, overrides: settled.overrides });
    });
    await topics.host(known);
    return known.flatMap(({ id }) => topics.withId(id) ?? []);
  }

  /** False if the topic has been deleted meanwhile. */
  async #announce(session: Session, topic: HostedTopic): Promise<boolean> {
    const brokerId = this.#brokerId;
    const { stored, counts } = topic;
    const standing = await updateNode(session, paths.topic(stored.name), codecs.topic, (node) => {
      if (node?.id !== stored.id || isDeepStrictEqual(node.brokers[brokerId], counts)) return undefined;
      return { ...node, brokers: { ...node.brokers, [brokerId]: counts } };
    });
    if (standing?.value.id !== stored.id) return false;
    await repeatIfLost(async () => session.transact((await this.nodeOperations(session, [topic])).flat()));
    return true;
  }
}

/** The topics that the registry says this broker has. */
export async function listedTopics(tree: ZNodeTree, brokerId: number): Promise<KnownTopic[]> {
  return repeatIfLost(async () => {
    const names = await tree.children(paths.topics);
    const nodes = await Promise.all(names.map((name) => readNode(tree, paths.topic(name), codecs.topic)));
    return names.flatMap((name, at) => {
      const node = nodes[at]?.value;
      const counts = node?.brokers[brokerId];
      return node && counts
        ? [{ name, id: node.id, partitions: counts.readable, overrides: node.overrides }]
        : [];
    });
  });
}
