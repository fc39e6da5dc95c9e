import { allEnded, CoalescedTask, Mutex } from '@metaq/common/async';
import { MetaqError, type Partition } from '@metaq/common/protocol';
import {
  codecs,
  escapeName,
  ignoreRefusal,
  isRefused,
  type KafkaGroup,
  NEW_KAFKA_GROUP,
  type Operation,
  paths,
  planKafkaGroup,
  removeGroup,
  repeatIfLost,
  requireNoNativeMembers,
  splitIntoRequests,
  type ZNodeClient,
  type ZooKeeperWriteBatcher,
} from '@metaq/common/zookeeper';
import { GroupError } from './errors.ts';
import { MAX_GROUP_NAMES_BYTES, MAX_GROUPS } from './limits.ts';
import { offsetWriteOf, planChanges, type TopicChanges } from './offset-nodes.ts';

/** A coordinator's access to ZooKeeper. */
export interface FencedTree {
  tree: ZNodeClient;
  batcher: ZooKeeperWriteBatcher;
  /** Every write begins with this check, which fails once a later coordinator has been elected. */
  fence: Operation;
}

export interface TopicCommit {
  topic: string;
  /** Lists all of the topic's partitions. */
  partitions: readonly Partition[];
  changes: TopicChanges;
}

interface QueuedCommit {
  topics: Map<string, TopicCommit>;
  done: Promise<Set<string>>;
}

/** A write plans again when nodes have come or gone under it, but not for ever. */
const MAX_ATTEMPTS = 5;

/**
 * Makes all of a coordinator's writes to one group, one at a time and in the order asked. So a partition's next owner,
 * whose assignment is stored after the former owner's last commit, always reads that commit.
 *
 * Commits that queue up behind a write are merged, and the batcher puts different groups' writes into one request.
 */
export class GroupWriter {
  readonly #access: FencedTree;
  readonly #group: string;
  readonly #queue = new Mutex();
  readonly #creation = new CoalescedTask(() => this.#createNodes());
  /** This commit is last in the queue and has not begun, so later ones can join it. */
  #queuedCommit: QueuedCommit | undefined;
  #pendingCount = 0;
  /** The members' first commit in a topic is always planned, since a plan also notes the topic's count of partitions. */
  readonly #plannedTopics = new Set<string>();
  /** Once the members in memory are not those in ZooKeeper, nothing that was accepted from them may be written. */
  #failure: unknown;

  constructor(access: FencedTree, group: string) {
    this.#access = access;
    this.#group = group;
  }

  get isIdle(): boolean {
    return this.#pendingCount === 0;
  }

