import { checkName, lostUnder, messageOf, type Partition } from '@metaq/common/protocol';
import { paths } from '@metaq/common/zookeeper';
import type { KafkaNode, TopicView } from '../cluster/cluster-view.ts';
import { nodeIdOf } from '../config/node-id.ts';
import type {
  JoinRequest,
  JoinResult,
  MemberRequest,
  SyncRequest,
  SyncResult,
} from '../groups/classic-group.ts';
import type { GroupCoordinator } from '../groups/coordinator.ts';
import type { GroupDescription, GroupSummary } from '../groups/descriptions.ts';
import type { CoordinatorElection } from '../groups/election.ts';
import { GroupError } from '../groups/errors.ts';
import type { TopicCommit } from '../groups/group-writer.ts';
import {
  MAX_COMMIT_METADATA_LENGTH,
  MAX_SESSION_TIMEOUT_MS,
  MIN_SESSION_TIMEOUT_MS,
} from '../groups/limits.ts';
import type { MemberIdentity } from '../groups/members.ts';
import { type CommittedOffset, readInitialCount, readOffsets } from '../groups/offset-nodes.ts';
import type { Principal } from '../security/principal.ts';
import type { ApiOptions } from './options.ts';

/** Partitions go by Kafka's numbers here. */
export interface PartitionCommit {
  topic: string;
  partition: number;
  /** Without this, the partition's offset is deleted. */
  committed: CommittedOffset | undefined;
}

/** Says why one partition of a request was refused. */
export type PartitionRefusal =
  | 'TOPIC_AUTHORIZATION_FAILED'
  | 'UNKNOWN_TOPIC_OR_PARTITION'
  | 'OFFSET_METADATA_TOO_LARGE'
  | 'OFFSET_OUT_OF_RANGE'
  | 'GROUP_SUBSCRIBED_TO_TOPIC';

export interface TopicOffsets {
  topic: string;
  /** The user may not read the topic, and so is told no offsets. */
  isForbidden: boolean;
  offsets: [partition: number, committed: CommittedOffset | undefined][];
}

/**
 * Serves groups whose members leave the coordination to a broker, as Kafka's clients do. It checks rights and names,
 * turns partition numbers into the names under which offsets are stored, and passes each request to the coordinator.
 */
export class GroupsApi {
  readonly #options: ApiOptions;
  readonly #election: CoordinatorElection;

  constructor(options: ApiOptions, election: CoordinatorElection) {
    this.#options = options;
    this.#election = election;
  }

  async findCoordinator(principal: Principal, group: string): Promise<KafkaNode> {
    principal.checkGroup(group);
    if (this.#options.registry.isLocal) {
      const message = 'Groups keep their offsets in ZooKeeper, and this broker runs without it.';
      throw new GroupError('UNSUPPORTED_VERSION', { message });
    }
    this.#election.noteSearch();
    return this.#locate();
  }

  async join(principal: Principal, group: string, request: JoinRequest): Promise<JoinResult> {
    const coordinator = this.#coordinatorFor(principal, group);
    const { sessionTimeoutMs } = request;
    if (sessionTimeoutMs < MIN_SESSION_TIMEOUT_MS || sessionTimeoutMs > MAX_SESSION_TIMEOUT_MS)
      throw new GroupError('INVALID_SESSION_TIMEOUT');
    return coordinator.request(group, (machine, reply) => machine.join(request, reply));
  }

