import { EventEmitter } from 'node:events';
import {
  type KeyLayout,
  type Logger,
  MetaqError,
  numberedPartitions,
  type Partition,
  partitionName,
} from '../protocol/index.ts';
import {
  type BrokerNode,
  codecs,
  paths,
  type Registry,
  readClusterId,
  repeatIfLost,
  type TopicNode,
  type WatchedValue,
  type ZNode,
  type ZNodeCodec,
} from '../zookeeper/index.ts';

export interface BrokerRoute extends BrokerNode {
  id: number;
  /** If the broker is not registered now, the other fields come from its last registration. */
  registered: boolean;
}

/**
 * Lists a topic's partitions, sorted by broker id and then by index. Those of brokers that are down are included,
 * except for a drained broker's, so that nobody waits for them.
 */
export interface TopicRoute {
  name: string;
  id: number;
  /** Brokers that share no ZooKeeper each have their own id for a topic. These ids, by broker id, then replace `id`. */
  localIds?: ReadonlyMap<number, number>;
  readable: readonly Partition[];
  writable: readonly Partition[];
  /** Gives the topic's limit on a message by broker id, where it differs from the broker's own limit. */
  messageLimits?: ReadonlyMap<number, number | undefined>;
  keys: KeyLayout | undefined;
  /** A fixed topic has no key layout. It has these partitions, in the order of their numbers. */
  fixed?: readonly Partition[] | undefined;
}

interface WatchedTopic {
  view: WatchedValue<ZNode | undefined>;
  /** The topic is watched until each of these holders has called `unwatch`. */
  holders: Set<object>;
  node?: ZNode;
  decoded?: TopicNode;
  route?: TopicRoute;
}

/**
 * Caches a client's metadata about brokers and topics, and keeps it up to date with ZooKeeper watches. While ZooKeeper
 * is unavailable, or a node cannot be decoded, it keeps the last known value. A route is replaced when it changes,
 * never modified.
 *
 * The event `change` names the topic that changed, or nothing when the brokers or the cluster id changed.
 */
export class Routes extends EventEmitter<{ change: [topic?: string] }> {
  readonly #registry: Registry;
  readonly #logger: Logger | undefined;
  readonly #clusterView: WatchedValue<ZNode | undefined>;
  readonly #brokersView: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #brokers = new Map<number, BrokerRoute>();
  readonly #topics = new Map<string, WatchedTopic>();
  readonly #faults = new Map<string, MetaqError>();
  #clusterId: string | undefined;
  #closed = false;

  /** Resolves once the brokers are known, though there may be none yet. Refuses another system's root. */
  static async open(registry: Registry, logger?: Logger): Promise<Routes> {
    await repeatIfLost(() => readClusterId(registry));
    const routes = new Routes(registry, logger);
    try {
      await routes.refreshBrokers();
      return routes;
    } catch (error) {
      routes.close();
      throw error;
    }
  }

  private constructor(registry: Registry, logger: Logger | undefined) {
    super();
    this.setMaxListeners(0);
    this.#registry = registry;
    this.#logger = logger;
    this.#clusterView = registry.watchNode(paths.cluster, (node) => this.#onCluster(node));
    this.#brokersView = registry.watchChildNodes(paths.brokerIds, (nodes) => this.#onBrokers(nodes));
  }

  /** The cluster has no id until its first broker has started. */
  get clusterId(): string | undefined {
    return this.#clusterId;
  }

  /** Holds every broker that has ever been seen, by id. */
  get brokers(): ReadonlyMap<number, BrokerRoute> {
    return this.#brokers;
  }

