/**
 * Runs one group's state machine against model clients and a model ZooKeeper. Clients crash, pause, hang and restart,
 * replies are late or lost, writes are slow or fail, and the coordinator changes at any moment.
 */
import { ClassicGroup } from '../../packages/broker/src/groups/classic-group.ts';
import { GroupError } from '../../packages/broker/src/groups/errors.ts';
import { Random } from '../support/random.ts';
import { ModelClient, PARTITIONS, REBALANCE_MS, SESSION_MS } from './model-client.ts';

const STEP_MS = 100;
const NO_GROUP = {
  isActive: false,
  generation: 0,
  protocolType: '',
  protocol: null,
  leaderId: null,
  members: [],
};

class GroupSimulation {
  readonly random: Random;
  readonly isCooperative: boolean;
  readonly trace: string[] = [];
  nowMs = 0;
  readonly #counts;
  #clients: ModelClient[] = [];
  #machine: ClassicGroup | undefined;
  /** What ZooKeeper holds, and the writes that are on their way there. */
  #durable = NO_GROUP;
  #writes = [];
  #deliveries = [];
  #unanswered = new Set();
  #isCalm = false;
  #serial = 0;

  constructor(seed: number, counts) {
    this.random = new Random(seed);
    this.isCooperative = this.random.chance(0.5);
    this.#counts = counts;
  }

