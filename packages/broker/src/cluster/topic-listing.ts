import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import {
  checkName,
  type KeyLayout,
  type Logger,
  MetaqError,
  messageOf,
  quote,
  type ReplyOf,
} from '@metaq/common/protocol';
import {
  codecs,
  type Operation,
  paths,
  type Registry,
  readNode,
  repeatIfLost,
  type Session,
  type Tree,
  updateNode,
} from '@metaq/common/registry';
import { type BrokerConfig, declaredTopics, topicSettings } from '../config/index.ts';
import { firstLayout } from '../keys/layout-changes.ts';
import { inParallel } from '../log/in-parallel.ts';
import type { HostedTopic } from './hosted-topic.ts';
import type { HostedTopics, KnownTopic } from './hosted-topics.ts';

const PARALLEL_REQUESTS = 64;

/** Keeps this broker's topics and the registry's in step, in both directions. */
export class TopicListing {
  readonly #config: BrokerConfig;
  readonly #topics: HostedTopics;
  readonly #registry: Registry;
  readonly #logger: Logger;
  /** While it leads: the session in which it is registered, and the topics listed in it. */
  #listed: { session: Session; names: Set<string> } | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(config: BrokerConfig, topics: HostedTopics, registry: Registry, logger: Logger) {
    this.#config = config;
    this.#topics = topics;
    this.#registry = registry;
    this.#logger = logger;
  }

  /** Makes ready every topic that is stored, declared, or listed for this broker in the registry. */
  async hostAll(): Promise<void> {
    const { brokerId } = this.#config.system;
    const listed = await listedTopics(this.#registry, brokerId);
    await this.#topics.host(listed);
    await this.#host([...this.#topics.catalog.map(({ name }) => name), ...declaredTopics(this.#config)]);
  }

  /** For a leader: tells clients of its topics, and keeps doing so until `withdraw`. */
  async listAll(session: Session): Promise<void> {
    this.#listed = { session, names: new Set() };
    await this.#topics.host(await listedTopics(session, this.#config.system.brokerId));
    await this.#list(this.#topics.catalog.map(({ name }) => name));
    await this.join(await repeatIfLost(() => session.children(paths.topics)));
  }

  /** For a leader: says anew how many partitions of each topic are writable. */
  relist(): Promise<void> {
    return this.#list(
      this.#topics.catalog.map(({ name }) => name),
      true,
    );
  }

  withdraw(): void {
    this.#listed = undefined;
  }

  /** What it takes to make these topics' ephemeral nodes this session's. Any other is left from a former leader. */
  async nodeOperations(session: Session, topics = this.#topics.all): Promise<Operation[][]> {
    const operations: Operation[][] = [];
    await inParallel(topics, PARALLEL_REQUESTS, async ({ stored, counts }) => {
      const path = paths.topicBroker(stored.name, this.#config.system.brokerId);
      const standing = await session.read(path);
      if (!standing) await session.ensure(paths.topicBrokers(stored.name));
      const data = codecs.partitionCount.encode(counts.readable);
      if (standing?.owner === session.id && standing.data === data) return;
      const create: Operation = { type: 'create', path, data, ephemeral: true };
      operations.push(standing ? [{ type: 'remove', path }, create] : [create]);
    });
    return operations;
  }

  /** Takes a share of each of these topics that server.ini allows. A failure is logged. */
  async join(names: readonly string[]): Promise<void> {
    const listed = this.#listed;
    if (!listed) return;
    const wanted = names.filter((name) => !listed.names.has(name) && topicSettings(this.#config, name));
    await this.#list(wanted).catch((error) =>
      this.#logger.warn({}, `Could not join new topics. ${messageOf(error)}`),
    );
  }

  async open(name: string): Promise<ReplyOf<'openTopic'>> {
    checkName('topic', name);
    if (!this.#topics.named(name) && !topicSettings(this.#config, name)) {
      throw new MetaqError(
        'UNKNOWN_TOPIC',
        `Broker ${this.#config.system.brokerId} has no topic ${quote(name)}. Add a [topic=…] section for it to server.ini.`,
      );
    }
    if (!this.#listed?.names.has(name)) await this.#list([name]);
    const { stored, counts } = this.#topics.named(name) as HostedTopic;
    return { topicId: stored.id, ...counts };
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

  #list(wanted: readonly string[], isAgain = false): Promise<void> {
    const done = this.#queue.then(async () => {
      const listed = this.#listed;
      if (!listed) throw new MetaqError('NOT_LEADER', 'The broker is not registered in ZooKeeper.');
      const names = [...new Set(wanted)].filter((name) => isAgain || !listed.names.has(name));
      if (names.length === 0) return;
      await this.#host(names.filter((name) => !this.#topics.named(name)));
      await inParallel(names, PARALLEL_REQUESTS, async (name) => {
        await this.#announce(listed.session, this.#topics.named(name) as HostedTopic);
        listed.names.add(name);
      });
    });
    this.#queue = done.catch(() => {});
    return done;
  }

  /** Clients learn of a partition only once it is ready, so its topic's id is settled in a step before. */
  async #host(wanted: readonly string[]): Promise<void> {
    const names = [...new Set(wanted)];
    this.#topics.checkRoomFor(names);
    const known: KnownTopic[] = [];
    await inParallel(names, PARALLEL_REQUESTS, async (name) => {
      const id = this.#topics.named(name)?.stored.id ?? randomInt(1, 2 ** 48);
      const node = await updateNode(this.#registry, paths.topic(name), codecs.topic, (standing) =>
        standing ? undefined : { id, brokers: {} },
      );
      known.push({ name, id: node?.value.id as number, partitions: 0 });
    });
    await this.#topics.host(known);
  }

  async #announce(session: Session, topic: HostedTopic): Promise<void> {
    const { brokerId } = this.#config.system;
    const { stored, counts } = topic;
    await updateNode(
      session,
      paths.topic(stored.name),
      codecs.topic,
      (node = { id: stored.id, brokers: {} }) => {
        if (isDeepStrictEqual(node.brokers[brokerId], counts)) return undefined;
        return { ...node, brokers: { ...node.brokers, [brokerId]: counts } };
      },
    );
    await repeatIfLost(async () => session.transact((await this.nodeOperations(session, [topic])).flat()));
  }
}

/** The topics that the registry says this broker has. */
export async function listedTopics(tree: Tree, brokerId: number): Promise<KnownTopic[]> {
  return repeatIfLost(async () => {
    const names = await tree.children(paths.topics);
    const nodes = await Promise.all(names.map((name) => readNode(tree, paths.topic(name), codecs.topic)));
    return names.flatMap((name, at) => {
      const node = nodes[at]?.value;
      const counts = node?.brokers[brokerId];
      return node && counts ? [{ name, id: node.id, partitions: counts.readable }] : [];
    });
  });
}
