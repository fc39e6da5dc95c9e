export const PARTITIONS = [0, 1, 2, 3, 4, 5];
export const SESSION_MS = 6000;
export const REBALANCE_MS = 9000;
const HEARTBEAT_MS = 1000;

/** A consumer that acts as Java's does. A cooperative one keeps its partitions through a rebalance, and an eager one does not. */
export class ModelClient {
  readonly name: string;
  readonly instanceId: string | null;
  memberId = '';
  generation = -1;
  owned: number[] = [];
  step: 'join' | 'sync' | 'consume' = 'join';
  isDead = false;
  /** A later process has started with this one's instance id. */
  isSuperseded = false;
  pausedUntilMs = 0;
  /** The application hangs before this step, while a background thread goes on sending heartbeats. */
  hangsAt: 'join' | 'sync' | undefined;
  readonly #world;
  readonly #isModern: boolean;
  readonly #requestTimeoutMs: number;
  #assignments = new Map();
  #awaited: { sinceMs: number } | undefined;
  #nextRequestMs = 0;

  constructor(world, name: string, instanceId: string | null) {
    this.#world = world;
    this.name = name;
    this.instanceId = instanceId;
    this.#isModern = world.random.chance(0.6);
    // A client that has no member id yet would add a member each time that it gave up on a join.
    this.#requestTimeoutMs = this.#isModern && world.random.chance(0.3) ? 3000 : REBALANCE_MS + 3000;
  }

  get identity() {
    return { memberId: this.memberId, instanceId: this.instanceId, generation: this.generation };
  }

  act() {
    const { nowMs, random } = this.#world;
    if (this.isDead || nowMs < this.pausedUntilMs || nowMs < this.#nextRequestMs) return;
    const timeoutMs = this.step === 'consume' ? SESSION_MS / 3 : this.#requestTimeoutMs;
    if (this.#awaited && nowMs < this.#awaited.sinceMs + timeoutMs) return;
    if (this.step === 'join' && this.hangsAt !== 'join') return this.#join();
    if (this.step === 'sync' && this.hangsAt !== 'sync') return this.#sync();
    this.#nextRequestMs = nowMs + HEARTBEAT_MS;
    const isCommit = this.step === 'consume' && random.chance(0.3);
    this.#send(isCommit ? 'commit' : 'heartbeat', { ...this.identity, owned: this.owned }, () => {});
  }

  #join() {
    if (!this.#world.isCooperative) this.owned = [];
    const request = {
      ...{ memberId: this.memberId, instanceId: this.instanceId, clientId: this.name, clientHost: '' },
      ...{ sessionTimeoutMs: SESSION_MS, rebalanceTimeoutMs: REBALANCE_MS, protocolType: 'consumer' },
      protocols: [{ name: 'assignor', bytes: JSON.stringify(this.owned) }],
      ...{ acceptsMemberId: this.#isModern, canSkipAssignment: this.#isModern },
    };
    this.#send('join', request, ({ memberId, generation, members, skipsAssignment }) => {
      Object.assign(this, { memberId, generation, step: 'sync' });
      this.#assignments = skipsAssignment ? new Map() : this.#assign(members);
    });
  }

  /** A partition that is to move is first assigned to nobody, so that its owner gives it up. */
  #assign(members) {
    const sorted = members.toSorted((a, b) => (a.memberId < b.memberId ? -1 : 1));
    const held = sorted.map(({ protocols }) => JSON.parse(protocols[0].bytes));
    return new Map(
      sorted.map(({ memberId }, at) => {
        const isFree = (partition) =>
          held.every((owned, other) => other === at || !owned.includes(partition));
        return [memberId, PARTITIONS.filter((each) => each % sorted.length === at && isFree(each))];
      }),
    );
  }

  #sync() {
    const assignments = this.#assignments;
    const assignmentOf = (memberId) => ({
      bytes: JSON.stringify(assignments.get(memberId) ?? []),
      partitions: [],
    });
    this.#send(
      'sync',
      { ...this.identity, protocolType: null, protocol: null, assignmentOf },
      ({ assignment }) => {
        const assigned = JSON.parse(assignment.bytes);
        const hasRevoked = this.owned.some((partition) => !assigned.includes(partition));
        this.owned = assigned;
        this.step = hasRevoked ? 'join' : 'consume';
        this.#world.onAssigned(this);
      },
    );
  }

  #send(kind, request, onResult) {
    const awaited = { sinceMs: this.#world.nowMs };
    this.#awaited = awaited;
    this.#world.send(this, kind, request, (error, result) => {
      if (this.#awaited !== awaited || this.isDead) return;
      this.#awaited = undefined;
      if (error) this.#onError(error, kind);
      else onResult(result);
    });
  }

  #onError({ code, memberId }, kind) {
    if (code === 'NOT_COORDINATOR') {
      if (kind === 'sync') this.step = 'join';
      this.#nextRequestMs = this.#world.nowMs + 200;
      return;
    }
    if (code === 'FENCED_INSTANCE_ID') return this.#world.onFenced(this);
    if (this.hangsAt && this.step !== 'consume') return;
    this.step = 'join';
    this.#nextRequestMs = 0;
    if (code === 'MEMBER_ID_REQUIRED') this.memberId = memberId;
    else if (code === 'UNKNOWN_MEMBER_ID') Object.assign(this, { memberId: '', owned: [] });
    else if (code === 'ILLEGAL_GENERATION') this.owned = [];
    else if (code !== 'REBALANCE_IN_PROGRESS') throw new Error(`${this.name} was refused with ${code}.`);
  }
}
