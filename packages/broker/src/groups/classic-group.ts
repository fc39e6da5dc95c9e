import { isDeepStrictEqual } from 'node:util';
import type { KafkaGroup, KafkaMember } from '@metaq/common/zookeeper';
import { GroupError } from './errors.ts';
import { MAX_GROUP_BYTES, MAX_MEMBERS, MAX_PROTOCOLS } from './limits.ts';
import { bytesOf, type MemberIdentity, Members, protocolOf } from './members.ts';

export type GroupState = 'Empty' | 'PreparingRebalance' | 'CompletingRebalance' | 'Stable';
export type Assignment = KafkaMember['assignment'];

/** A client that is not a member yet sends an empty `memberId`. */
export interface JoinRequest extends Omit<KafkaMember, 'assignment'> {
  protocolType: string;
  /** The client can be given its id first, so that a join that it repeats does not add a second member. */
  acceptsMemberId: boolean;
  /** The client can be told that it leads a generation whose assignment already stands. */
  canSkipAssignment: boolean;
}

export interface JoinResult extends Omit<KafkaGroup, 'isActive'> {
  memberId: string;
  skipsAssignment: boolean;
}

export interface MemberRequest extends MemberIdentity {
  generation: number;
}

export interface SyncRequest extends MemberRequest {
  protocolType: string | null;
  protocol: string | null;
  /** Returns what the request assigns to a member. It is called only for the leader's request. */
  assignmentOf(memberId: string, protocolType: string): Assignment;
}

export interface SyncResult extends Pick<KafkaGroup, 'protocolType' | 'protocol'> {
  assignment: Assignment;
}

/** A request that waits for its answer. */
export interface Reply<T> {
  resolve(result: T): void;
  reject(error: unknown): void;
}

export interface GroupHost {
  /** Starts to store the group. The host calls `onStored` for each write in order, or `close` if one fails. */
  store(group: KafkaGroup): void;
  /** Tells whether the coordinator has the memory for this many more bytes. */
  reserve(bytes: number): boolean;
  uniqueId(): string;
}

export const NO_ASSIGNMENT: Assignment = { bytes: '', partitions: [] };

/** An empty group's first rebalance waits until no member has joined for this long, since members start together. */
const INITIAL_DELAY_MS = 500;
/** What an id that has been handed out, and not used yet, counts against the limits on memory. */
const PENDING_ID_BYTES = 1024;
const MAX_ID_PREFIX_LENGTH = 200;

/**
 * Kafka's classic group protocol for one group, with no I/O and no timers. Subscriptions and assignments are opaque,
 * so it serves every assignor and protocol type. A method throws a `GroupError` if it refuses a request at once.
 *
 * A successful answer leaves only after every earlier write has been stored. A coordinator that takes over therefore
 * knows each assignment that any member holds, and goes on in the same generation.
 */
export class ClassicGroup {
  readonly #host: GroupHost;
  readonly #members = new Members();
  #state: GroupState;
  #generation: number;
  #protocolType: string;
  #protocol: string | null;
  #leaderId: string | null;
  /** The latest write, which may still be on its way. */
  #stored: KafkaGroup;
  /** Holds, for each write on its way, the answers that leave once it is stored. */
  readonly #writes: Reply<void>[][] = [];

  readonly #joins = new Map<string, Reply<JoinResult>>();
  readonly #syncs = new Map<string, Reply<SyncResult>>();
  /** These members have yet to ask for their assignment in this generation. */
  readonly #unsynced = new Set<string>();
  /** These ids have been handed out, and their clients have yet to join with them. */
  readonly #pendingIds = new Set<string>();

  /** All deadlines are on this clock, which only `advance` moves. */
  #nowMs = 0;
  /** When each member's session ends, and when each pending id is forgotten. */
  readonly #expiresAtMs = new Map<string, number>();
  /** The members have until then to join, or after that to sync. */
  #phaseEndMs = 0;
  #initialDelayEndMs = 0;

