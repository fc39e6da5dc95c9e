import { clearInterval, clearTimeout, setInterval, setTimeout } from '@metaq/common/async';
import type { ClusterClient, HealthProblem, TopicRoute } from '@metaq/common/client';
import { type Logger, MetaqError, type Partition, quote } from '@metaq/common/protocol';
import {
  type ClusterNode,
  claimEpochAt,
  codecs,
  decodeFinishedRanges,
  paths,
  type Registry,
  readNode,
  type StartNode,
  type WatchedValue,
  type ZNode,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import type { StartOffsetResolver } from '../brokers/start-offset-resolver.ts';
import type { Claim } from '../partition/claim.ts';
import { OffsetSet } from '../partition/offset-set.ts';
import { RetryingTask } from '../retrying-task.ts';
import type { TopicPartition } from '../topic-partition.ts';
import { Assignor } from './assignor.ts';
import type { GroupConfig, Tags } from './group-config.ts';
import { GroupConfigStore } from './group-config-node.ts';
import { commitGroupStart, noteOffsetStore } from './group-start.ts';
import { GroupMembership, type MemberName } from './membership.ts';
import { OffsetCommitter, type UnownedPartition } from './offset-committer.ts';
import { ExternalOffsetStoreSync } from './offset-store-sync.ts';
import type { GroupSettings } from './options.ts';
import type { Ownership, OwnershipListener } from './ownership.ts';
import { isStaleOffset } from './stale-offsets.ts';

interface OffsetReading {
  partition: Partition;
  committed: OffsetSet;
  /** The offset node is absent if the group has no offset in the partition yet. */
  node: ZNode | undefined;
}

const COMMIT_INTERVAL_MS = 1000;

/**
 * This consumer's part in a consumer group, coordinated through ZooKeeper. It owns the membership, the assignment and
 * the current session's committer, claims the assigned partitions, and commits their progress every second.
 */
export class ZooKeeperConsumerCoordinator implements Ownership {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #listener: OwnershipListener;
  readonly #settings: GroupSettings;
  readonly #logger: Logger;
  readonly #configNode: GroupConfigStore;
  readonly #membership: GroupMembership;
  readonly #assignor: Assignor;
  /** This is absent unless the offsets are kept in an offset store. */
  readonly #storeSync: ExternalOffsetStoreSync | undefined;
  readonly #commits: RetryingTask;
  readonly #commitTimer: NodeJS.Timeout;
  /** The partitions of each topic that have an owner. They are watched only while this member waits for one of them. */
  readonly #owners = new Map<string, WatchedValue<readonly string[]>>();
  readonly #clusterView: WatchedValue<ZNode | undefined>;
  readonly #starts = new Map<string, StartOffsetResolver>();
  #topics: ReadonlyMap<string, Tags> = new Map();
  /** The subscribed topics that this member may not read since another took the group over, each with the reason. */
  #excluded = new Map<string, string>();
  /** Each ZooKeeper session has its own committer, since a new session owns nothing. There is none between sessions. */
  #committer: OffsetCommitter | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(
    { registry, routes }: ClusterClient,
    name: MemberName,
    settings: GroupSettings,
    listener: OwnershipListener,
    logger: Logger,
  ) {
    const { strategy, offsetStore: store } = settings;
    this.#registry = registry;
    this.#name = name;
    this.#listener = listener;
    this.#settings = settings;
    this.#logger = logger;
    this.#configNode = new GroupConfigStore(registry, name.group, logger, () => this.#reviewConfig());
    this.#assignor = new Assignor(strategy, routes, name, logger);
    this.#membership = new GroupMembership(registry, name, logger).on('change', () => {
      this.#assignor.setMembers(this.#membership.members);
      listener.onChange();
    });
    this.#storeSync =
      store &&
      new ExternalOffsetStoreSync({
        store,
        group: name.group,
        logger,
        startOf: ({ topic, partition }) => this.#starts.get(topic)?.offsetOf(partition),
        isStale: async ({ topic, partition }, offset) => {
          const topicId = routes.topic(topic)?.id;
          if (topicId === undefined)
            throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(topic)}.`);
          return isStaleOffset(registry, name.group, { topic, partition, topicId }, offset);
        },
        onOpen: (claim) => listener.onClaimed([claim]),
      });
    // Commits to ZooKeeper and to the offset store do not wait for each other, so an outage of one does not stop the
    // other.
    this.#commits = new RetryingTask(async () => this.#committer?.commit(), logger);
    this.#commitTimer = setInterval(() => {
      this.#storeSync?.commitSoon();
      void this.#commits.run();
    }, COMMIT_INTERVAL_MS).unref();
    this.#committer = registry.session && this.#openCommitter(registry.session);
    this.#clusterView = registry.watchNode(paths.cluster, () => this.#loseOutdated());

    registry.on('session', (session) => {
      this.#committer = this.#openCommitter(session);
    });
    // No handler starts once the lease has lapsed. A member that is cut off never hears that its session has expired,
    // so it assumes so.
    registry.on('lapsed', (session) => {
      this.#expiry = setTimeout(() => this.#loseAll(), session.timeoutMs / 3).unref();
    });
    registry.on('renewed', () => {
      clearTimeout(this.#expiry);
      listener.onRenewed();
    });
    registry.on('ended', () => {
      this.#loseAll();
      this.#committer = undefined;
    });
  }

  admit(topics: ReadonlyMap<string, Tags>): Promise<void> {
    return this.#configNode.admit(this.#configFor(topics), this.#settings.takeOver);
  }

  async commitStart(topic: string, propose: () => Promise<StartNode>): Promise<StartNode> {
    const { group } = this.#name;
    const [start] = await Promise.all([
      commitGroupStart(this.#registry, group, topic, propose),
      noteOffsetStore(this.#registry, group, topic, this.#storeSync !== undefined),
    ]);
    return start;
  }

  setTopics(topics: ReadonlyMap<string, Tags>): void {
    this.#topics = topics;
    this.#reviewConfig();
    for (const topic of this.#owners.keys()) if (!topics.has(topic)) this.#unwatchOwners(topic);
    for (const topic of this.#starts.keys()) if (!topics.has(topic)) this.#starts.delete(topic);
    this.#dropUnopened(({ topic }) => !topics.has(topic));
  }

  async joined(): Promise<void> {
    await this.#membership.joined();
    this.#assignor.update();
    if (this.#assignor.failure) throw this.#assignor.failure;
  }

  assignmentOf(route: TopicRoute): readonly Partition[] {
    if (this.#excluded.has(route.name) || !this.#membership.isMember) return [];
    return this.#assignor.of(route);
  }

  async claim(topic: string, partitions: readonly Partition[], start: StartOffsetResolver): Promise<void> {
    this.#starts.set(topic, start);
    this.#dropUnopened((claim) => claim.topic === topic && !partitions.includes(claim.partition));
    const committer = this.#committer;
    if (!committer || partitions.length === 0) return this.#unwatchOwners(topic);
    const { session } = committer;
    const { group } = this.#name;
    const view =
      this.#owners.get(topic) ??
      this.#registry.watchChildren(paths.owners(group, topic), this.#listener.onChange);
    this.#owners.set(topic, view);
    const owned = new Set(await view.refresh());
    const free = partitions.filter((partition) => !owned.has(partition));
    if (free.length === 0) return;

    const withRanges = new Set(await session.children(paths.allFinishedRanges(group, topic)));
    const read = (partition: Partition): Promise<OffsetReading | undefined> =>
      this.#readOffset(session, { topic, partition }, start, withRanges.has(partition) && !this.#storeSync);
    // One offset that cannot be decoded must not keep the other partitions waiting.
    const [readings, cluster] = await Promise.all([
      Promise.allSettled(free.map(read)),
      readNode(session, paths.cluster, codecs.cluster),
      session.ensure(paths.owners(group, topic)),
      session.ensure(paths.offsets(group, topic)),
    ]);
    const offsets = readings.flatMap((reading) => (reading.status === 'fulfilled' && reading.value) || []);
    const unowned = await this.#withEpochs(session, topic, cluster?.value, offsets);
    if (!(await committer.claim(topic, unowned))) this.#listener.onChange();
    this.#loseOutdated();
    await this.#storeSync?.opened();
    for (const reading of readings) if (reading.status === 'rejected') throw reading.reason;
  }

  async commit(): Promise<void> {
    const failure = this.#storeSync && (await this.#storeSync.commit());
    await this.#committer?.commit();
    if (failure) throw new MetaqError('OFFSET_STORE_FAILED', failure);
  }

  async release(claims: readonly Claim[]): Promise<void> {
    if (this.#storeSync) await this.#storeSync.release(claims);
    await this.#committer?.release(claims);
  }

  problems(): HealthProblem[] {
    const { session, connected } = this.#registry;
    const lapse = connected && !session?.alive ? [{ reason: 'The ZooKeeper session may have expired.' }] : [];
    return [
      ...lapse,
      ...this.#membership.problems(),
      ...this.#commits.problems(),
      ...Array.from(this.#excluded, ([topic, reason]) => ({ topic, reason })),
      ...(this.#assignor.failure ? [{ reason: this.#assignor.failure.message }] : []),
      ...(this.#storeSync?.problems() ?? []),
    ];
  }

  close(): void {
    clearInterval(this.#commitTimer);
    clearTimeout(this.#expiry);
    this.#commits.stop();
    this.#storeSync?.forget();
    this.#clusterView.close();
    this.#configNode.close();
    this.#membership.close();
    for (const topic of this.#owners.keys()) this.#unwatchOwners(topic);
  }

  #configFor(topics: ReadonlyMap<string, Tags>): GroupConfig {
    return { strategy: this.#settings.strategy.name, topics };
  }

  /**
   * The readers of an excluded topic stop before the member's node drops it, since that tells the member who took over
   * to start.
   */
  #reviewConfig(): void {
    const own = this.#configFor(this.#topics);
    const before = this.#excluded;
    this.#excluded = new Map();
    for (const topic of own.topics.keys()) {
      const reason = this.#configNode.exclusionReason(own, topic);
      if (reason === undefined) continue;
      this.#excluded.set(topic, reason);
      if (before.has(topic)) continue;
      this.#logger.error({ ...this.#name, topic }, reason);
      this.#listener.onExcluded(topic);
    }
    const allowed = [...own.topics].filter(([topic]) => !this.#excluded.has(topic));
    this.#membership.setConfig(this.#configFor(new Map(allowed)));
  }

  #openCommitter(session: ZooKeeperSession): OffsetCommitter {
    const onClaimed = (claims: Claim[]): void =>
      this.#storeSync ? this.#storeSync.add(claims) : this.#listener.onClaimed(claims);
    const onLost = (claims: Claim[]): void => this.#lose(claims);
    return new OffsetCommitter(session, this.#name, { onClaimed, onLost }, this.#storeSync !== undefined);
  }

  /**
   * Gives up claims that are still waiting for the offset store. They have no reader, so nothing else would release
   * them.
   */
  #dropUnopened(isUnwanted: (claim: Claim) => boolean): void {
    const claims = this.#storeSync?.unopened.filter(isUnwanted) ?? [];
    if (claims.length === 0) return;
    this.#storeSync?.forget(claims);
    this.#listener.onUnwanted(claims);
  }

  async #readOffset(
    session: ZooKeeperSession,
    { topic, partition }: TopicPartition,
    start: StartOffsetResolver,
    hasRanges: boolean,
  ): Promise<OffsetReading | undefined> {
    const { group } = this.#name;
    const path = paths.offset(group, topic, partition);
    const [node, ranges] = await Promise.all([
      session.read(path),
      hasRanges ? session.read(paths.finishedRanges(group, topic, partition)) : undefined,
    ]);
    const offset = node ? codecs.offset.decode(node.data, session.absolute(path)) : start.offsetOf(partition);
    if (offset === undefined) return undefined;
    return { partition, committed: new OffsetSet(offset, decodeFinishedRanges(node, ranges)), node };
  }

  /** A partition that has no offset node may have had one before, so its epoch comes from a write made now. */
  async #withEpochs(
    session: ZooKeeperSession,
    topic: string,
    cluster: ClusterNode | undefined,
    readings: readonly OffsetReading[],
  ): Promise<UnownedPartition[]> {
    const path = paths.offsets(this.#name.group, topic);
    const [, parent] = readings.every(({ node }) => node)
      ? []
      : await Promise.all([session.write(path, ''), session.read(path)]);
    return readings.map(({ partition, committed, node }) => ({
      partition,
      committed,
      version: node?.version,
      epoch: claimEpochAt(cluster, (node ?? parent)?.modifiedZxid ?? 0n),
    }));
  }

  /**
   * Gives up the claims that were made after a restore of ZooKeeper and before a broker raised the cluster's epoch
   * base.
   */
  #loseOutdated(): void {
    const node = this.#clusterView.value;
    const cluster = node && codecs.cluster.decode(node.data, this.#registry.absolute(paths.cluster));
    const outdated = this.#committer?.claims.filter(({ epoch }) => epoch < claimEpochAt(cluster, 0n)) ?? [];
    if (outdated.length > 0) this.#lose(outdated);
  }

  #unwatchOwners(topic: string): void {
    this.#owners.get(topic)?.close();
    this.#owners.delete(topic);
  }

  #loseAll(): void {
    clearTimeout(this.#expiry);
    this.#lose(this.#committer?.claims ?? []);
  }

  #lose(claims: Claim[]): void {
    this.#dropUnopened((claim) => claims.includes(claim));
    this.#storeSync?.forget(claims);
    this.#listener.onLost(claims);
  }
}
