import {
  type KeyChange,
  KeyHistory,
  type KeyLayout,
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
import type { HostedTopic } from '../../topics/hosted-topic.ts';
import type { HostedTopics } from '../../topics/hosted-topics.ts';
import { groupPositions } from './group-positions.ts';
import { isFull, withFolded, withGenerationsAfter, withNextGeneration, withSeals } from './layout-changes.ts';
import type { Postponement } from './postponement.ts';
import { nextSealStep } from './sealing.ts';

export interface KeyMigratorOptions {
  brokerId: number;
  registry: Registry;
  topics: HostedTopics;
  replication: Replication;
  staging: Postponement;
  logger: Logger;
  asFailure(error: unknown): MetaqError;
}

const RETRY_MS = 250;

/**
 * While this replica leads: writes the generations that its topics call for, and seals its partitions that give
 * slots. Every leader tries the first, and compare-and-set lets one succeed. All that it knows is in the layout
 * and the logs, so a new leader goes on wherever the last one stopped.
 */
export class KeyMigrator {
  readonly #parts: KeyMigratorOptions;
  readonly #nodes: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #brokerIds: WatchedValue<readonly string[]>;
  /** The node that each topic was last reviewed for. */
  readonly #reviewed = new Map<string, ZNode>();
  /** Topics under review, and whether another must follow. */
  readonly #busy = new Map<string, boolean>();
  readonly #obstacles = new Map<string, string>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  #leaderEpoch: LeaderEpoch | undefined;

  constructor(parts: KeyMigratorOptions) {
    this.#parts = parts;
    this.#nodes = parts.registry.watchChildNodes(paths.topics, (nodes) => {
      for (const name of this.#reviewed.keys()) if (!nodes.has(name)) this.#forget(name);
      for (const [name, node] of nodes) if (node !== this.#reviewed.get(name)) this.#wake(name);
    });
    this.#brokerIds = parts.registry.watchChildren(paths.brokerIds, () => this.#wakeAll());
    // In the same turn, so that a seal which damage took is back before any batch is accepted.
    parts.replication.on('leading', (leaderEpoch) => {
      this.#leaderEpoch = leaderEpoch;
      this.#wakeAll();
    });
  }

  /** Resolves once it knows the layouts. Await it before the replica can lead. */
  async load(): Promise<void> {
    await Promise.all([this.#nodes.refresh(), this.#brokerIds.refresh()]);
  }

  /** Why the topic's keys are not moving as they should, if this broker knows a reason. */
  obstacleOf(topic: string): string | undefined {
    return this.#obstacles.get(topic);
  }

  #forget(name: string): void {
    this.#reviewed.delete(name);
    this.#obstacles.delete(name);
  }

  #wakeAll(): void {
    for (const name of this.#nodes.value.keys()) this.#wake(name);
  }

  #wake(name: string): void {
    const leaderEpoch = this.#leaderEpoch;
    const stored = this.#nodes.value.get(name);
    const topic = this.#parts.topics.named(name);
    if (!leaderEpoch || leaderEpoch.signal.aborted || !stored || !topic) return;
    const isBusy = this.#busy.has(name);
    this.#busy.set(name, isBusy);
    if (isBusy) return;
    this.#reviewed.set(name, stored);
    void this.#review(leaderEpoch, topic, stored)
      .catch((error) => this.#parts.asFailure(error).message)
      .then((obstacle) => {
        const isDue = this.#busy.get(name);
        this.#busy.delete(name);
        if (!leaderEpoch.signal.aborted && this.#reviewed.has(name)) this.#report(name, obstacle);
        if (isDue) this.#wake(name);
        else if (obstacle !== undefined) this.#wakeLater(name, RETRY_MS);
      });
  }

  #wakeLater(name: string, delayMs: number): void {
    clearTimeout(this.#timers.get(name));
    const wake = (): void => {
      this.#timers.delete(name);
      this.#wake(name);
    };
    this.#timers.set(name, setTimeout(wake, delayMs).unref());
  }

  /** Takes the next step, whose write wakes it for the one after. Resolves to what is in the way, if anything. */
  async #review(leaderEpoch: LeaderEpoch, topic: HostedTopic, stored: ZNode): Promise<string | undefined> {
    const { name } = topic.stored;
    const node = codecs.topic.decode(stored.data, this.#parts.registry.absolute(paths.topic(name)));
    if (node.id !== topic.stored.id) return undefined;
    const live = new Set(this.#brokerIds.value);
    const logged = latestGenerationIn(topic);
    // The node that it was woken for may just be old. Only a write can show that it is not.
    if (withGenerationsAfter(node, live, logged)) await this.#replaceLostLayout(name, live, logged);
    if (!node.keys) return undefined;
    const history = KeyHistory.of(node.keys);
    const { committed, obstacle } = this.#seal(leaderEpoch, topic, history);
    if (committed.size > 0)
      await this.#change(name, ({ keys }) => keys && withSeals(keys, history.latest.generation, committed));

    if (!withNextGeneration(node, live)) return obstacle;
    if (isFull(node.keys)) return this.#fold(name, node, history.changes[0] as KeyChange);
    await this.#change(name, (now) =>
      now.keys && isFull(now.keys) ? undefined : withNextGeneration(now, live),
    );
    return obstacle;
  }

  async #replaceLostLayout(name: string, live: ReadonlySet<string>, logged: number): Promise<void> {
    let replacement: KeyLayout | undefined;
    await this.#change(name, (node) => {
      replacement = withGenerationsAfter(node, live, logged);
      return replacement;
    });
    if (!replacement) return;
    this.#parts.logger.warn(
      { topic: name },
      `ZooKeeper has lost the latest key layout of topic ${quote(name)}. Keys may get other partitions, and lose their order across that move`,
    );
  }

  #seal(
    leaderEpoch: LeaderEpoch,
    topic: HostedTopic,
    history: KeyHistory,
  ): { committed: Map<Partition, number>; obstacle: string | undefined } {
    const { brokerId, staging } = this.#parts;
    const committed = new Map<Partition, number>();
    let obstacle: string | undefined;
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
        const reasons = [staging.sealBlocker(topic, index, step.generation) ?? []].flat();
        obstacle ??= reasons[0];
        if (reasons.length > 0) continue;
      }
      const baseOffset =
        step.action === 'append'
          ? leaderEpoch.append(log, markerBatch('seal', { span: 1, generation: step.generation }))
          : step.offset;
      leaderEpoch.afterCommit([{ log, baseOffset }], (problem) =>
        this.#wakeLater(topic.stored.name, problem ? RETRY_MS : 0),
      );
    }
    return { committed, obstacle };
  }

  /** Makes room in a full layout, but forgets no seal that a group has yet to reach. */
  async #fold(name: string, { brokers }: TopicNode, oldest: KeyChange): Promise<string | undefined> {
    const seals = Object.entries(oldest.seals).filter(
      ([partition]) => !brokers[parsePartition(partition).brokerId]?.retired,
    );
    const givers = seals.map(([partition]) => partition);
    const behind = (await groupPositions(this.#parts.registry, name, givers)).find(({ offsets }) =>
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
    const id = this.#parts.topics.named(name)?.stored.id;
    await updateNode(this.#parts.registry, paths.topic(name), codecs.topic, (node) => {
      const keys = node && node.id === id && change(node);
      return keys ? { ...node, keys } : undefined;
    });
  }

  #report(topic: string, obstacle: string | undefined): void {
    if (obstacle !== undefined && obstacle !== this.#obstacles.get(topic))
      this.#parts.logger.warn({ topic }, `Keys cannot move yet. ${obstacle}`);
    if (obstacle === undefined) this.#obstacles.delete(topic);
    else this.#obstacles.set(topic, obstacle);
  }
}

function latestGenerationIn(topic: HostedTopic): number {
  return Math.max(
    ...Array.from({ length: topic.stored.partitions }, (_, index) => topic.log(index).keyGeneration),
  );
}
