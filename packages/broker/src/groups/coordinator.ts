import { randomUUID } from 'node:crypto';
import { inParallel } from '@metaq/common/async';
import { hasCode, type Logger, quote } from '@metaq/common/protocol';
import {
  type KafkaGroup,
  NEW_KAFKA_GROUP,
  paths,
  readKafkaGroup,
  repeatIfLost,
  type ZNodeClient,
  type ZooKeeperSession,
  ZooKeeperWriteBatcher,
} from '@metaq/common/zookeeper';
import { ClassicGroup, type MemberRequest, type Reply } from './classic-group.ts';
import {
  CONSUMER_PROTOCOL_TYPE,
  type GroupDescription,
  type GroupSummary,
  readDescription,
  readSummary,
} from './descriptions.ts';
import { GroupError, reportFailure } from './errors.ts';
import { type FencedTree, GroupWriter, type TopicCommit } from './group-writer.ts';
import { MAX_TOTAL_BYTES } from './limits.ts';
import { protocolOf } from './members.ts';

export interface CoordinatorOptions {
  session: ZooKeeperSession;
  /** The election left the fence's node at this version. */
  fenceVersion: number;
  logger: Logger;
  /** ZooKeeper has refused a write because of the fence. */
  onFenced(): void;
  onBug(error: unknown): void;
}

interface LoadedGroup {
  machine: ClassicGroup;
  writer: GroupWriter;
}

const TICK_MS = 100;
/** A longer wait between two ticks means that this process stood still, and so could not read heartbeats. */
const MAX_TICK_MS = 500;
/** A group with no members and no offsets is removed once two scans in a row have found it so. */
const SCAN_MS = 600_000;
const RESCAN_MS = 1000;
const PARALLEL_GROUPS = 32;
const UNUSED_GROUP_NODES = ['generation', 'ids', 'offsets', 'finished'];

/**
 * Coordinates all of the cluster's Kafka groups, from one election until its ZooKeeper lease is first in doubt. It owns
 * the groups that are in memory, and their clock. ZooKeeper holds everything else: offsets are never cached, and an
 * empty group is dropped from memory, so native consumers and the admin client may change it as they like.
 *
 * When a group's write fails, the group is dropped and read again, just as the next coordinator would read it.
 */
export class GroupCoordinator {
  readonly #options: CoordinatorOptions;
  readonly #access: FencedTree;
  readonly #groups = new Map<string, LoadedGroup>();
  readonly #loading = new Map<string, Promise<void>>();
  /** Holds the `reject` of each request that has not been answered. */
  readonly #requests = new Set<(error: unknown) => void>();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  #tickedAtMs = performance.now();
  #scanTimer: NodeJS.Timeout | undefined;
  /** The groups that looked unused at the last scan, each with the zxid of its last generation. */
  #unused = new Map<string, bigint>();
  /** The groups' memory is counted at each tick, and what is reserved in between is added. */
  #bytes = 0;
  #isClosed = false;