  play() {
    this.#elect();
    for (let count = this.random.int(1, 3); count > 0; count--) this.#start();
    this.#run(60_000, () => this.#disturb());

    this.#isCalm = true;
    if (!this.#machine) this.#elect();
    for (const client of this.#clients) client.isDead ||= client.isSuperseded;
    // A member that hangs in a rebalance must not hold up the others.
    if (this.#live.length === 0) this.#start();
    this.#start();
    this.#settle();
    for (const client of this.#clients) client.isDead ||= client.hangsAt !== undefined;
    this.#settle();

    this.#expectNoRebalance('a change of coordinator', () => {
      this.#depose();
      this.#run(this.random.int(0, 20_000));
      this.#elect();
      // Members stay with a frozen coordinator until their own timeout.
      for (const client of this.#live)
        client.pausedUntilMs = this.nowMs + this.random.int(0, 1.5 * SESSION_MS);
    });
    const restarted = this.#live.find(({ instanceId }) => instanceId !== null);
    if (restarted) {
      this.#expectNoRebalance("a static member's restart", () => {
        restarted.isDead = true;
        this.#start(restarted.instanceId);
        this.#run(2000);
        this.#depose();
        this.#elect();
      });
    }

    for (const client of this.#clients) client.isDead = true;
    this.#run(3 * SESSION_MS);
    if (this.#durable.isActive || !this.#machine.isIdle) throw new Error('The group never became empty.');
    if (this.#unanswered.size > 0) throw new Error('A request was never answered.');
  }

  send(client: ModelClient, kind, request, onReply) {
    const ticket = {};
    this.#unanswered.add(ticket);
    const answer = (error, result?) => {
      if (!this.#unanswered.delete(ticket)) throw new Error(`A ${kind} was answered twice.`);
      if (error && !(error instanceof GroupError)) throw error;
      if (error) this.#note(error.code, `${kind} of ${client.name}`);
      else this.#checkAnswer(client, kind, request, result);
      if (!this.#isCalm && this.random.chance(0.02))
        return this.#note('replies lost', `${kind} of ${client.name}`);
      const atMs = this.nowMs + (this.#isCalm ? 0 : this.random.pick([0, 0, 0, 100, 700]));
      this.#deliveries.push({ atMs, client, deliver: () => onReply(error, result) });
    };
    const reply = { resolve: (result) => answer(undefined, result), reject: answer };
    const machine = this.#machine;
    try {
      if (!machine) throw new GroupError('NOT_COORDINATOR');
      if (kind === 'heartbeat') reply.resolve(machine.heartbeat(request));
      else if (kind === 'commit') reply.resolve(machine.admitCommit(request));
      else machine[kind](request, reply);
    } catch (error) {
      if (!(error instanceof GroupError)) throw error;
      answer(error);
    }
  }

  /** A static member that misses a rebalance keeps its place without being asked to give anything up, as in Kafka. */
  onAssigned(client: ModelClient) {
    this.#note('assignments', `${client.name} has ${client.owned} in ${client.generation}`);
    if (client.generation !== this.#durable.generation) return;
    for (const other of this.#live) {
      const isMember = this.#durable.members.some(({ memberId }) => memberId === other.memberId);
      if (
        other !== client &&
        isMember &&
        !other.instanceId &&
        other.owned.some((each) => client.owned.includes(each))
      )
        throw new Error(`Two owners: ${client.name} and ${other.name} have the same partition.`);
    }
  }

  onFenced(client: ModelClient) {
    const rivals = this.#clients.filter(
      (other) => other !== client && other.instanceId === client.instanceId,
    );
    // Of two processes with one instance id that both run, the one that joined last wins.
    if (!client.isSuperseded && rivals.every(({ isSuperseded }) => !isSuperseded))
      throw new Error(`${client.name} was fenced though it has no rival.`);
    client.isDead = true;
  }

  get #live() {
    return this.#clients.filter(({ isDead }) => !isDead);
  }

  #checkAnswer(client: ModelClient, kind, request, result) {
    if (kind === 'join' && !this.#durable.isActive)
      throw new Error(`${client.name} joined a group that native consumers could still enter.`);
    if (kind === 'sync') {
      const stored = this.#durable.members.find(({ memberId }) => memberId === request.memberId);
      if (
        this.#durable.generation !== request.generation ||
        stored?.assignment.bytes !== result.assignment.bytes
      )
        throw new Error(`${client.name} was given an assignment that is not stored.`);
    }
    if (kind !== 'commit') return;
    // A commit is written after the writes that are on their way.
    const latest = this.#writes.at(-1) ?? this.#durable;
    const member = latest.members.find(({ memberId }) => memberId === request.memberId);
    const assigned = JSON.parse(member?.assignment.bytes ?? '[]');
    if (request.owned.some((partition) => !assigned.includes(partition)))
      throw new Error(`${client.name} committed for a partition that it does not own.`);
    this.#count('commits');
  }

  #disturb() {
    const { random } = this;
    if (!this.#machine && random.chance(0.1)) this.#elect();
    if (
      this.#machine &&
      random.chance(this.#machine.state === 'Stable' && !this.#writes.length ? 0.003 : 0.015)
    )
      this.#depose();
    if (!random.chance(0.03)) return;
    const client = random.pick(this.#live);
    const fault = client
      ? random.pick(['start', 'start', 'crash', 'leave', 'pause', 'hang', 'restart', 'rejoin'])
      : 'start';
    this.#note(fault, client?.name);
    if (fault === 'start' && this.#live.length < 6) this.#start();
    if (fault === 'crash' || fault === 'leave') client.isDead = true;
    if (fault === 'leave') this.send(client, 'leave', [client.identity], () => {});
    if (fault === 'pause') client.pausedUntilMs = this.nowMs + random.int(1000, 3 * SESSION_MS);
    if (fault === 'hang' && !client.instanceId) client.hangsAt = random.pick(['join', 'sync']);
    if (fault === 'rejoin' && client.step === 'consume') client.step = 'join';
    if (fault === 'restart' && client.instanceId) {
      client[random.chance(0.3) ? 'isSuperseded' : 'isDead'] = true;
      this.#start(client.instanceId);
    }
  }

  #start(instanceId = this.random.chance(0.4) ? `instance${++this.#serial}` : null) {
    this.#clients.push(new ModelClient(this, `client${++this.#serial}`, instanceId));
  }

  #elect() {
    const host = {
      store: (group) => this.#writes.push(group),
      reserve: () => true,
      uniqueId: () => String(this.random.int(0, 2 ** 31)),
    };
    this.#machine = new ClassicGroup(JSON.parse(JSON.stringify(this.#durable)), host);
  }

  /** The write that was under way may or may not have been applied. */
  #depose() {
    const isWriting = this.#writes.length > 0;
    this.#note(
      isWriting
        ? 'changes of coordinator during a write'
        : `changes of coordinator in ${this.#machine.state}`,
    );
    if (isWriting && this.random.chance(0.5)) this.#durable = this.#writes[0];
    this.#writes = [];
    this.#machine.close(new GroupError('NOT_COORDINATOR'));
    this.#machine = undefined;
  }

  #run(durationMs: number, onStep = () => {}) {
    for (const endMs = this.nowMs + durationMs; this.nowMs < endMs; this.nowMs += STEP_MS) {
      onStep();
      if (this.#writes.length > 0 && (this.#isCalm || this.random.chance(0.4))) {
        this.#durable = this.#writes.shift();
        this.#machine.onStored();
      }
      for (const memberId of this.#machine?.advance(STEP_MS) ?? []) this.#note('members timed out', memberId);
      const isDue = ({ atMs, client }) => this.nowMs >= Math.max(atMs, client.pausedUntilMs);
      const due = this.#deliveries.filter(isDue);
      this.#deliveries = this.#deliveries.filter((each) => !isDue(each));
      for (const { deliver } of due) deliver();
      for (const client of this.#clients) client.act();
    }
  }

  #settle() {
    this.#run(3 * SESSION_MS + 6 * REBALANCE_MS);
    this.#checkSettled();
  }

  #checkSettled() {
    const { generation, members } = this.#durable;
    const inGroup = this.#live.filter(({ memberId }) =>
      members.some((member) => member.memberId === memberId),
    );
    const owned = inGroup.flatMap(({ owned }) => owned).sort();
    const isSettled =
      this.#machine.state === 'Stable' &&
      inGroup.length === members.length &&
      this.#live.every(
        (client) => client.hangsAt || (client.generation === generation && client.step === 'consume'),
      ) &&
      String(owned) === String(PARTITIONS);
    if (!isSettled)
      throw new Error(`The group never settled: it is ${this.#machine.state}, and reads ${owned}.`);
  }

  #expectNoRebalance(what: string, act) {
    const { generation } = this.#durable;
    this.#note(`${what} in a calm group`);
    act();
    this.#run(4 * SESSION_MS);
    if (this.#durable.generation !== generation) throw new Error(`A rebalance followed ${what}.`);
    this.#checkSettled();
  }

  #note(event: string, detail = '') {
    this.#count(event);
    this.trace.push(`${this.nowMs} ${event} ${detail}`);
  }

  #count(event: string) {
    this.#counts[event] = (this.#counts[event] ?? 0) + 1;
  }
}

/** Gives the first failure, if there is one. `counts` gathers how often each kind of event happened. */
export function simulate(firstSeed: number, seeds: number, counts: Record<string, number> = {}) {
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
    const simulation = new GroupSimulation(seed, counts);
    try {
      simulation.play();
    } catch (error) {
      return { seed, error, trace: simulation.trace };
    }
  }
  return undefined;
}
