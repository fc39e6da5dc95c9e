import { EventEmitter } from 'node:events';
import { basename } from 'node:path/posix';
import { CoalescedTask, deferred, waitAtMost } from '@metaq/common/async';
import {
  MetaqError,
  numberedPartitions,
  type Partition,
  parsePartition,
  quote,
} from '@metaq/common/protocol';
import {
  type BrokerNode,
  codecs,
  type HostPort,
  paths,
  type Registry,
  type ReplicaSetNode,
  repeatIfLost,
  type TopicNode,
  type WatchedValue,
  type ZNode,
  type ZNodeCodec,
} from '@metaq/common/zookeeper';
import { acceptsPublish, type SystemSettings } from '../config/index.ts';
import { nodeIdOf } from '../config/node-id.ts';
import type { Replication } from '../replication/replication.ts';
import { type BrokerLoads, countOn } from '../topics/numbering-changes.ts';

/** A replica that has a Kafka port, with the address at which clients reach that port. */
export interface KafkaNode extends HostPort {
  nodeId: number;
  brokerId: number;
}

export interface BrokerView {
  readonly brokerId: number;
  /** Whether one of its replicas leads. */
  readonly isUp: boolean;
  readonly set: ReplicaSetNode;
  /** There is none while the broker is down, or is led by a replica that has no Kafka port. */
  readonly leader: KafkaNode | undefined;
  /** These are node ids. */
  readonly replicas: number[];
  readonly inSync: number[];
  readonly offline: number[];
  /** Lists the replicas that a Kafka client can connect to. */
  readonly live: KafkaNode[];
}

export interface NumberedPartition {
  /** Groups keep their offsets under this name. */
  readonly partition: Partition;
  /** This broker hosts the partition, as its log `index` of the topic. */
  readonly brokerId: number;
  readonly index: number;
}

/** One version of a topic's node, with its partitions by Kafka's numbers. A change in ZooKeeper makes a new one. */
export class TopicView {
  readonly name: string;
  readonly id: number;
  readonly node: TopicNode;
  #partitions: readonly NumberedPartition[] | undefined;
  #numbers: ReadonlyMap<Partition, number> | undefined;

  constructor(name: string, node: TopicNode) {
    this.name = name;
    this.id = node.id;
    this.node = node;
  }

  /** A partition's place in this list is its Kafka number. */
  get partitions(): readonly NumberedPartition[] {
    this.#partitions ??= numberedPartitions(this.node.numbering).map((partition) => ({
      partition,
      ...parsePartition(partition),
    }));
    return this.#partitions;
  }

  numberOf(partition: Partition): number | undefined {
    this.#numbers ??= new Map(this.partitions.map((each, number) => [each.partition, number]));
    return this.#numbers.get(partition);
  }

  /** A fixed topic's partitions have their numbers a moment before their brokers have created them. */
  isCreated({ brokerId, index }: NumberedPartition): boolean {
    return index < (this.node.brokers[brokerId]?.readable ?? 0);
  }
}

export interface ClusterViewOptions {
  settings: Pick<SystemSettings, 'brokerId' | 'replicaId'>;
  clusterId: string;
  registry: Registry;
  replication: Pick<Replication, 'activeEpoch'>;
}

type WatchedNodes = WatchedValue<ReadonlyMap<string, ZNode>>;

/** A ZooKeeper that has stopped answering seems connected for a few seconds more. Clients do not wait that out. */
const CATCH_UP_MS = 500;

/**
 * Knows the cluster's topics and brokers, on a follower as on a leader. It owns watches on their nodes, and so keeps
 * answering from the last values while ZooKeeper is down. A node that cannot be decoded is left out.
 */
