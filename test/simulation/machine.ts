import { findRollback } from '../../packages/broker/src/cluster/rollback.ts';
import type { Session } from './model-registry.ts';
import { ModelDisk, NOTED_WITHIN_MS } from './model-store.ts';
import { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

export type Ending = 'crash' | 'power cut' | 'clean stop' | 'failed sync';

/** The machine of one replica. It has a disk, and a process while the replica runs. */
export class Machine {
  readonly id: number;
  disk: ModelDisk;
  instance: ReplicaInstance | undefined;
  /** With power and no process, its port refuses connections. */
  hasPower = true;
  /** Whether clients reach it while it leads. */
  hasClients = true;
  clockErrorMs = 0;
  readonly #sim: Simulation;
  #wipes = 0;
  /** A process whose store failed keeps its session, and remembers its epoch. */
  #kept: { session: Session; epoch: number } | undefined;

  constructor(sim: Simulation, id: number) {
    this.#sim = sim;
    this.id = id;
    this.disk = new ModelDisk('ABCDE'[id]);
  }

  start() {
    if (this.instance) return;
    const sim = this.#sim;
    sim.trace?.(`${this.disk.name} starts`);
    this.hasPower = true;
    const rollback = findRollback(this.disk.count, sim.registry.counts[this.id]);
    if (rollback === 'registry' && sim.rollbackChecker)
      sim.count('restores of ZooKeeper that a replica noticed');
    else if (rollback) throw new Error(`${this.disk.name} takes the ${rollback} for restored, and it is not`);
    if (!this.#kept) sim.registry.register(this.id, this.disk.name);
    const epochs = this.disk.logs.map((log) => log.epochs.at(-1)?.[0] ?? 0);
    const session = this.#kept?.session.isExpired === false ? this.#kept.session : { isExpired: false };
    this.instance = new ReplicaInstance(sim, this, session, Math.max(this.#kept?.epoch ?? 0, ...epochs));
    this.#kept = undefined;
  }

  end(how: Ending) {
    const { instance } = this;
    if (!instance) return;
    const sim = this.#sim;
    sim.trace?.(`${instance.name}: ${how}`);
    sim.count(`ends by ${how}`);
    if (how === 'clean stop' || how === 'failed sync') instance.replica.stop();
    instance.isOver = true;
    this.instance = undefined;
    this.hasPower = how !== 'power cut';
    const lingerMs = how === 'clean stop' ? 5 : sim.settings.sessionTimeoutMs;
    if (how === 'failed sync') this.#kept = { session: instance.session, epoch: instance.replica.epoch };
    else sim.clock.after(lingerMs, () => sim.registry.expire(instance.session));
    this.#recover(how !== 'clean stop');
  }

  wipe() {
    this.disk = new ModelDisk(this.#newName());
  }

  /** Puts back a copy of the folder that admission knows for one. It gets a name that has never been in sync. */
  restore(copy: ModelDisk) {
    this.disk = copy.copy(this.#newName());
  }

  #newName() {
    return `${'ABCDE'[this.id]}${++this.#wipes}`;
  }

  #recover(losesUnsynced: boolean) {
    const { random, clock } = this.#sim;
    for (const log of this.disk.logs) {
      if (losesUnsynced && log.durableEnd < log.endOffset && random.chance(0.7)) {
        const { baseOffset } = log.cells[random.int(log.durableEnd, log.endOffset - 1)];
        log.dropFrom(Math.max(baseOffset, log.durableEnd));
        this.#sim.count('unsynced tails lost');
      }
      log.durableEnd = log.endOffset;
      if (
        losesUnsynced &&
        clock.nowMs - log.committedAtMs < NOTED_WITHIN_MS &&
        log.highWatermark > log.storedHighWatermark
      )
        log.highWatermark = log.cells[random.int(log.storedHighWatermark, log.highWatermark - 1)].baseOffset;
      log.storedHighWatermark = log.highWatermark = Math.max(log.highWatermark, log.storedHighWatermark);
      if (random.chance(0.5)) log.floorOffset = Math.max(log.floorOffset, log.storedFloor);
      log.storedFloor = log.floorOffset;
      log.holes = log.holes.filter(() => random.chance(0.7)).map((hole) => ({ ...hole, isLost: false }));
    }
  }
}