  constructor(stored: KafkaGroup, host: GroupHost) {
    this.#host = host;
    this.#stored = stored;
    this.#state = stored.members.length > 0 ? 'Stable' : 'Empty';
    this.#generation = stored.generation;
    this.#protocolType = stored.protocolType;
    this.#protocol = stored.protocol;
    this.#leaderId = stored.leaderId;
    for (const member of stored.members) {
      this.#members.set(member);
      // A member may need one whole session to notice that the former coordinator is frozen.
      this.#expiresAtMs.set(member.memberId, 2 * member.sessionTimeoutMs);
    }
    if (stored.isActive && this.#state === 'Empty') this.#store(this.current);
  }

  get state(): GroupState {
    return this.#state;
  }

  get current(): KafkaGroup {
    return {
      isActive: this.#state !== 'Empty',
      generation: this.#generation,
      protocolType: this.#protocolType,
      protocol: this.#protocol,
      leaderId: this.#leaderId,
      members: this.#members.all,
    };
  }

  get bytes(): number {
    return this.#members.bytes + this.#pendingIds.size * PENDING_ID_BYTES;
  }

  /** True if the group holds nothing that is not stored, and waits for nothing. */
  get isIdle(): boolean {
    return this.#state === 'Empty' && this.#pendingIds.size === 0 && this.#writes.length === 0;
  }

  join(request: JoinRequest, reply: Reply<JoinResult>): void {
    const { protocolType, acceptsMemberId, canSkipAssignment, ...offer } = request;
    this.#checkProtocols(request);
    const former = this.#formerSelfOf(request);
    const prefix = (offer.instanceId ?? offer.clientId).slice(0, MAX_ID_PREFIX_LENGTH);
    const memberId = offer.memberId || `${prefix}-${this.#host.uniqueId()}`;
    if (!former && !this.#pendingIds.has(memberId)) {
      if (this.#expiresAtMs.size >= MAX_MEMBERS) throw tooLarge(`A group may have ${MAX_MEMBERS} members.`);
      if (acceptsMemberId && offer.instanceId === null) this.#handOut(memberId, offer.sessionTimeoutMs);
    }
    const instanceId = former ? former.instanceId : offer.instanceId;
    const member = { ...offer, memberId, instanceId, assignment: former?.assignment ?? NO_ASSIGNMENT };
    this.#reserve(bytesOf(member) - bytesOf(former));

    if (former?.memberId === memberId && this.#missedItsAnswer(former, member)) {
      this.#answer(reply, this.#joinResultOf(memberId));
      return;
    }
    const formerLeaderId = this.#leaderId;
    const isRestart = former !== undefined && former.memberId !== memberId;
    if (isRestart) this.#replace(former.memberId, memberId);
    this.#pendingIds.delete(memberId);
    this.#members.set(member);
    this.#renewSession(member);

    if (isRestart && this.#state === 'Stable' && this.#keepsAssignment(former, member)) {
      this.#store(this.current);
      const result = this.#joinResultOf(memberId);
      // An older client that saw itself as the leader would compute an assignment that nobody receives.
      const asFollower = { ...result, leaderId: formerLeaderId, members: [] };
      const skipsAssignment = memberId === this.#leaderId;
      this.#answer(reply, canSkipAssignment ? { ...result, skipsAssignment } : asFollower);
      return;
    }
    this.#storeIdentity(member);
    this.#joins.get(memberId)?.reject(new GroupError('REBALANCE_IN_PROGRESS'));
    this.#joins.set(memberId, reply);
    if (this.#state === 'Empty') this.#activate(protocolType);
    if (!former && this.#nowMs < this.#initialDelayEndMs)
      this.#initialDelayEndMs = this.#nowMs + INITIAL_DELAY_MS;
    this.#rebalance();
  }

  sync(request: SyncRequest, reply: Reply<SyncResult>): void {
    const { memberId } = this.#checkMember(request);
    const { protocolType, protocol } = request;
    if (
      (protocolType ?? this.#protocolType) !== this.#protocolType ||
      (protocol ?? this.#protocol) !== this.#protocol
    )
      throw new GroupError('INCONSISTENT_GROUP_PROTOCOL');
    if (this.#state === 'PreparingRebalance') throw new GroupError('REBALANCE_IN_PROGRESS');
    if (this.#state === 'CompletingRebalance' && memberId === this.#leaderId) this.#assign(request);
    this.#unsynced.delete(memberId);
    this.#syncs.get(memberId)?.reject(new GroupError('REBALANCE_IN_PROGRESS'));
    this.#syncs.set(memberId, reply);
    if (this.#state !== 'Stable') return;
    for (const [member, waiting] of this.#take(this.#syncs)) {
      const { assignment } = member;
      this.#answer(waiting, { protocolType: this.#protocolType, protocol: this.#protocol, assignment });
    }
  }

  heartbeat(request: MemberRequest): void {
    this.#renewSession(this.#checkMember(request));
    if (this.#state === 'PreparingRebalance') throw new GroupError('REBALANCE_IN_PROGRESS');
  }

  /** Answers with each member's refusal, if it has one. An operator names a static member by its instance id alone. */
  leave(identities: readonly MemberIdentity[], reply: Reply<(GroupError | undefined)[]>): void {
    const { size } = this.#members;
    const refusals = identities.map(({ memberId, instanceId }) => {
      const id = memberId || (this.#members.withInstanceId(instanceId)?.memberId ?? '');
      try {
        if (!this.#pendingIds.has(id)) this.#members.identify({ memberId: id, instanceId });
        this.#remove(id);
        return undefined;
      } catch (error) {
        return error as GroupError;
      }
    });
    if (this.#members.size < size) this.#rebalance();
    else this.#completeJoinIfDue();
    this.#answer(reply, refusals);
  }

  /** Throws unless the client may commit offsets now. A client that is no member may do so while the group is empty. */
  admitCommit(request: MemberRequest): void {
    if (request.generation < 0 && this.#state === 'Empty') return;
    const member = this.#checkMember(request);
    if (this.#state === 'CompletingRebalance') throw new GroupError('REBALANCE_IN_PROGRESS');
    this.#renewSession(member);
  }

  /** Lets time pass, and returns the ids of the members that were removed because they let a deadline pass. */
  advance(elapsedMs: number): string[] {
    // Members that wait for a write send no heartbeats.
    if (this.#writes.length > 0) return [];
    this.#nowMs += elapsedMs;
    const late: string[] = [];
    for (const [id, expiresAtMs] of this.#expiresAtMs) {
      if (this.#joins.has(id) || this.#syncs.has(id)) continue;
      if (this.#nowMs < expiresAtMs && !this.#hasMissedPhase(id)) continue;
      if (!this.#pendingIds.has(id)) late.push(id);
      this.#remove(id);
    }
    if (late.length > 0) this.#rebalance();
    else this.#completeJoinIfDue();
    return late;
  }

  onStored(): void {
    for (const reply of this.#writes.shift() ?? []) reply.resolve();
  }

  /** Fails every request that waits. The group must not be used afterwards. */
  close(error: unknown): void {
    const waiting = [...this.#joins.values(), ...this.#syncs.values(), ...this.#writes.splice(0).flat()];
    for (const reply of waiting) reply.reject(error);
  }

  #checkProtocols({ protocolType, protocols }: JoinRequest): void {
    if (protocols.length > MAX_PROTOCOLS) throw tooLarge(`A member may offer ${MAX_PROTOCOLS} assignors.`);
    const hasType = this.#state === 'Empty' ? protocolType !== '' : protocolType === this.#protocolType;
    if (!hasType || this.#members.commonProtocols(protocols).length === 0)
      throw new GroupError('INCONSISTENT_GROUP_PROTOCOL');
  }

  #checkMember(request: MemberRequest): KafkaMember {
    const member = this.#members.identify(request);
    if (request.generation !== this.#generation) throw new GroupError('ILLEGAL_GENERATION');
    return member;
  }

  /** Finds the member that is joining again, or the one whose process has restarted. */
  #formerSelfOf(identity: MemberIdentity): KafkaMember | undefined {
    if (identity.memberId === '') return this.#members.withInstanceId(identity.instanceId);
    if (identity.instanceId === null && this.#pendingIds.has(identity.memberId)) return undefined;
    return this.#members.identify(identity);
  }

  /** A leader that joins a stable group again wants a new assignment, for instance because a topic has grown. */
  #missedItsAnswer(former: KafkaMember, member: KafkaMember): boolean {
    if (this.#state === 'PreparingRebalance' || !isDeepStrictEqual(former.protocols, member.protocols))
      return false;
    return this.#state === 'CompletingRebalance' || member.memberId !== this.#leaderId;
  }

  /** A static member that restarts with other topics needs a new assignment, or nobody would read them. */
  #keepsAssignment(former: KafkaMember, member: KafkaMember): boolean {
    const [before, after] = [former, member].map((each) => protocolOf(each, this.#protocol)?.topics);
    return this.#members.electProtocol() === this.#protocol && isDeepStrictEqual(before, after);
  }

  #handOut(memberId: string, sessionTimeoutMs: number): never {
    this.#reserve(PENDING_ID_BYTES);
    this.#pendingIds.add(memberId);
    this.#renewSession({ memberId, sessionTimeoutMs });
    throw new GroupError('MEMBER_ID_REQUIRED', { memberId });
  }

  #reserve(bytes: number): void {
    if (bytes <= 0) return;
    if (this.bytes + bytes > MAX_GROUP_BYTES)
      throw tooLarge(`A group's subscriptions and assignments may take ${MAX_GROUP_BYTES} bytes.`);
    if (!this.#host.reserve(bytes)) throw tooLarge('The coordinator has no memory left for members.');
  }

  /** The first write keeps native consumers out of the group, or fails because one is in it. */
  #activate(protocolType: string): void {
    this.#protocolType = protocolType;
    this.#initialDelayEndMs = this.#nowMs + INITIAL_DELAY_MS;
    this.#store({ ...this.#stored, protocolType, isActive: true });
  }

  #replace(formerId: string, memberId: string): void {
    if (this.#leaderId === formerId) this.#leaderId = memberId;
    this.#remove(formerId, 'FENCED_INSTANCE_ID');
  }

  /** A coordinator that took over with a static member's former id would fence the member, which ends its client. */
  #storeIdentity({ memberId, instanceId }: KafkaMember): void {
    const { members, leaderId } = this.#stored;
    const former = members.find((member) => instanceId !== null && member.instanceId === instanceId);
    if (!former || former.memberId === memberId) return;
    this.#store({
      ...this.#stored,
      leaderId: leaderId === former.memberId ? memberId : leaderId,
      members: members.map((member) => (member === former ? { ...former, memberId } : member)),
    });
  }

  #remove(memberId: string, code: GroupError['code'] = 'UNKNOWN_MEMBER_ID'): void {
    for (const waiting of [this.#joins, this.#syncs]) {
      waiting.get(memberId)?.reject(new GroupError(code));
      waiting.delete(memberId);
    }
    for (const each of [this.#members, this.#pendingIds, this.#unsynced, this.#expiresAtMs])
      each.delete(memberId);
  }

  /** A static member that does not join stays in the group until its session ends. */
  #hasMissedPhase(memberId: string): boolean {
    if (this.#nowMs < this.#phaseEndMs) return false;
    if (this.#state !== 'PreparingRebalance') return this.#unsynced.has(memberId);
    return this.#members.get(memberId)?.instanceId === null;
  }

  #rebalance(): void {
    if (this.#state !== 'PreparingRebalance') {
      for (const [, reply] of this.#take(this.#syncs)) reply.reject(new GroupError('REBALANCE_IN_PROGRESS'));
      this.#beginPhase('PreparingRebalance');
    }
    this.#completeJoinIfDue();
  }

  #beginPhase(state: GroupState): void {
    this.#state = state;
    this.#unsynced.clear();
    const timeoutsMs = this.#members.all.map(({ rebalanceTimeoutMs }) => rebalanceTimeoutMs);
    this.#phaseEndMs = this.#nowMs + Math.max(0, ...timeoutsMs);
  }

  #completeJoinIfDue(): void {
    if (this.#state !== 'PreparingRebalance') return;
    const { size } = this.#members;
    const haveAllJoined = this.#joins.size === size + this.#pendingIds.size;
    const isDue =
      (haveAllJoined && this.#nowMs >= this.#initialDelayEndMs) ||
      (this.#nowMs >= this.#phaseEndMs && this.#joins.size > 0);
    if (size > 0 && !isDue) return;

    this.#generation++;
    this.#initialDelayEndMs = 0;
    this.#protocol = size > 0 ? this.#members.electProtocol() : null;
    if (!this.#joins.has(this.#leaderId ?? '')) this.#leaderId = this.#joins.keys().next().value ?? null;
    this.#beginPhase(size > 0 ? 'CompletingRebalance' : 'Empty');
    if (size === 0) this.#store(this.current);
    for (const { memberId } of this.#members.all) this.#unsynced.add(memberId);
    for (const [{ memberId }, reply] of this.#take(this.#joins))
      this.#answer(reply, this.#joinResultOf(memberId));
  }

  #assign({ assignmentOf }: SyncRequest): void {
    const members = this.#members.all.map((member) => ({
      ...member,
      assignment: assignmentOf(member.memberId, this.#protocolType),
    }));
    this.#reserve(members.reduce((bytes, member) => bytes + bytesOf(member), -this.#members.bytes));
    for (const member of members) this.#members.set(member);
    this.#state = 'Stable';
    this.#store(this.current);
  }

  /** Only the leader is told of the other members. */
  #joinResultOf(memberId: string): JoinResult {
    return {
      generation: this.#generation,
      protocolType: this.#protocolType,
      protocol: this.#protocol,
      leaderId: this.#leaderId,
      members: memberId === this.#leaderId ? this.#members.all : [],
      memberId,
      skipsAssignment: false,
    };
  }

  /** Empties a map of waiting requests. Their members could send no heartbeats, so their sessions begin anew. */
  #take<T>(waiting: Map<string, Reply<T>>): [KafkaMember, Reply<T>][] {
    const taken = Array.from(waiting, ([memberId, reply]): [KafkaMember, Reply<T>] => [
      this.#members.get(memberId) as KafkaMember,
      reply,
    ]);
    waiting.clear();
    for (const [member] of taken) this.#renewSession(member);
    return taken;
  }

  #renewSession({ memberId, sessionTimeoutMs }: Pick<KafkaMember, 'memberId' | 'sessionTimeoutMs'>): void {
    this.#expiresAtMs.set(memberId, this.#nowMs + sessionTimeoutMs);
  }

  #store(group: KafkaGroup): void {
    this.#stored = group;
    this.#writes.push([]);
    this.#host.store(group);
  }

  #answer<T>(reply: Reply<T>, result: T): void {
    const held = this.#writes.at(-1);
    if (held) held.push({ resolve: () => reply.resolve(result), reject: (error) => reply.reject(error) });
    else reply.resolve(result);
  }
}

function tooLarge(message: string): GroupError {
  return new GroupError('GROUP_MAX_SIZE_REACHED', { message });
}
