import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { CoalescedTask, inParallel, Mutex, sleep } from '@metaq/common/async';
import {
  checkName,
  hasCode,
  type Logger,
  MetaqError,
  messageOf,
  numberedCountOn,
  quote,
  type ReplyOf,
} from '@metaq/common/protocol';
import {
  codecs,
  ignoreRefusal,
  type Operation,
  paths,
  type Registry,
  readNode,
  removeTree,
  repeatIfLost,
  replaceEphemeral,
  type TopicNode,
  updateNode,
  type WatchedValue,
  type ZNode,
  type ZNodeClient,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import { type BrokerConfig, declaredTopics } from '../config/index.ts';
import { type HostedTopic, wantedCountOf } from './hosted-topic.ts';
import type { HostedTopics, KnownTopic } from './hosted-topics.ts';
import { laterNumbering, withAllNumbered } from './numbering-changes.ts';

const PARALLEL_REQUESTS = 64;
const RETRY_MS = 1000;
const COPY_DELAY_MS = 1000;

/**
 * Keeps this broker's topics in step with the topic nodes in ZooKeeper. It hosts the topics that ZooKeeper lists for
 * the broker and discards deleted ones. While the replica leads, it also announces each topic's partitions there.
 */
export class HostedTopicSync {
  readonly #brokerId: number;
  readonly #nodes: WatchedValue<ReadonlyMap<string, ZNode>>;
  /** Holds the topic nodes that have been handled since all topics were last announced. */
  #seen = new WeakSet<ZNode>();
  readonly #topics: HostedTopics;
  readonly #registry: Registry;
  readonly #logger: Logger;
  /** While the replica leads, this holds its ZooKeeper session and the names of the topics announced in that session. */
  #leading: { session: ZooKeeperSession; names: Set<string> } | undefined;
  readonly #mutex = new Mutex();
  /** Lists the topics that clients have asked to open, until their shared announcement begins. */
  readonly #opening: string[] = [];
  /** Each announcement rewrites the whole stamp, so one for each of many new topics would take quadratic time. */
  readonly #listOpening = new CoalescedTask(() => this.#list(this.#opening.splice(0)));
  /** Lists the topics whose numbering in the stamp is only an outdated copy. They share one delayed write of the stamp. */
  readonly #outdated = new Set<string>();

  constructor(config: BrokerConfig, topics: HostedTopics, registry: Registry, logger: Logger) {
    this.#brokerId = config.system.brokerId;
    this.#topics = topics;
    this.#registry = registry;
    this.#logger = logger;
    topics.on('tombstones', () => void this.#followDeletions());
    this.#nodes = registry.watchChildNodes(paths.topics, () => void this.#followNodes());
  }

  /**
   * Creates the partitions of every topic that is stored, declared in server.ini, or listed for this broker in
   * ZooKeeper.
   */
  async hostAll(): Promise<void> {
    await this.#topics.host(await listedTopics(this.#registry, this.#brokerId));
    await this.#host(this.#ownNames);
  }

  /** Announces a new leader's topics in ZooKeeper, and keeps announcing changes until `withdraw` is called. */
  async listAll(session: ZooKeeperSession): Promise<void> {
    this.#leading = { session, names: new Set() };
    await this.#topics.host(await listedTopics(session, this.#brokerId));
    await this.relist();
  }

  /** Announces the leader's topics again, with the number of writable partitions that each has now. */
  async relist(): Promise<void> {
    await this.#list(this.#ownNames);
    await repeatIfLost(() => this.#nodes.refresh());
    this.#seen = new WeakSet();
    await this.#followNodes();
  }

  /** Resolves once the leader has acted on what ZooKeeper now says of the topic. */
  async sync(name: string): Promise<void> {
    checkName('topic', name);
    const [, node] = await Promise.all([
      this.#topics.refreshTombstones(),
      readNode(this.#registry, paths.topic(name), codecs.topic),
    ]);
    await this.#dropDeleted();
    if (node && this.#isBehind(name, node.value)) await this.#list([name]);
  }

  withdraw(): void {
    this.#leading = undefined;
  }

  /** Returns the operations that give this session the topics' ephemeral nodes, replacing those of a former leader. */
  async nodeOperations(session: ZooKeeperSession, topics = this.#topics.all): Promise<Operation[][]> {
    const operations: Operation[][] = [];
    await inParallel(topics, PARALLEL_REQUESTS, async ({ stored, counts }) => {
      const path = paths.topicBroker(stored.name, this.#brokerId);
      const existing = await session.read(path);
      if (!existing) await session.ensure(paths.topicBrokers(stored.name));
      const data = codecs.partitionCount.encode(counts.readable);
      if (existing?.owner === session.id && existing.data === data) return;
      operations.push(replaceEphemeral(path, data, existing));
    });
    return operations;
  }

  async open(name: string): Promise<ReplyOf<'openTopic'>> {
    checkName('topic', name);
    const known = this.#topics.named(name);
    if (!known || !this.#leading?.names.has(name) || this.#topics.isDeleted(known.stored.id))
      await this.#listInBatch(name);
    const topic = this.#topics.named(name);
    const numbering = topic?.stored.numbering;
    if (topic)
      return { topicId: topic.stored.id, ...topic.counts, ...(numbering?.isFixed && { fixed: numbering }) };
    throw new MetaqError(
      'UNKNOWN_TOPIC',
      `Broker ${this.#brokerId} has no topic ${quote(name)}. Create it with "metaq topics create", or add a ` +
        '[topic=…] section for it to server.ini.',
    );
  }

  get #ownNames(): string[] {
    return [...this.#topics.catalog.map(({ name }) => name), ...declaredTopics(this.#topics.config)];
  }

  /** Hosts each new topic that this broker may have, and applies changed settings. A failure is logged and not thrown. */
  async #followNodes(): Promise<void> {
    const leading = this.#leading;
    if (!leading) return;
    const nodes = this.#nodes.value;
    // If a topic has lost its node, the next request that opens the topic creates the node again.
    for (const name of leading.names) if (!nodes.has(name)) leading.names.delete(name);
    const warn = (error: unknown): void => {
      if (this.#leading === leading) this.#logger.warn({}, `Could not follow a topic. ${messageOf(error)}`);
    };
    const behind: string[] = [];
    for (const [name, node] of nodes) {
      if (this.#seen.has(node)) continue;
      this.#seen.add(node);
      try {
        const value = codecs.topic.decode(node.data, this.#registry.absolute(paths.topic(name)));
        if (!this.#isBehind(name, value)) {
          this.#copyNumberingLater(name, value);
          continue;
        }
        this.#topics.checkRoomFor([{ ...value, name }]);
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

  #isBehind(name: string, node: TopicNode): boolean {
    const { id, overrides, brokers, numbering } = node;
    const stored = this.#topics.named(name)?.stored;
    if (!stored) return wantedCountOf(this.#topics.config, { ...node, name }) > 0;
    if (stored.id !== id || !brokers[this.#brokerId] || !this.#leading?.names.has(name)) return true;
    const isRestored = laterNumbering(numbering, stored.numbering) !== numbering;
    if (isRestored || withAllNumbered(node) !== node) return true;
    if (numbering?.isFixed && !isDeepStrictEqual(numbering, stored.numbering)) return true;
    if (numberedCountOn(numbering, this.#brokerId) > stored.partitions) return true;
    return (overrides?.revision ?? 0) > (stored.overrides?.revision ?? 0);
  }

  /** A copy that fails is made when the topic is next listed, which is at the latest by the next leader. */
  #copyNumberingLater(name: string, { numbering }: TopicNode): void {
    const stored = this.#topics.named(name)?.stored;
    if (!stored || isDeepStrictEqual(numbering, stored.numbering)) return;
    const copy = (): void => {
      const names = [...this.#outdated];
      this.#outdated.clear();
      this.#list(names, { creates: false }).catch((error) =>
        this.#logger.debug({}, `Could not store the numbers of partitions. ${messageOf(error)}`),
      );
    };
    if (this.#outdated.size === 0) setTimeout(copy, COPY_DELAY_MS).unref();
    this.#outdated.add(name);
  }

  async #followDeletions(): Promise<void> {
    while (this.#registry.session) {
      try {
        return await this.#dropDeleted();
      } catch (error) {
        if (!this.#registry.session) return;
        this.#logger.warn({}, `Could not discard a deleted topic, and will try again. ${messageOf(error)}`);
        await sleep(RETRY_MS, { ref: false });
      }
    }
  }

  async #dropDeleted(): Promise<void> {
    if (this.#topics.catalog.some(({ id }) => this.#topics.isDeleted(id)))
      await this.#mutex.run(() => this.#discard());
  }

  async #discard(): Promise<void> {
    const names = this.#topics.catalog.filter(({ id }) => this.#topics.isDeleted(id)).map(({ name }) => name);
    if (names.length === 0) return;
    await this.#topics.discardDeleted();
    this.#logger.info({ topics: names }, 'Deleted topics have been discarded');
    const leading = this.#leading;
    if (!leading) return;
    await inParallel(names, PARALLEL_REQUESTS, async (name) => {
      leading.names.delete(name);
      await removeTree(leading.session, paths.topicBroker(name, this.#brokerId));
      // The last broker to remove its node also removes the parent. For the others, ZooKeeper refuses.
      await leading.session.remove(paths.topicBrokers(name)).catch(ignoreRefusal());
    });
  }

  async #listInBatch(name: string): Promise<void> {
    this.#opening.push(name);
    await this.#listOpening.run().catch((error) => {
      // These errors may be caused by another topic in the batch, so this topic is tried again by itself.
      if (!hasCode(error, 'LIMIT_EXCEEDED', 'BAD_REGISTRY')) throw error;
      return this.#list([name]);
    });
  }

  #list(names: readonly string[], { creates } = { creates: true }): Promise<void> {
    return this.#mutex.run(async () => {
      const leading = this.#leading;
      if (!leading) throw new MetaqError('NOT_LEADER', 'The broker is not registered in ZooKeeper.');
      await inParallel(await this.#host(names, { creates }), PARALLEL_REQUESTS, async (topic) => {
        if (await this.#announce(leading.session, topic)) leading.names.add(topic.stored.name);
      });
    });
  }

  /** Gives each topic an id in ZooKeeper and creates its partitions. Clients learn of them only later, in `#announce`. */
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
    // The tombstones are read after the nodes, so a node that is missing because of a deletion is recognised.
    await this.#topics.refreshTombstones();
    await this.#discard();

    const chosen = names.flatMap((name, at) => {
      const node = nodes[at]?.value;
      const stored = topics.named(name)?.stored;
      const overrides = node?.overrides ?? stored?.overrides;
      // A pattern in server.ini does not bring back a topic that has just been deleted.
      const mayCreate = creates && (stored || !wasStored.has(name) || topics.config.topics.has(name));
      const numbering = node ? node.numbering : stored?.numbering;
      const isAllowed = stored || wantedCountOf(topics.config, { name, overrides, numbering }) > 0;
      return isAllowed && (node || mayCreate) ? [{ name, node, overrides, numbering }] : [];
    });
    topics.checkRoomFor(chosen);
    const known: KnownTopic[] = [];
    await inParallel(chosen, PARALLEL_REQUESTS, async ({ name, node, overrides, numbering }) => {
      const id = topics.named(name)?.stored.id ?? randomInt(1, 2 ** 48);
      const fresh = { id, brokers: {}, overrides, numbering };
      const create = (existing?: TopicNode): TopicNode | undefined => (existing ? undefined : fresh);
      const settled = (node ??
        (await updateNode(this.#registry, paths.topic(name), codecs.topic, create))?.value) as TopicNode;
      const topic = knownTopicOf(name, settled, 0);
      // Somebody else may just have created the node, for a fixed topic with no partition on this broker.
      if (topics.named(name) || wantedCountOf(topics.config, topic) > 0) known.push(topic);
    });
    await topics.host(known);
    return known.flatMap(({ id }) => topics.withId(id) ?? []);
  }

  /**
   * Writes the topic's partition counts, their numbers and its ephemeral node. Resolves to false if the topic has been deleted meanwhile.
   */
  async #announce(session: ZooKeeperSession, topic: HostedTopic): Promise<boolean> {
    const brokerId = this.#brokerId;
    const { stored } = topic;
    const existing = await updateNode(session, paths.topic(stored.name), codecs.topic, (node) => {
      if (node?.id !== stored.id) return undefined;
      const numbering = laterNumbering(node.numbering, stored.numbering);
      // A Kafka producer may have sent its first key since this broker decided to host the topic.
      const counts = topic.countsUnder(numbering);
      const next = withAllNumbered({ ...node, brokers: { ...node.brokers, [brokerId]: counts }, numbering });
      const isSame = next.numbering === node.numbering && isDeepStrictEqual(node.brokers[brokerId], counts);
      return isSame ? undefined : next;
    });
    if (existing?.value.id !== stored.id) return false;
    await repeatIfLost(async () => session.transact((await this.nodeOperations(session, [topic])).flat()));
    return true;
  }
}

/** Reads the topics that ZooKeeper lists for this broker. */
export async function listedTopics(tree: ZNodeClient, brokerId: number): Promise<KnownTopic[]> {
  return repeatIfLost(async () => {
    const names = await tree.children(paths.topics);
    const nodes = await Promise.all(names.map((name) => readNode(tree, paths.topic(name), codecs.topic)));
    return names.flatMap((name, at) => {
      const node = nodes[at]?.value;
      const counts = node?.brokers[brokerId];
      return node && counts ? [knownTopicOf(name, node, counts.readable)] : [];
    });
  });
}

function knownTopicOf(name: string, { id, overrides, numbering }: TopicNode, partitions: number): KnownTopic {
  return { name, id, partitions, overrides, numbering };
}
