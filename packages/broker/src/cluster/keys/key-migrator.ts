import { CoalescedTask } from '@metaq/common/async';
import {
  type KeyChange,
  type KeyLayout,
  KeyOwnershipHistory,
  type Logger,
  type MetaqError,
  type Partition,
  parsePartition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import {
  codecs,
  paths,
  type Registry,
  type TopicNode,
  updateNode,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { markerBatch } from '../../log/marker-batch.ts';
import type { LeaderEpoch } from '../../replication/leader-epoch.ts';
import type { Replication } from '../../replication/replication.ts';
import type { Staging } from '../../staging/staging.ts';
import { groupPositions } from '../../topics/group-positions.ts';
import type { HostedTopic } from '../../topics/hosted-topic.ts';
import type { HostedTopics } from '../../topics/hosted-topics.ts';
import type { ClusterView } from '../cluster-view.ts';
import { isFull, withFolded, withGenerationsAfter, withNextGeneration, withSeals } from './layout-changes.ts';
import { nextSealStep } from './sealing.ts';

export interface KeyMigratorOptions {
  brokerId: number;
  registry: Registry;
  cluster: ClusterView;
  topics: HostedTopics;
  replication: Replication;
  staging: Pick<Staging, 'sealBlocker' | 'drainBlocker'>;
  logger: Logger;
  asFailure(error: unknown): MetaqError;
}

/** The migrator's state for one topic. `task` runs the topic's reviews, one at a time. */
interface TopicMigration {
  readonly task: CoalescedTask;
  /** The topic's node as it was at the last review. */
  reviewed?: ZNode;
  blocker?: string | undefined;
  timer?: NodeJS.Timeout;
}

const RETRY_MS = 250;

/**
 * Moves keys between partitions when a topic's partitions change, while this replica leads. It adds a generation to the
 * topic's key layout in ZooKeeper, and seals this broker's partitions that give up keys. Every leader tries to add the
 * generation, and a compare-and-set lets one succeed. All progress is in the layout and the logs, so a new leader
 * continues where the last one stopped.
 */
export class KeyMigrator {
  readonly #options: KeyMigratorOptions;
  readonly #brokerIds: WatchedValue<readonly string[]>;
  readonly #migrations = new Map<string, TopicMigration>();

  constructor(options: KeyMigratorOptions) {
    this.#options = options;
    options.cluster.on('topicsChange', () => {
      const nodes = options.cluster.topicNodes;
      for (const name of this.#migrations.keys()) if (!nodes.has(name)) this.#migrations.delete(name);
      for (const [name, node] of nodes) if (node !== this.#migrations.get(name)?.reviewed) this.#wake(name);
    });
    this.#brokerIds = options.registry.watchChildren(paths.brokerIds, () => this.#wakeAll());
    // The reviews start in this turn of the event loop, so a seal lost to damage is back before a client can send.
    options.replication.on('leading', () => this.#wakeAll());
  }

  /** Resolves once the key layouts have been read. Await it before the replica can lead. */
  async load(): Promise<void> {
    await Promise.all([this.#options.cluster.refresh(), this.#brokerIds.refresh()]);
  }

  /** Returns the reason why the topic's keys cannot move, if this broker knows of one. */
  blockerOf(topic: string): string | undefined {
    return this.#migrations.get(topic)?.blocker;
  }

  #wakeAll(): void {
    for (const name of this.#options.cluster.topicNodes.keys()) this.#wake(name);
  }

  #wake(name: string): void {
    if (!this.#options.replication.activeEpoch || !this.#options.cluster.topicNodes.has(name)) return;
    const migration: TopicMigration = this.#migrations.get(name) ?? {
      task: new CoalescedTask(() => this.#run(name, migration)),
    };
    this.#migrations.set(name, migration);
    void migration.task.run();
  }

  #wakeLater(name: string, delayMs: number): void {
    const migration = this.#migrations.get(name);
    clearTimeout(migration?.timer);
    if (migration) migration.timer = setTimeout(() => this.#wake(name), delayMs).unref();
  }

  async #run(name: string, migration: TopicMigration): Promise<void> {
    const { replication, topics, logger, asFailure } = this.#options;
    const leaderEpoch = replication.activeEpoch;
    const topic = topics.named(name);
    const stored = this.#options.cluster.topicNodes.get(name);
    if (!leaderEpoch || !topic || !stored) return;
    migration.reviewed = stored;
    const blocker = await this.#review(leaderEpoch, topic, stored).catch((error) => asFailure(error).message);
    if (leaderEpoch.signal.aborted || this.#migrations.get(name) !== migration) return;
    if (blocker !== undefined) {
      if (blocker !== migration.blocker) logger.warn({ topic: name }, `Keys cannot move yet. ${blocker}`);
      this.#wakeLater(name, RETRY_MS);
    }
    migration.blocker = blocker;
  }

  /** Takes a topic's next step, whose write to ZooKeeper triggers the next review. Resolves to any reason to wait. */
  async #review(leaderEpoch: LeaderEpoch, topic: HostedTopic, stored: ZNode): Promise<string | undefined> {
    const { name } = topic.stored;
    const node = codecs.topic.decode(stored.data, this.#options.registry.absolute(paths.topic(name)));
    if (node.id !== topic.stored.id) return undefined;
    const live = new Set(this.#brokerIds.value);
    const logged = Math.max(...topic.logs.map((log) => log.keyGeneration));
    // The layout seems older than the logs, but the watched node may just be stale. The update reads it again.
    if (withGenerationsAfter(node, live, logged)) await this.#replaceLostLayout(name, live, logged);
    if (!node.keys) return undefined;
    const history = KeyOwnershipHistory.of(node.keys);
    const { committed, blocker } = this.#seal(leaderEpoch, topic, history);
    if (committed.size > 0)
      await this.#change(name, ({ keys }) => keys && withSeals(keys, history.latest.generation, committed));

    if (!withNextGeneration(node, live)) return blocker;
    if (isFull(node.keys)) return this.#fold(name, node, history.changes[0] as KeyChange);
    await this.#change(name, (now) =>
      now.keys && isFull(now.keys) ? undefined : withNextGeneration(now, live),
    );
    return blocker;
  }

  async #replaceLostLayout(name: string, live: ReadonlySet<string>, logged: number): Promise<void> {
    let replacement: KeyLayout | undefined;
    await this.#change(name, (node) => {
      replacement = withGenerationsAfter(node, live, logged);
      return replacement;
    });
    if (!replacement) return;
    this.#options.logger.warn(
      { topic: name },
      `ZooKeeper has lost the latest key layout of topic ${quote(name)}. Keys may get other partitions, and lose their order across that move`,
    );
  }

  #seal(
    leaderEpoch: LeaderEpoch,
    topic: HostedTopic,
    history: KeyOwnershipHistory,
  ): { committed: Map<Partition, number>; blocker: string | undefined } {
    const { brokerId, staging } = this.#options;
    const committed = new Map<Partition, number>();
    let blocker: string | undefined;
    for (let index = 0; index < topic.stored.partitions; index++) {
      const partition = partitionName(brokerId, index);
      const log = topic.log(index);
      const step = nextSealStep(history, partition, log);
      if (!step) continue;
      if (step.action === 'publish') {
        committed.set(partition, step.offset);
        continue;
      }
      if (step.action === 'append' && !step.isLost) {
        const reason = staging.sealBlocker(topic, index);
        blocker ??= reason;
        if (reason !== undefined) continue;
      }
      const baseOffset =
        step.action === 'append'
          ? leaderEpoch.append(log, markerBatch('seal', { span: 1, generation: step.generation }))
          : step.offset;
      leaderEpoch.afterCommit([{ log, baseOffset }], (problem) =>
        this.#wakeLater(topic.stored.name, problem ? RETRY_MS : 0),
      );
    }
    return { committed, blocker };
  }

  /** Makes room in a full layout by dropping its oldest generation, once every group has read past that one's seals. */
  async #fold(name: string, { brokers }: TopicNode, oldest: KeyChange): Promise<string | undefined> {
    const seals = Object.entries(oldest.seals).filter(
      ([partition]) => !brokers[parsePartition(partition).brokerId]?.retired,
    );
    const sources = seals.map(([partition]) => partition);
    const behind = (await groupPositions(this.#options.registry, name, sources)).find(({ offsets }) =>
      seals.some(([, seal], index) => (offsets[index] ?? 0) < seal),
    );
    if (behind) {
      return (
        `The key layout is full, and group ${quote(behind.group)} has not read past its oldest change. ` +
        'Let that group catch up, or delete it.'
      );
    }
    await this.#change(name, ({ keys }) => keys && withFolded(keys, oldest.generation));
    return undefined;
  }

  async #change(name: string, change: (node: TopicNode) => KeyLayout | undefined): Promise<void> {
    const id = this.#options.topics.named(name)?.stored.id;
    await updateNode(this.#options.registry, paths.topic(name), codecs.topic, (node) => {
      const keys = node && node.id === id && change(node);
      return keys ? { ...node, keys } : undefined;
    });
  }
}