  async sync(principal: Principal, group: string, request: SyncRequest): Promise<SyncResult> {
    return this.#coordinatorFor(principal, group).request(group, (machine, reply) =>
      machine.sync(request, reply),
    );
  }

  async heartbeat(principal: Principal, group: string, request: MemberRequest): Promise<void> {
    return this.#coordinatorFor(principal, group).request(group, (machine, reply) =>
      reply.resolve(machine.heartbeat(request)),
    );
  }

  async leave(
    principal: Principal,
    group: string,
    members: MemberIdentity[],
  ): Promise<(GroupError | undefined)[]> {
    return this.#coordinatorFor(principal, group).request(group, (machine, reply) =>
      machine.leave(members, reply),
    );
  }

  /** Resolves to each partition's refusal, if it has one. With a `failure`, the others were not committed either. */
  async commit(
    principal: Principal,
    group: string,
    member: MemberRequest,
    commits: readonly PartitionCommit[],
  ): Promise<{ refusals: (PartitionRefusal | undefined)[]; failure?: unknown }> {
    let refusals: (PartitionRefusal | undefined)[] = [];
    try {
      principal.checkGroup(group);
      const sorted = await this.#sort(principal, commits, member.generation >= 0);
      ({ refusals } = sorted);
      if (sorted.topics.length === 0) return { refusals };
      const deleted = await this.#coordinatorFor(principal, group).commit(group, member, sorted.topics);
      return { refusals: withRefusal(refusals, commits, deleted, 'UNKNOWN_TOPIC_OR_PARTITION') };
    } catch (failure) {
      return { refusals, failure };
    }
  }

  async deleteOffsets(
    principal: Principal,
    group: string,
    deletions: readonly PartitionCommit[],
  ): Promise<(PartitionRefusal | undefined)[]> {
    principal.checkAdmin("delete groups' offsets");
    const { refusals, topics } = await this.#sort(principal, deletions);
    const read = await this.#coordinatorFor(principal, group).deleteOffsets(group, topics);
    return withRefusal(refusals, deletions, read, 'GROUP_SUBSCRIBED_TO_TOPIC');
  }

  /** Without `wanted`, it resolves to all the offsets that the group has in topics that the user may read. */
  async fetchOffsets(
    principal: Principal,
    group: string,
    wanted: readonly { topic: string; partitions: readonly number[] }[] | null,
  ): Promise<TopicOffsets[]> {
    const { cluster } = this.#options;
    return this.#coordinatorFor(principal, group).read(async (tree) => {
      // With a stale view, a partition that has an offset could seem not to exist.
      await cluster.refresh();
      const read = async (topic: string, numbers: readonly number[]): Promise<TopicOffsets> => {
        const isForbidden = !principal.maySubscribe(topic);
        const view = isForbidden ? undefined : cluster.topic(topic);
        const all = namesOf(view);
        const known = [...new Set(numbers)].filter((number) => all[number]);
        // Where a partition has replaced a lost one, the group goes on from its offset in that.
        const names = known.map((number) => [all[number] as Partition, ...lostNamesOf(view, number)]);
        const [found = [], initialCount = all.length] =
          known.length > 0
            ? await Promise.all([
                readOffsets(tree, group, topic, names.flat()),
                readInitialCount(tree, group, topic),
              ])
            : [];
        const byNumber = new Map(
          known.map((number, at) => {
            const committed = found.splice(0, names[at]?.length).find(Boolean);
            return [number, committed ?? (number < initialCount ? undefined : { offset: 0, metadata: '' })];
          }),
        );
        return { topic, isForbidden, offsets: numbers.map((number) => [number, byNumber.get(number)]) };
      };
      if (wanted) return Promise.all(wanted.map(({ topic, partitions }) => read(topic, partitions)));
      const topics = (await tree.children(paths.groupOffsets(group))).filter((topic) =>
        principal.maySubscribe(topic),
      );
      const all = await Promise.all(
        topics.map((topic) => read(topic, [...namesOf(cluster.topic(topic)).keys()])),
      );
      return all
        .map((each) => ({ ...each, offsets: each.offsets.filter(([, committed]) => committed) }))
        .filter(({ offsets }) => offsets.length > 0);
    });
  }

  /** Clients ask every broker and merge the answers, so a replica that does not coordinate lists no groups. */
  async list(principal: Principal): Promise<Map<string, GroupSummary>> {
    if (this.#options.registry.isLocal) return new Map();
    if (!this.#election.coordinator) await this.#locate();
    return (await this.#election.coordinator?.list((group) => principal.mayUseGroup(group))) ?? new Map();
  }

  /** Resolves to nothing if the group does not exist. */
  async describe(principal: Principal, group: string): Promise<GroupDescription | undefined> {
    return this.#coordinatorFor(principal, group).describe(group);
  }

  async delete(principal: Principal, group: string): Promise<void> {
    principal.checkAdmin('delete groups');
    await this.#coordinatorFor(principal, group).delete(group);
    this.#options.logger.info({ group }, 'An operator has deleted a group');
  }

  logRefusal({ code, message }: { code: string; message: string }): void {
    this.#options.logger.warn({ code }, `A Kafka client's request for a group was refused. ${message}`);
  }

  #coordinatorFor(principal: Principal, group: string): GroupCoordinator {
    principal.checkGroup(group);
    try {
      checkName('group', group);
    } catch (error) {
      throw new GroupError('INVALID_GROUP_ID', { message: messageOf(error) });
    }
    this.#election.noteRequest();
    const { coordinator } = this.#election;
    if (!coordinator) throw new GroupError('NOT_COORDINATOR');
    return coordinator;
  }

  /** A replica that has lost ZooKeeper cannot know who coordinates, so it sends the client on to another. */
  async #locate(): Promise<KafkaNode> {
    const { cluster, registry, settings } = this.#options;
    if (!cluster.coordinator) await cluster.catchUp();
    const node = cluster.coordinator;
    const isSelf = node?.nodeId === nodeIdOf(settings.brokerId, settings.replicaId);
    if (node && (isSelf ? this.#election.coordinator : registry.session?.alive)) return node;
    const message = 'No broker coordinates groups at the moment. One is being elected, or ZooKeeper is down.';
    throw new GroupError('COORDINATOR_NOT_AVAILABLE', { message });
  }

  /** Refuses the partitions that cannot be changed, and gathers the others by topic. */
  async #sort(
    principal: Principal,
    commits: readonly PartitionCommit[],
    isFromMember = false,
  ): Promise<{ refusals: (PartitionRefusal | undefined)[]; topics: TopicCommit[] }> {
    const { cluster } = this.#options;
    const nameOf = ({ topic, partition }: PartitionCommit): Partition | undefined =>
      cluster.topic(topic)?.partitions[partition]?.partition;
    if (!commits.every(nameOf)) await cluster.catchUp();
    const topics = new Map<string, Map<Partition, CommittedOffset | undefined>>();
    const refusals = commits.map((commit): PartitionRefusal | undefined => {
      const { topic, committed } = commit;
      const name = nameOf(commit);
      if (!principal.maySubscribe(topic)) return 'TOPIC_AUTHORIZATION_FAILED';
      if (name === undefined) return 'UNKNOWN_TOPIC_OR_PARTITION';
      if (committed && committed.metadata.length > MAX_COMMIT_METADATA_LENGTH)
        return 'OFFSET_METADATA_TOO_LARGE';
      if (committed && !Number.isSafeInteger(committed.offset)) return 'OFFSET_OUT_OF_RANGE';
      const changes = topics.get(topic) ?? new Map<Partition, CommittedOffset | undefined>();
      topics.set(topic, changes.set(name, committed && { ...committed, mayBeUnread: !isFromMember }));
      // A deleted offset would otherwise fall back to the one in a lost partition.
      for (const lost of committed ? [] : lostNamesOf(cluster.topic(topic), commit.partition))
        changes.set(lost, undefined);
      return undefined;
    });
    return {
      refusals,
      topics: Array.from(topics, ([topic, changes]) => ({
        topic,
        changes,
        partitions: namesOf(cluster.topic(topic)),
      })),
    };
  }
}

function namesOf(topic: TopicView | undefined): Partition[] {
  return topic?.partitions.map(({ partition }) => partition) ?? [];
}

/** Lists the partitions that have had this number and were lost, the latest first. */
function lostNamesOf(topic: TopicView | undefined, number: number): Partition[] {
  return lostUnder(topic?.node.numbering, number).map(({ partition }) => partition);
}

function withRefusal(
  refusals: readonly (PartitionRefusal | undefined)[],
  commits: readonly PartitionCommit[],
  topics: ReadonlySet<string>,
  refusal: PartitionRefusal,
): (PartitionRefusal | undefined)[] {
  return commits.map(({ topic }, at) => refusals[at] ?? (topics.has(topic) ? refusal : undefined));
}