  get faults(): MetaqError[] {
    return [...this.#faults.values()];
  }

  /** Returns a watched topic's cached route, or `undefined` if the topic does not exist or has not been read yet. */
  topic(name: string): TopicRoute | undefined {
    return this.#topics.get(name)?.route;
  }

  /**
   * Watches a topic from now on, and resolves to its route, or to `undefined` while it does not exist. Only the
   * first read waits for ZooKeeper. If that fails, the topic is still watched, and `change` tells when it is read.
   * A part of a client that watches topics for its own purposes names itself as the `holder`.
   */
  async watch(name: string, holder: object = this): Promise<TopicRoute | undefined> {
    return this.#follow(name, holder).view.loaded ? this.#routeOf(name) : this.refresh(name, holder);
  }

  /** Works like {@link watch}, but the topic and the brokers then reflect every write made before this call. */
  async refresh(name: string, holder: object = this): Promise<TopicRoute | undefined> {
    const { view } = this.#follow(name, holder);
    await Promise.all([repeatIfLost(() => view.refresh()), this.refreshBrokers()]);
    return this.#routeOf(name);
  }

  /** Works like {@link refresh}, for a caller that does not go on watching the topic. */
  read(name: string): Promise<TopicRoute | undefined> {
    const holder = {};
    return this.refresh(name, holder).finally(() => this.unwatch(name, holder));
  }

  unwatch(name: string, holder: object = this): void {
    const topic = this.#topics.get(name);
    if (!topic?.holders.delete(holder) || topic.holders.size > 0) return;
    topic.view.close();
    this.#topics.delete(name);
    this.#faults.delete(paths.topic(name));
  }

  /** Stops all watches, and leaves the registry open. */
  close(): void {
    this.#closed = true;
    this.#clusterView.close();
    this.#brokersView.close();
    for (const { view } of this.#topics.values()) view.close();
  }

  /** Afterwards the brokers, and later reads from ZooKeeper, reflect every write made before this call. */
  async refreshBrokers(): Promise<void> {
    await repeatIfLost(() => Promise.all([this.#clusterView.refresh(), this.#brokersView.refresh()]));
  }

  #follow(name: string, holder: object): WatchedTopic {
    if (this.#closed) throw new MetaqError('CLOSED', 'The client was closed.');
    const topic: WatchedTopic = this.#topics.get(name) ?? {
      view: this.#registry.watchNode(paths.topic(name), (node) => this.#onTopic(name, topic, node)),
      holders: new Set(),
    };
    topic.holders.add(holder);
    this.#topics.set(name, topic);
    return topic;
  }

  #routeOf(name: string): TopicRoute | undefined {
    const route = this.topic(name);
    const fault = this.#faults.get(paths.topic(name));
    if (route === undefined && fault !== undefined) throw fault;
    return route;
  }

  #onCluster(node: ZNode | undefined): void {
    const id = this.#decode(paths.cluster, codecs.cluster, node)?.id;
    if (id === undefined || id === this.#clusterId) return;
    this.#clusterId = id;
    this.emit('change');
  }

  #onBrokers(nodes: ReadonlyMap<string, ZNode>): void {
    const ids = new Set([...this.#brokers.keys(), ...[...nodes.keys()].filter(isBrokerId).map(Number)]);
    for (const path of this.#faults.keys()) {
      if (path.startsWith(paths.brokerIds) && !nodes.has(path.slice(paths.brokerIds.length + 1)))
        this.#faults.delete(path);
    }
    for (const id of ids) {
      const node = this.#decode(paths.broker(id), codecs.broker, nodes.get(String(id)));
      const latest = node ?? this.#brokers.get(id);
      if (latest !== undefined) this.#brokers.set(id, { ...latest, id, registered: node !== undefined });
    }
    for (const [name, topic] of this.#topics) {
      if (Object.values(topic.decoded?.brokers ?? {}).some(({ retired }) => retired))
        this.#route(name, topic);
    }
    this.emit('change');
  }

  #onTopic(name: string, topic: WatchedTopic, node: ZNode | undefined): void {
    // After a reconnect the view reports even a node that is the same.
    if (node === undefined || node !== topic.node) {
      topic.node = node;
      const decoded = this.#decode(paths.topic(name), codecs.topic, node);
      if (decoded !== undefined || node === undefined) {
        topic.decoded = decoded;
        this.#route(name, topic);
      }
    }
    this.emit('change', name);
  }

  #route(name: string, topic: WatchedTopic): void {
    topic.route = topic.decoded && routeOf(name, topic.decoded, this.#brokers);
  }

  #decode<T>(path: string, codec: ZNodeCodec<T>, node: ZNode | undefined): T | undefined {
    const reported = this.#faults.get(path);
    this.#faults.delete(path);
    try {
      return node && codec.decode(node.data, this.#registry.absolute(path));
    } catch (error) {
      if (!(error instanceof MetaqError)) throw error;
      this.#faults.set(path, error);
      if (error.message !== reported?.message) this.#logger?.warn({ path }, error.message);
      return undefined;
    }
  }
}

function routeOf(
  name: string,
  { id, brokers, keys, numbering }: TopicNode,
  known: ReadonlyMap<number, BrokerRoute>,
): TopicRoute {
  const sorted = Object.entries(brokers)
    .filter(([brokerId, { retired }]) => !retired || known.get(Number(brokerId))?.registered)
    .sort(([a], [b]) => Number(a) - Number(b));
  const list = (kind: 'readable' | 'writable'): Partition[] =>
    sorted.flatMap(([brokerId, counts]) =>
      Array.from({ length: counts[kind] }, (_, index) => partitionName(Number(brokerId), index)),
    );
  const fixed = numbering?.isFixed ? numberedPartitions(numbering) : undefined;
  const messageLimits = new Map(sorted.map(([brokerId, share]) => [Number(brokerId), share.maxMessageBytes]));
  return { name, id, readable: list('readable'), writable: list('writable'), messageLimits, keys, fixed };
}

function isBrokerId(name: string): boolean {
  return /^\d{1,10}$/.test(name);
}