  store(state: KafkaGroup): Promise<void> {
    const { tree } = this.#access;
    const exists: Operation = { type: 'check', path: paths.generation(this.#group) };
    // Kafka members may always leave, even if a native member of release 0.1.0 has got in beside them.
    const conditions = state.isActive ? this.#conditions : [exists];
    const write = async (): Promise<void> => {
      const steps = (await planKafkaGroup(tree, this.#group, state)).map((operation) => [operation]);
      await this.#apply(conditions, steps);
    };
    return this.#enqueue(() =>
      this.#withNodes(write).catch((error) => {
        this.#failure = error;
        throw error;
      }),
    );
  }

  /** Resolves to the topics that have been deleted, whose offsets were not written. */
  commit(commits: readonly TopicCommit[], isActive: boolean): Promise<Set<string>> {
    if (!this.#queuedCommit) {
      const topics = new Map<string, TopicCommit>();
      const done = this.#enqueue(async () => {
        if (this.#queuedCommit?.topics === topics) this.#queuedCommit = undefined;
        try {
          const deleted = await allEnded(Array.from(topics.values(), (each) => this.#commit(each, isActive)));
          return new Set(deleted.flat());
        } catch (error) {
          if (isActive && error instanceof GroupError) this.#failure = error;
          throw error;
        }
      });
      this.#queuedCommit = { topics, done };
    }
    const { topics, done } = this.#queuedCommit;
    for (const commit of commits) {
      const earlier = topics.get(commit.topic)?.changes ?? [];
      topics.set(commit.topic, { ...commit, changes: new Map([...earlier, ...commit.changes]) });
    }
    return done;
  }

  /** Resolves to `false` if the group has members. */
  remove(): Promise<boolean> {
    const { tree, fence } = this.#access;
    return this.#enqueue(() => removeGroup(tree, this.#group, [fence]));
  }

  /** Removes the group if it has no members, no offsets and no nodes but these children. */
  removeIfUnused(children: readonly string[]): Promise<void> {
    const { tree, fence } = this.#access;
    const parent = paths.group(this.#group);
    const removals = [...children.map((name) => paths.child(parent, name)), parent].map(
      (path): Operation => ({ type: 'remove', path }),
    );
    return this.#enqueue(async () => {
      await tree.transact([fence, ...removals]).catch(ignoreRefusal('not-empty', 'no-node'));
    });
  }

  get #conditions(): Operation[] {
    return [...requireNoNativeMembers(this.#group), { type: 'check', path: paths.generation(this.#group) }];
  }

  #enqueue<T>(work: () => Promise<T>): Promise<T> {
    this.#queuedCommit = undefined;
    this.#pendingCount++;
    const result = this.#queue.run(() => (this.#failure ? Promise.reject(this.#failure) : work()));
    return result.finally(() => this.#pendingCount--);
  }

  /** Resolves to the topic if it is gone. A later topic of the same name must not inherit the offsets. */
  async #commit({ topic, partitions, changes }: TopicCommit, isActive: boolean): Promise<string[]> {
    const { tree } = this.#access;
    const group = this.#group;
    const required = [paths.topic(topic), ...(isActive ? [paths.kafkaMembers(group)] : [])];
    const conditions = [...required.map((path): Operation => ({ type: 'check', path })), ...this.#conditions];
    const writes = [...changes].flatMap(([partition, committed]) =>
      committed ? [offsetWriteOf(group, topic, partition, committed)] : [],
    );
    let missing: string | undefined;
    await this.#withNodes(async (isFirstAttempt) => {
      // Nearly every commit only overwrites nodes that exist, and needs no read.
      const isKnown = !isActive || this.#plannedTopics.has(topic);
      const isPlain = isFirstAttempt && isKnown && writes.length === changes.size;
      const steps = isPlain ? writes : await planChanges(tree, group, topic, partitions, changes);
      await this.#apply(conditions, steps).catch((error) => {
        missing = required.find((path) => isRefused(error, 'no-node') && error.path === tree.absolute(path));
        if (missing === undefined) throw error;
      });
    });
    if (missing === undefined) this.#plannedTopics.add(topic);
    if (missing === paths.kafkaMembers(group))
      throw new GroupError('UNKNOWN_MEMBER_ID', { message: 'The group was deleted under its members.' });
    return missing === undefined ? [] : [topic];
  }

  /** Runs `write`, and runs it again with the group's own nodes in place if it met other nodes than it expected. */
  async #withNodes(write: (isFirstAttempt: boolean) => Promise<void>): Promise<void> {
    for (let attempts = 1; ; attempts++) {
      try {
        return await repeatIfLost(async () => {
          if (attempts > 1) await this.#creation.run();
          await write(attempts === 1);
        });
      } catch (error) {
        if (!isRefused(error, 'no-node', 'node-exists', 'not-empty') || attempts === MAX_ATTEMPTS)
          throw error;
      }
    }
  }

  async #createNodes(): Promise<void> {
    const { tree } = this.#access;
    const group = this.#group;
    const path = paths.generation(group);
    if (!(await tree.read(paths.group(group)))) checkRoom([...(await tree.children(paths.groups)), group]);
    const [exists] = await Promise.all([tree.read(path), tree.ensure(paths.members(group))]);
    if (exists) return;
    const { isActive: _, members: __, ...generation } = NEW_KAFKA_GROUP;
    const data = codecs.generation.encode({ ...generation, parts: [] });
    await this.#apply(requireNoNativeMembers(group), [[{ type: 'create', path, data }]]);
  }

  async #apply(conditions: readonly Operation[], steps: readonly Operation[][]): Promise<void> {
    const { tree, batcher, fence } = this.#access;
    try {
      for (const some of splitIntoRequests(steps, dataBytesOf))
        await batcher.transact([fence, ...conditions, ...some.flat()]);
    } catch (error) {
      if (!isRefused(error)) throw error;
      if (error.path === tree.absolute(fence.path)) throw new GroupError('NOT_COORDINATOR');
      if (error.reason !== 'not-empty' || error.path !== tree.absolute(paths.members(this.#group)))
        throw error;
      const message = "It has metaq's own consumers as members, and Kafka clients cannot share it with them.";
      throw new GroupError('INCONSISTENT_GROUP_PROTOCOL', { message });
    }
  }
}

function dataBytesOf(step: readonly Operation[]): number {
  return step.reduce((bytes, each) => bytes + ('data' in each ? Buffer.byteLength(each.data ?? '') : 0), 0);
}

function checkRoom(groups: readonly string[]): void {
  const bytes = groups.reduce((sum, group) => sum + 4 + Buffer.byteLength(escapeName(group)), 0);
  if (groups.length <= MAX_GROUPS && bytes <= MAX_GROUP_NAMES_BYTES) return;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `A cluster may have ${MAX_GROUPS} groups, with ${MAX_GROUP_NAMES_BYTES} bytes of names. Delete some that are not used.`,
  );
}