  constructor(options: CoordinatorOptions) {
    const { session, fenceVersion } = options;
    this.#options = options;
    this.#access = {
      tree: session,
      batcher: new ZooKeeperWriteBatcher(session),
      fence: { type: 'check', path: paths.coordinatorFence, version: fenceVersion },
    };
    void this.#scan();
  }

  /** False as soon as another replica may have been elected. It reads the clock, so it is right after a freeze too. */
  get isActive(): boolean {
    return !this.#isClosed && this.#options.session.alive;
  }

  /** Passes a request to the group's state machine, which answers it through `reply`, now or later. */
  request<T>(group: string, send: (machine: ClassicGroup, reply: Reply<T>) => void): Promise<T> {
    return this.#withGroup(
      group,
      ({ machine }) => new Promise<T>((resolve, reject) => send(machine, { resolve, reject })),
    );
  }

  /** Resolves to the topics that turned out to be deleted. */
  commit(group: string, member: MemberRequest, commits: readonly TopicCommit[]): Promise<Set<string>> {
    return this.#withGroup(group, async (loaded) => {
      if (member.generation >= 0 && loaded.machine.state === 'Empty') {
        await this.#checkExists(group);
        throw new GroupError('UNKNOWN_MEMBER_ID');
      }
      loaded.machine.admitCommit(member);
      return this.#write(group, loaded, commits, 'UNKNOWN_MEMBER_ID');
    });
  }

  /** Deletes offsets in topics that no member reads. Resolves to the other topics, whose offsets stay. */
  async deleteOffsets(group: string, deletions: readonly TopicCommit[]): Promise<Set<string>> {
    await this.#checkExists(group);
    return this.#withGroup(group, async (loaded) => {
      const { isActive, protocolType, protocol, members } = loaded.machine.current;
      if (isActive && protocolType !== CONSUMER_PROTOCOL_TYPE) throw new GroupError('NON_EMPTY_GROUP');
      const isRead = (topic: string): boolean =>
        members.some((member) => protocolOf(member, protocol)?.topics?.includes(topic) ?? true);
      const read = new Set(deletions.map(({ topic }) => topic).filter(isRead));
      const allowed = deletions.filter(({ topic }) => !read.has(topic));
      await this.#write(group, loaded, allowed, 'NON_EMPTY_GROUP');
      return read;
    });
  }

  async delete(group: string): Promise<void> {
    await this.#checkExists(group);
    await this.#withGroup(group, async (loaded) => {
      if (loaded.machine.state !== 'Empty' || !(await loaded.writer.remove()))
        throw new GroupError('NON_EMPTY_GROUP');
      if (loaded.machine.isIdle && loaded.writer.isIdle) this.#groups.delete(group);
    });
  }

  /** Runs reads that see every write made before this call. It rejects rather than answer from a doubtful state. */
  read<T>(reading: (tree: ZNodeClient) => Promise<T>): Promise<T> {
    const { tree } = this.#access;
    return this.#whileActive(() => repeatIfLost(() => tree.sync().then(() => reading(tree))));
  }

  /** Resolves to nothing if the group does not exist. */
  describe(group: string): Promise<GroupDescription | undefined> {
    return this.#withGroup(group, async ({ machine }) =>
      machine.state === 'Empty'
        ? this.read((tree) => readDescription(tree, group))
        : { ...machine.current, state: machine.state, nativeMembers: [] },
    );
  }

  list(isWanted: (group: string) => boolean): Promise<Map<string, GroupSummary>> {
    return this.read(async (tree) => {
      const summaries = new Map<string, GroupSummary>();
      await inParallel(
        (await tree.children(paths.groups)).filter(isWanted),
        PARALLEL_GROUPS,
        async (group) => {
          if (!this.#groups.has(group) && (await tree.read(paths.kafkaMembers(group))))
            await this.#load(group);
          const machine = this.#groups.get(group)?.machine;
          if (!machine || machine.state === 'Empty') summaries.set(group, await readSummary(tree, group));
          else summaries.set(group, { state: machine.state, protocolType: machine.current.protocolType });
        },
      );
      return summaries;
    });
  }

  /** Sends every waiting client to look for the coordinator again. */
  close(): void {
    this.#isClosed = true;
    clearInterval(this.#ticker);
    clearTimeout(this.#scanTimer);
    this.#groups.clear();
    for (const reject of this.#requests) reject(new GroupError('NOT_COORDINATOR'));
  }

  #whileActive<T>(work: () => Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      if (!this.isActive) throw new GroupError('NOT_COORDINATOR');
      this.#requests.add(reject);
      const fail = (error: unknown): void => {
        reject(error);
        this.#noteIfFenced(error);
      };
      void work()
        .then(resolve, fail)
        .finally(() => this.#requests.delete(reject));
    });
  }

  /** `use` is called in the same turn in which the group is found in memory, so the group has not been dropped. */
  #withGroup<T>(group: string, use: (loaded: LoadedGroup) => Promise<T>): Promise<T> {
    return this.#whileActive(async () => {
      for (;;) {
        if (!this.isActive) throw new GroupError('NOT_COORDINATOR');
        const loaded = this.#groups.get(group);
        if (loaded) return use(loaded);
        await this.#load(group);
      }
    });
  }

  #load(group: string): Promise<void> {
    if (this.#groups.has(group)) return Promise.resolve();
    const loading =
      this.#loading.get(group) ?? this.#readGroup(group).finally(() => this.#loading.delete(group));
    this.#loading.set(group, loading);
    return loading;
  }

  async #readGroup(group: string): Promise<void> {
    const [stored = NEW_KAFKA_GROUP, nativeIds, isRestored] = await this.read((tree) =>
      Promise.all([
        readKafkaGroup(tree, group),
        tree.children(paths.members(group)),
        predatesRestore(tree, group),
      ]),
    );
    if (this.#isClosed) return;
    const writer = new GroupWriter(this.#access, group);
    // A consumer of release 0.1.0 joins without looking for Kafka members, so they give way to it. A snapshot
    // may hold a static member's former id, which would fence the member and so end its client.
    const machine: ClassicGroup = new ClassicGroup(
      nativeIds.length > 0 || isRestored ? { ...stored, members: [] } : stored,
      {
        store: (state) => void this.#store(group, writer, state, () => machine),
        reserve: (bytes) => this.#reserve(bytes),
        uniqueId: randomUUID,
      },
    );
    this.#groups.set(group, { machine, writer });
  }

  async #store(
    group: string,
    writer: GroupWriter,
    state: KafkaGroup,
    machine: () => ClassicGroup,
  ): Promise<void> {
    try {
      await writer.store(state);
    } catch (error) {
      this.#noteIfFenced(error);
      return this.#drop(group, machine(), error);
    }
    machine().onStored();
    const { isActive, generation, members } = state;
    if (!isActive || members.length > 0)
      this.#options.logger.info(
        { group, generation, members: members.length },
        'A Kafka group has rebalanced',
      );
  }

  /** `conflict` is what the client is told if the group has native members. */
  async #write(
    group: string,
    { machine, writer }: LoadedGroup,
    commits: readonly TopicCommit[],
    conflict: GroupError['code'],
  ): Promise<Set<string>> {
    const isActive = machine.state !== 'Empty';
    try {
      return await writer.commit(commits, isActive);
    } catch (error) {
      if (!hasCode(error, 'INCONSISTENT_GROUP_PROTOCOL', 'UNKNOWN_MEMBER_ID')) throw error;
      if (isActive) this.#drop(group, machine, error);
      throw new GroupError(conflict);
    }
  }

  #drop(group: string, machine: ClassicGroup, error: unknown): void {
    machine.close(error);
    if (this.#groups.get(group)?.machine !== machine) return;
    this.#groups.delete(group);
    reportFailure(this.#options, error, `The Kafka group ${quote(group)} could not be stored.`);
    // Its stored members must expire even if none of them asks again.
    this.#load(group).catch(() => this.#scanIn(RESCAN_MS));
  }

  async #checkExists(group: string): Promise<void> {
    if (!(await this.read((tree) => tree.read(paths.group(group)))))
      throw new GroupError('GROUP_ID_NOT_FOUND');
  }

  #reserve(bytes: number): boolean {
    if (this.#bytes + bytes > MAX_TOTAL_BYTES) return false;
    this.#bytes += bytes;
    return true;
  }

  #tick(): void {
    const nowMs = performance.now();
    const elapsedMs = Math.min(nowMs - this.#tickedAtMs, MAX_TICK_MS);
    this.#tickedAtMs = nowMs;
    if (!this.isActive) return;
    this.#bytes = 0;
    for (const [group, { machine, writer }] of this.#groups) {
      for (const member of machine.advance(elapsedMs))
        this.#options.logger.warn(
          { group, member },
          'A Kafka consumer did not answer in time, and has left its group',
        );
      this.#bytes += machine.bytes;
      if (machine.isIdle && writer.isIdle) this.#groups.delete(group);
    }
  }

  #scanIn(delayMs: number): void {
    clearTimeout(this.#scanTimer);
    if (!this.#isClosed) this.#scanTimer = setTimeout(() => this.#scan(), delayMs).unref();
  }

  /** Loads the groups that have members, so that the dead ones expire, and removes the groups that hold nothing. */
  async #scan(): Promise<void> {
    this.#scanIn(SCAN_MS);
    const unused = new Map<string, bigint>();
    const fail = (error: unknown): void => {
      reportFailure(this.#options, error, 'The Kafka groups could not all be read.');
      if (hasCode(error, 'ZOOKEEPER_UNAVAILABLE')) this.#scanIn(RESCAN_MS);
    };
    await this.read(async (tree) =>
      inParallel(await tree.children(paths.groups), PARALLEL_GROUPS, (group) =>
        this.#inspect(group, unused).catch(fail),
      ),
    ).catch(fail);
    this.#unused = unused;
  }

  async #inspect(group: string, unused: Map<string, bigint>): Promise<void> {
    const { tree } = this.#access;
    const [children, topics, generation] = await Promise.all([
      tree.children(paths.group(group)),
      tree.children(paths.groupOffsets(group)),
      tree.read(paths.generation(group)),
    ]);
    if (children.includes('kafka-members')) return this.#load(group);
    if (!generation || topics.length > 0 || children.some((name) => !UNUSED_GROUP_NODES.includes(name)))
      return;
    unused.set(group, generation.modifiedZxid);
    if (this.#unused.get(group) === generation.modifiedZxid)
      await this.#withGroup(group, ({ writer }) => writer.removeIfUnused(children));
  }

  #noteIfFenced(error: unknown): void {
    if (this.isActive && hasCode(error, 'NOT_COORDINATOR')) this.#options.onFenced();
  }
}

/** Brokers rewrite the cluster's node when they find that ZooKeeper was restored, and at no other time. */
async function predatesRestore(tree: ZNodeClient, group: string): Promise<boolean> {
  const [cluster, generation] = await Promise.all([
    tree.read(paths.cluster),
    tree.read(paths.generation(group)),
  ]);
  return cluster !== undefined && generation !== undefined && generation.modifiedZxid < cluster.modifiedZxid;
}
