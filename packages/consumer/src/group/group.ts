import { clearInterval, clearTimeout, setInterval, setTimeout } from '@metaq/common/async';
import type { Cluster, HealthProblem, TopicRoute } from '@metaq/common/client';
import { type Logger, MetaqError, type Partition, quote } from '@metaq/common/protocol';
import {
  type ClusterNode,
  claimEpochAt,
  codecs,
  paths,
  type Registry,
  readNode,
  type Session,
  type StartNode,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import type { StartingPoint } from '../brokers/starting-point.ts';
import { Loop } from '../retrying-task.ts';
import { Share } from './assignor.ts';
import type { Tags, Terms } from './group-config.ts';
import { StandingTerms } from './group-config-node.ts';
import { fixGroupStart, noteOffsetStore } from './group-start.ts';
import { type MemberName, Membership } from './membership.ts';
import { Ledger, type Vacancy } from './offset-committer.ts';
import { StoredOffsets } from './offset-store-sync.ts';
import type { GroupSettings } from './options.ts';
import type { Claim, Ownership, OwnershipListener } from './ownership.ts';
import { isStaleOffset } from './stale-offsets.ts';

interface OffsetReading {
  partition: Partition;
  offset: number;
  /** Absent if the group has no offset there yet. */
  node: ZNode | undefined;
}

const COMMIT_INTERVAL_MS = 1000;

/** Ownership that is shared with the other members of a group, through ZooKeeper. */
export class Group implements Ownership {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #listener: OwnershipListener;
  readonly #settings: GroupSettings;
  readonly #logger: Logger;
  readonly #standingTerms: StandingTerms;
  readonly #membership: Membership;
  readonly #share: Share;
  /** Absent when ZooKeeper's offsets are the only ones. */
  readonly #stored: StoredOffsets | undefined;
  readonly #commits: Loop;
  readonly #commitTimer: NodeJS.Timeout;
  /** The owned partitions of each topic, watched only while this member waits for one of them. */
  readonly #owners = new Map<string, WatchedValue<readonly string[]>>();
  readonly #clusterView: WatchedValue<ZNode | undefined>;
  readonly #starts = new Map<string, StartingPoint>();
  #topics: ReadonlyMap<string, Tags> = new Map();
  /** The subscribed topics that it may not read since a takeover, and why. */
  #barred = new Map<string, string>();
  /** Absent between sessions. A new session owns nothing. */
  #ledger: Ledger | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(
    { registry, routes }: Cluster,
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
    this.#standingTerms = new StandingTerms(registry, name.group, logger, () => this.#reviewTerms());
    this.#share = new Share(strategy, routes, name, logger);
    this.#membership = new Membership(registry, name, logger).on('change', () => {
      this.#share.setMembers(this.#membership.members);
      listener.onChange();
    });
    this.#stored =
      store &&
      new StoredOffsets({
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
    // Neither of the two waits for the other, so an outage of one does not stop commits to the other.
    this.#commits = new Loop(async () => this.#ledger?.commit(), logger);
    this.#commitTimer = setInterval(() => {
      this.#stored?.commitSoon();
      void this.#commits.wake();
    }, COMMIT_INTERVAL_MS).unref();
    this.#ledger = registry.session && this.#openLedger(registry.session);
    this.#clusterView = registry.watchNode(paths.cluster, () => this.#loseOutdated());

    registry.on('session', (session) => {
      this.#ledger = this.#openLedger(session);
    });
    // Handlers have stopped by now. A member that is cut off never hears of its expiry, so it assumes it.
    registry.on('lapsed', (session) => {
      this.#expiry = setTimeout(() => this.#loseAll(), session.timeoutMs / 3).unref();
    });
    registry.on('renewed', () => {
      clearTimeout(this.#expiry);
      listener.onRenewed();
    });
    registry.on('ended', () => {
      this.#loseAll();
      this.#ledger = undefined;
    });
  }

  admit(topics: ReadonlyMap<string, Tags>): Promise<void> {
    return this.#standingTerms.admit(this.#termsFor(topics), this.#settings.takeOver);
  }

  async fixStart(topic: string, propose: () => Promise<StartNode>): Promise<StartNode> {
    const { group } = this.#name;
    const [start] = await Promise.all([
      fixGroupStart(this.#registry, group, topic, propose),
      noteOffsetStore(this.#registry, group, topic, this.#stored !== undefined),
    ]);
    return start;
  }

  setTopics(topics: ReadonlyMap<string, Tags>): void {
    this.#topics = topics;
    this.#reviewTerms();
    for (const topic of this.#owners.keys()) if (!topics.has(topic)) this.#unwatchOwners(topic);
    for (const topic of this.#starts.keys()) if (!topics.has(topic)) this.#starts.delete(topic);
    this.#dropUnopened(({ topic }) => !topics.has(topic));
  }

  async joined(): Promise<void> {
    await this.#membership.joined();
    this.#share.update();
    if (this.#share.failure) throw this.#share.failure;
  }

  shareOf(route: TopicRoute): readonly Partition[] {
    if (this.#barred.has(route.name) || !this.#membership.isMember) return [];
    return this.#share.of(route);
  }

  async claim(topic: string, partitions: readonly Partition[], start: StartingPoint): Promise<void> {
    this.#starts.set(topic, start);
    this.#dropUnopened((claim) => claim.topic === topic && !partitions.includes(claim.partition));
    const ledger = this.#ledger;
    if (!ledger || partitions.length === 0) return this.#unwatchOwners(topic);
    const { session } = ledger;
    const { group } = this.#name;
    const view =
      this.#owners.get(topic) ?? this.#registry.watchChildren(paths.owners(group, topic), this.#onOwners);
    this.#owners.set(topic, view);
    const owned = new Set(await view.refresh());
    const free = partitions.filter((partition) => !owned.has(partition));
    if (free.length === 0) return;

    // One offset that cannot be decoded must not keep the other partitions waiting.
    const [readings, cluster] = await Promise.all([
      Promise.allSettled(free.map((partition) => this.#readOffset(session, topic, partition, start))),
      readNode(session, paths.cluster, codecs.cluster),
      session.ensure(paths.owners(group, topic)),
      session.ensure(paths.offsets(group, topic)),
    ]);
    const offsets = readings.flatMap((reading) => (reading.status === 'fulfilled' && reading.value) || []);
    const vacancies = await this.#withEpochs(session, topic, cluster?.value, offsets);
    if (!(await ledger.claim(topic, vacancies))) this.#listener.onChange();
    this.#loseOutdated();
    await this.#stored?.opened();
    for (const reading of readings) if (reading.status === 'rejected') throw reading.reason;
  }

  async commit(): Promise<void> {
    const failure = this.#stored && (await this.#stored.commit());
    await this.#ledger?.commit();
    if (failure) throw new MetaqError('OFFSET_STORE_FAILED', failure);
  }

  async release(claims: readonly Claim[]): Promise<void> {
    if (this.#stored) await this.#stored.release(claims);
    await this.#ledger?.release(claims);
  }

  problems(): HealthProblem[] {
    const { session, connected } = this.#registry;
    const lapse = connected && !session?.alive ? [{ reason: 'The ZooKeeper session may have expired.' }] : [];
    return [
      ...lapse,
      ...this.#membership.problems(),
      ...this.#commits.problems(),
      ...Array.from(this.#barred, ([topic, reason]) => ({ topic, reason })),
      ...(this.#share.failure ? [{ reason: this.#share.failure.message }] : []),
      ...(this.#stored?.problems() ?? []),
    ];
  }

  close(): void {
    clearInterval(this.#commitTimer);
    clearTimeout(this.#expiry);
    this.#commits.stop();
    this.#stored?.forget();
    this.#clusterView.close();
    this.#standingTerms.close();
    this.#membership.close();
    for (const topic of this.#owners.keys()) this.#unwatchOwners(topic);
  }

  #termsFor(topics: ReadonlyMap<string, Tags>): Terms {
    return { strategy: this.#settings.strategy.name, topics };
  }

  /** Its readers stop before its node drops a topic, since that tells whoever took over that it is safe to go on. */
  #reviewTerms(): void {
    const own = this.#termsFor(this.#topics);
    const before = this.#barred;
    this.#barred = new Map();
    for (const topic of own.topics.keys()) {
      const reason = this.#standingTerms.objection(own, topic);
      if (reason === undefined) continue;
      this.#barred.set(topic, reason);
      if (before.has(topic)) continue;
      this.#logger.error({ ...this.#name, topic }, reason);
      this.#listener.onBarred(topic);
    }
    const allowed = [...own.topics].filter(([topic]) => !this.#barred.has(topic));
    this.#membership.setTerms(this.#termsFor(new Map(allowed)));
  }

  #openLedger(session: Session): Ledger {
    return new Ledger(session, this.#name, {
      onClaimed: (claims) => (this.#stored ? this.#stored.add(claims) : this.#listener.onClaimed(claims)),
      onLost: (claims) => this.#lose(claims),
    });
  }

  /** Gives up claims that are still waiting for the offset store. No reader has them, so nobody else would. */
  #dropUnopened(isUnwanted: (claim: Claim) => boolean): void {
    const claims = this.#stored?.unopened.filter(isUnwanted) ?? [];
    if (claims.length === 0) return;
    this.#stored?.forget(claims);
    this.#listener.onUnwanted(claims);
  }

  async #readOffset(
    session: Session,
    topic: string,
    partition: Partition,
    start: StartingPoint,
  ): Promise<OffsetReading | undefined> {
    const path = paths.offset(this.#name.group, topic, partition);
    const node = await session.read(path);
    const offset = node ? codecs.offset.decode(node.data, session.absolute(path)) : start.offsetOf(partition);
    if (offset === undefined) return undefined;
    return { partition, offset, node };
  }

  /** A partition that has no offset node may have had one before, so its epoch comes from a write made now. */
  async #withEpochs(
    session: Session,
    topic: string,
    cluster: ClusterNode | undefined,
    readings: readonly OffsetReading[],
  ): Promise<Vacancy[]> {
    const path = paths.offsets(this.#name.group, topic);
    const [, parent] = readings.every(({ node }) => node)
      ? []
      : await Promise.all([session.write(path, ''), session.read(path)]);
    return readings.map(({ partition, offset, node }) => ({
      partition,
      offset,
      version: node?.version,
      epoch: claimEpochAt(cluster, (node ?? parent)?.modifiedZxid ?? 0n),
    }));
  }

  /** Claims that were made in a restored registry, before a broker raised its epochs, have to be made again. */
  #loseOutdated(): void {
    const node = this.#clusterView.value;
    const cluster = node && codecs.cluster.decode(node.data, this.#registry.absolute(paths.cluster));
    const outdated = this.#ledger?.claims.filter(({ epoch }) => epoch < claimEpochAt(cluster, 0n)) ?? [];
    if (outdated.length > 0) this.#lose(outdated);
  }

  readonly #onOwners = (): void => this.#listener.onChange();

  #unwatchOwners(topic: string): void {
    this.#owners.get(topic)?.close();
    this.#owners.delete(topic);
  }

  #loseAll(): void {
    clearTimeout(this.#expiry);
    this.#lose(this.#ledger?.claims ?? []);
  }

  #lose(claims: Claim[]): void {
    this.#dropUnopened((claim) => claims.includes(claim));
    this.#stored?.forget(claims);
    this.#listener.onLost(claims);
  }
}
