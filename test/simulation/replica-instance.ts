import { nextCount } from '../../packages/broker/src/cluster/rollback.ts';
import type { ReplicaEnvironment, SetView } from '../../packages/broker/src/replication/core/environment.ts';
import type { ReplicaMessage } from '../../packages/broker/src/replication/core/messages.ts';
import { Replica } from '../../packages/broker/src/replication/core/replica.ts';
import { TICK_MS } from '../../packages/broker/src/replication/core/replica-set-state.ts';
import type { Machine } from './machine.ts';
import type { ModelLog } from './model-log.ts';
import type { Session } from './model-registry.ts';
import { ModelStore } from './model-store.ts';
import type { Simulation } from './simulation.ts';

const START_MS = Date.UTC(2030, 0, 1);

/** Runs one instance of the real `Replica` in a model environment. It stands for `Replication`. */
export class ReplicaInstance {
  readonly name: string;
  readonly store: ModelStore;
  readonly replica: Replica;
  session: Session;
  /** The epoch in which it serves. */
  leadingEpoch: number | undefined;
  isOver = false;
  /** What has fallen due while it is frozen. */
  frozen: (() => void)[] | undefined;
  /** It cannot reach ZooKeeper before this time. */
  blindUntilMs = 0;
  readonly #sim: Simulation;
  #view: SetView;
  #readsOwed = 0;

  constructor(sim: Simulation, machine: Machine, session: Session, knownEpoch: number) {
    this.#sim = sim;
    this.name = machine.disk.name;
    this.session = session;
    this.store = new ModelStore(sim, this, machine.disk);
    this.#view = { set: sim.registry.set, version: sim.registry.version };
    const env: ReplicaEnvironment = {
      settings: {
        ...sim.settings,
        storageId: this.name,
        runId: `run${++sim.runs}`,
        knownEpoch,
        acceptsLoss: false,
      },
      logs: this.store,
      send: (to, message) => sim.network.send(this, to, message),
      writeSet: (write, done) => sim.registry.write(this, write, done),
      wallClockMs: () => START_MS + sim.clock.nowMs + machine.clockErrorMs,
      hasClients: () => machine.hasClients,
      warn: (text) => sim.trace?.(`${this.name} warns: ${text}`),
      onCommitted: (logs) => sim.activeChecker.onCommitted(this, logs as ModelLog[]),
      onStatus: () => this.#updateLeadingEpoch(),
    };
    this.replica = new Replica(env, this.#view, this.#nodeOwner(sim.registry.owner));
    const tick = () => {
      this.after(TICK_MS, tick);
      this.replica.tick();
    };
    this.after(sim.random.int(1, TICK_MS), tick);
    this.refresh();
    this.#raiseCount(machine);
  }

  get isAdopting() {
    const { status } = this.replica;
    return status.role === 'waiting' && status.reason.includes('copying from');
  }

  after(delayMs: number, work: () => void) {
    this.#sim.clock.after(delayMs, () => this.run(work));
  }

  run(work: () => void) {
    if (this.frozen) this.frozen.push(work);
    else if (!this.isOver) work();
  }

  thaw() {
    const due = this.frozen ?? [];
    this.frozen = undefined;
    for (const work of due) this.run(work);
  }

  knows(peer: string) {
    for (const id in this.#view.set.members) if (this.#view.set.members[id].storageId === peer) return true;
    return false;
  }

  receive(from: string, message: ReplicaMessage) {
    if (!this.knows(from)) return;
    if (message.type === 'stale') this.#sim.count('old epochs refused');
    if (message.type === 'orphaned') this.#sim.count('leaders missed by a follower');
    this.replica.onMessage(from, message);
  }

  /** Reads the registry. Reads take turns, and each may be stale by the time that it arrives. */
  refresh() {
    if (this.#readsOwed < 2 && ++this.#readsOwed === 1) this.#read();
  }

  /** Reads at an offset, and gives the hole that is there, if any. */
  check(log: ModelLog, offset: number) {
    const hole = log.findHole(offset);
    if (hole) this.replica.onDamage(log);
    return hole;
  }

  /** As `SnapshotRestoreCounter`: a crash may come between any two steps, and the registry's write may land after it. */
  #raiseCount(machine: Machine) {
    const { registry, random, clock } = this.#sim;
    const { disk, id } = machine;
    const before = registry.counts[id];
    const count = nextCount(disk.count, before);
    disk.count = { storageId: disk.name, raised: count, confirmed: disk.count?.confirmed ?? 0 };
    clock.after(random.int(1, 20), () => {
      if (registry.counts[id] !== before) return;
      registry.counts[id] = { storageId: disk.name, count };
      this.after(random.int(1, 20), () => (disk.count = { ...disk.count, confirmed: count }));
    });
    this.after(random.int(100, 1000), () => this.#raiseCount(machine));
  }

  #read() {
    const sim = this.#sim;
    const blindMs = Math.max(0, this.blindUntilMs - sim.clock.nowMs);
    this.after(blindMs + sim.delayMs(sim.faultRates.slowRegistry, 900), () => {
      const { set, version, owner } = sim.registry;
      this.after(sim.delayMs(sim.faultRates.slowRegistry, 600), () => {
        if (version < sim.registry.version) sim.count('stale views');
        this.#view = { set, version };
        if (--this.#readsOwed > 0) this.#read();
        this.replica.onSetRead(this.#view, this.#nodeOwner(owner));
      });
    });
  }

  #nodeOwner(owner: Session | undefined) {
    return owner === undefined ? 'nobody' : owner === this.session ? 'us' : 'another';
  }

  #updateLeadingEpoch() {
    if (this.leadingEpoch === this.replica.leadingEpoch) return;
    this.leadingEpoch = this.replica.leadingEpoch;
    if (this.leadingEpoch !== undefined) this.#sim.activeChecker.onLeading(this);
  }
}