export class ClusterView extends EventEmitter<{ change: []; topicsChange: [] }> {
  readonly clusterId: string;
  /** It is -1 if this replica's ids are too large for it to have a Kafka port. */
  readonly ownNodeId: number;
  readonly #options: ClusterViewOptions;
  readonly #topicNodes: WatchedNodes;
  readonly #setNodes: WatchedNodes;
  readonly #leaderNodes: WatchedNodes;
  readonly #drains: WatchedValue<readonly string[]>;
  readonly #coordinatorNodes: WatchedNodes;
  readonly #decodeCoordinator = decoderOnce(codecs.coordinator, (node) => node);
  readonly #decodeTopic = decoderOnce(codecs.topic, (node, name) => new TopicView(name, node));
  readonly #decodeSet = decoderOnce(codecs.replicaSet, (set) => set);
  readonly #decodeLeader = decoderOnce(codecs.broker, (leader) => leader);
  /** This index is built when it is first needed after a change. */
  #topicsById: ReadonlyMap<number, TopicView> | undefined;
  readonly #refreshes = new CoalescedTask(() => {
    const watched = [
      this.#topicNodes,
      this.#setNodes,
      this.#leaderNodes,
      this.#coordinatorNodes,
      this.#drains,
    ];
    return repeatIfLost(() => Promise.all(watched.map((value) => value.refresh())));
  });

  constructor(options: ClusterViewOptions) {
    super();
    this.setMaxListeners(0);
    this.#options = options;
    const { registry, settings } = options;
    this.clusterId = options.clusterId;
    this.ownNodeId = nodeIdOf(settings.brokerId, settings.replicaId) ?? -1;
    const onChange = (): void => void this.emit('change');
    this.#topicNodes = registry.watchChildNodes(paths.topics, () => {
      this.#topicsById = undefined;
      this.emit('topicsChange');
      onChange();
    });
    this.#setNodes = registry.watchChildNodes(paths.replicaSets, onChange);
    this.#leaderNodes = registry.watchChildNodes(paths.brokerIds, onChange);
    this.#coordinatorNodes = registry.watchChildNodes(paths.coordinatorFence, onChange);
    this.#drains = registry.watchChildren(paths.drains, onChange);
  }

  /** Gives each topic's node as it is stored. A node stays the same object until it changes. */
  get topicNodes(): ReadonlyMap<string, ZNode> {
    return this.#topicNodes.value;
  }

  get topics(): TopicView[] {
    return [...this.#topicNodes.value.keys()].flatMap((name) => this.topic(name) ?? []);
  }

  topic(name: string): TopicView | undefined {
    return this.#decodeTopic(this.#topicNodes, name);
  }

  existingTopic(name: string): TopicView {
    const topic = this.topic(name);
    if (topic) return topic;
    throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(name)}.`);
  }

  topicWithId(topicId: number): TopicView | undefined {
    this.#topicsById ??= new Map(this.topics.map((topic) => [topic.id, topic]));
    return this.#topicsById.get(topicId);
  }

  /** Lists every broker that has joined and has not been removed, by ascending id. */
  get brokers(): BrokerView[] {
    const ids = [...this.#setNodes.value.keys()].map(Number).sort((a, b) => a - b);
    return ids.flatMap((brokerId) => this.broker(brokerId) ?? []);
  }

  broker(brokerId: number): BrokerView | undefined {
    const { settings, replication } = this.#options;
    const set = this.#decodeSet(this.#setNodes, String(brokerId));
    if (!set) return undefined;
    const self = brokerId === settings.brokerId ? settings.replicaId : undefined;
    const registered: BrokerNode | undefined = this.#decodeLeader(this.#leaderNodes, String(brokerId));
    // A leader that has lost its ZooKeeper session still serves.
    const leaderId = self !== undefined && replication.activeEpoch ? self : registered?.replicaId;
    const isRunning = (replicaId: number): boolean =>
      this.#coordinatorNodes.value.has(basename(paths.candidate(brokerId, replicaId)));
    return viewOfBroker(brokerId, set, { leaderId, self, isRunning });
  }

  /** The replica that coordinates Kafka's groups, if one is elected. */
  get coordinator(): KafkaNode | undefined {
    const node = this.#decodeCoordinator(this.#coordinatorNodes, basename(paths.coordinator));
    const nodeId = node && nodeIdOf(node.brokerId, node.replicaId);
    return node && nodeId !== undefined
      ? { nodeId, brokerId: node.brokerId, host: node.host, port: node.port }
      : undefined;
  }

  /** Lists the replicas that a Kafka client can connect to. Clients look the coordinator up here, in sync or not. */
  get liveNodes(): KafkaNode[] {
    const { coordinator } = this;
    const nodes = this.brokers.flatMap(({ live }) => live);
    return !coordinator || nodes.some(({ nodeId }) => nodeId === coordinator.nodeId)
      ? nodes
      : [...nodes, coordinator];
  }

  /** Counts the partitions on each broker that may be given more: it runs a release after 0.1.0, and is not being drained. */
  get loads(): BrokerLoads {
    const nodes = this.topics.map(({ node }) => node);
    const serving = this.brokers.filter(
      ({ brokerId, isUp, set }) =>
        isUp &&
        !this.#drains.value.includes(String(brokerId)) &&
        Object.values(set.members).every((member) => member.followsNumbering),
    );
    return new Map(
      serving.map(({ brokerId }) => [
        brokerId,
        nodes.reduce((sum, node) => sum + countOn(node, brokerId), 0),
      ]),
    );
  }

  /** Works like `loads`, but leaves out the brokers whose server.ini refuses the topic's messages, unless all do. */
  loadsFor(topic: string, node?: TopicNode): BrokerLoads {
    const { loads } = this;
    if (node?.overrides?.values.acceptPublish !== undefined) return loads;
    const accepting = [...loads].filter(([brokerId]) =>
      Object.values(this.broker(brokerId)?.set.members ?? {}).every(({ acceptPublish }) =>
        acceptsPublish(acceptPublish, topic),
      ),
    );
    return accepting.length > 0 ? new Map(accepting) : loads;
  }

  /** A change checks this to fail at once, where it would otherwise wait a session timeout for ZooKeeper. */
  checkConnected(): void {
    if (this.#options.registry.connected) return;
    const text = 'The broker has lost ZooKeeper, and cannot change topics until it is back.';
    throw new MetaqError('ZOOKEEPER_UNAVAILABLE', text, { outcome: 'not-written' });
  }

  /** Resolves once the view shows every write made before this call. It rejects if ZooKeeper stays unavailable. */
  async refresh(): Promise<void> {
    await this.#refreshes.run();
  }

  /** Works like `refresh` while ZooKeeper answers. Otherwise it soon resolves with the view as it is. */
  async catchUp(): Promise<void> {
    if (this.#options.registry.connected) await waitAtMost(CATCH_UP_MS, this.refresh()).catch(() => {});
  }

  /** Waits until the running brokers have created their partitions of these topics. Returns the topics that are late. */
  async untilCreated(names: readonly string[], timeoutMs: number): Promise<Set<string>> {
    const late = new Set(names);
    if (late.size === 0) return late;
    await this.catchUp();
    const done = deferred();
    const check = (): void => {
      for (const name of late) if (this.#isCreated(name)) late.delete(name);
      if (late.size === 0) done.resolve();
    };
    this.on('change', check);
    check();
    await waitAtMost(timeoutMs, done.promise, { ref: false });
    this.off('change', check);
    return late;
  }

  #isCreated(name: string): boolean {
    const topic = this.topic(name);
    const isAwaited = (each: NumberedPartition): boolean =>
      !topic?.isCreated(each) && this.#leaderNodes.value.has(String(each.brokerId));
    return topic !== undefined && topic.partitions.length > 0 && !topic.partitions.some(isAwaited);
  }
}

/** A follower counts as live while it runs and is in sync with a leader, or if it is this very replica. */
function viewOfBroker(
  brokerId: number,
  set: ReplicaSetNode,
  {
    leaderId,
    self,
    isRunning,
  }: { leaderId: number | undefined; self: number | undefined; isRunning(replicaId: number): boolean },
): BrokerView {
  const isUp = leaderId !== undefined;
  const replicas: number[] = [];
  const inSync: number[] = [];
  const live: KafkaNode[] = [];
  let leader: KafkaNode | undefined;
  for (const [id, { storageId, kafka }] of Object.entries(set.members)) {
    const replicaId = Number(id);
    const nodeId = nodeIdOf(brokerId, replicaId);
    if (nodeId === undefined) continue;
    const isInSync = set.inSync.includes(storageId);
    replicas.push(nodeId);
    if (isInSync) inSync.push(nodeId);
    const isLive =
      replicaId === self || (isUp && isInSync && (replicaId === leaderId || isRunning(replicaId)));
    if (!kafka || !isLive) continue;
    live.push({ nodeId, brokerId, host: kafka.host, port: kafka.port });
    if (replicaId === leaderId) leader = live.at(-1);
  }
  const offline = replicas.filter((id) => !live.some(({ nodeId }) => nodeId === id));
  return { brokerId, isUp, set, leader, replicas, inSync, offline, live };
}

/** Returns a function that decodes a watched child node, and remembers the result for as long as the node is unchanged. */
function decoderOnce<Node, Result>(
  codec: ZNodeCodec<Node>,
  convert: (node: Node, name: string) => Result,
): (nodes: WatchedNodes, name: string) => Result | undefined {
  const results = new WeakMap<ZNode, Result | undefined>();
  return (nodes, name) => {
    const node = nodes.value.get(name);
    if (!node) return undefined;
    try {
      if (!results.has(node)) results.set(node, convert(codec.decode(node.data, name), name));
    } catch {
      // The code that maintains a malformed node reports it.
      results.set(node, undefined);
    }
    return results.get(node);
  };
}
