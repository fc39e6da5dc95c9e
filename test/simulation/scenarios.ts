import type { Faults } from './faults.ts';
import type { Machine } from './machine.ts';
import type { ModelLog } from './model-log.ts';
import { NOTED_WITHIN_MS } from './model-store.ts';
import { RollbackChecker } from './rollback-checker.ts';
import type { Simulation } from './simulation.ts';

const showsDamage = (log: ModelLog) =>
  log.damaged.size > 0 || log.holes.length > 0 || log.storedFloor > log.endOffset;

/** Puts one fault into a healthy set, and checks how the set responds. Random faults can only show that nothing is lost. */
export class Scenarios {
  readonly #sim: Simulation;
  readonly #faults: Faults;

  constructor(sim: Simulation, faults: Faults) {
    this.#sim = sim;
    this.#faults = faults;
  }

  runOne() {
    const { random, machines } = this.#sim;
    if (machines.length === 1) return;
    // A replica with damage may wait for all the others before it leads, so only this drill has a known answer then.
    if (machines.some(({ disk }) => disk.logs.some(showsDamage))) return this.#forgetSyncedData();
    random.pick([
      () => this.#restoreRegistry(),
      () => this.#restoreRegistry(),
      () => this.#restoreRegistry(),
      () => this.#fillDisks(),
      () => this.#turnClientsAway(),
      () => this.#slowAFollower(),
      () => this.#leaveOneSurvivor(),
      () => this.#forgetSyncedData(),
    ])();
  }

  #forgetSyncedData() {
    this.#faults.rollBack();
    this.#sim.work(400);
  }

  #fillDisks() {
    const sim = this.#sim;
    const { leader, machines, random } = sim;
    const { epoch } = sim.registry.set;
    const full = machines.filter((machine) => machine === leader || random.chance(0.4));
    sim.trace?.(`the disks of ${full.map(({ disk }) => disk.name)} fill up`);
    for (const { disk } of full) disk.fill(random.chance(0.5));
    sim.work(2500);
    if (machines.length - full.length >= sim.minInSync) {
      if (full.includes(sim.leader)) throw new Error('A leader with a full disk goes on leading');
      sim.count('handovers for a full disk');
    } else {
      if (sim.registry.set.epoch !== epoch)
        throw new Error('The lead moves although too few disks have space');
      sim.count('full disks with no successor');
    }
  }

  #turnClientsAway() {
    const sim = this.#sim;
    // Wait until the followers have forgotten the clients' connections from the phase of random faults.
    sim.clock.advance(5000);
    const { leader, random } = sim;
    const { epoch } = sim.registry.set;
    const reachable = random.pick(this.#followers);
    const [leaderHasClients, calls] = [random.chance(0.3), random.pick([0, 1, 10, 10])];
    sim.trace?.(
      `clients call ${reachable.disk.name} ${calls} times, and its leader has any: ${leaderHasClients}`,
    );
    leader.hasClients = leaderHasClients;
    for (let round = 0; round < 10; round++) {
      if (round < calls && reachable !== sim.leader) reachable.instance.replica.onClientCall();
      sim.work(200);
    }
    if (calls > 1 && !leaderHasClients) {
      if (sim.leader !== reachable) throw new Error('A leader that no client can reach goes on leading');
      sim.count('handovers to a replica that clients reach');
    } else if (sim.registry.set.epoch !== epoch) {
      throw new Error('The lead moves although no client needs that');
    }
  }

  #slowAFollower() {
    const sim = this.#sim;
    const slow = sim.random.pick(this.#followers);
    const isInSync = () => sim.registry.set.inSync.includes(slow.disk.name);
    sim.trace?.(`${slow.disk.name} runs for 30 ms at a time`);
    let droppedVersion: number | undefined;
    for (let round = 0; round < 12; round++) {
      sim.work(30);
      slow.instance.frozen = [];
      // No pause is long enough to have it dropped as silent.
      for (let pausedMs = 0; pausedMs < 330; pausedMs += 30) sim.work(30);
      slow.instance.thaw();
      if (!isInSync()) droppedVersion ??= sim.registry.version;
      // By the node's version, since it may have joined and been dropped again within one round.
      if (sim.registry.version > droppedVersion)
        throw new Error('A slow follower is taken back while it is slow');
    }
    if (sim.machines.length <= sim.minInSync) return;
    if (droppedVersion === undefined) throw new Error('A slow follower stays in sync');
    sim.count('slow followers dropped');
  }

  #leaveOneSurvivor() {
    const sim = this.#sim;
    const { machines, random, clock, checker } = sim;
    const survivor = random.pick(machines);
    this.#rest();
    // The leader appends a last batch, which nobody will commit.
    sim.work(1);
    for (const machine of machines)
      if (machine !== survivor) machine.end(random.pick(['crash', 'power cut']));
    if (random.chance(0.5)) {
      clock.advance(NOTED_WITHIN_MS);
      survivor.end(random.pick(['crash', 'power cut', 'clean stop']));
      survivor.start();
    }
    const known = survivor.disk.logs.map((log) => [log, checker.promised(log.key).length] as const);
    clock.advance(4 * sim.settings.sessionTimeoutMs);
    if (survivor.instance.leadingEpoch === undefined || known.some(([log, end]) => log.highWatermark < end))
      throw new Error('A survivor that is in sync does not serve what was committed');
    sim.count('lone survivors');
  }

  /** Some replicas fall behind after a snapshot of ZooKeeper. Then all stop, and start on that snapshot in any order. */
  #restoreRegistry() {
    const sim = this.#sim;
    const { machines, random, clock, registry, checker } = sim;
    const snapshot = registry.snapshot();
    // ZooKeeper may have shared a machine with a replica. Only the clock then keeps that one from its forgotten epochs.
    const host = !sim.hasWrongClock && random.chance(0.3) ? random.pick(machines) : undefined;
    const hostDisk = host?.disk.copy();
    const behind = machines.filter(() => random.chance(0.6)).slice(0, machines.length - sim.minInSync);
    const isAtRest = random.chance(0.5);
    this.#leaveBehind(behind, isAtRest);
    if (isAtRest) this.#rest();
    for (const machine of machines) machine.end(random.pick(['crash', 'power cut', 'clean stop']));
    if (isAtRest) this.#checkHighWatermarks();
    // What was in flight dies out, and the operator takes an hour.
    clock.advance(2000);
    for (const machine of machines) machine.clockErrorMs += 3_600_000;
    sim.trace?.(`ZooKeeper is restored${host ? `, and so is ${host.disk.name}` : ''}`);
    sim.count('restores of ZooKeeper');
    registry.restore(snapshot);
    if (host) host.disk = hostDisk;

    // Any minInSync replicas include one that has every acknowledged message, unless they are half the set or fewer.
    // That one must know of the message's commit only if another replica has a different batch in its place.
    const hasRivalTail = machines.some(({ disk }) =>
      disk.logs.some((log) => log.endOffset > 0 && !checker.isPromised(log, log.endOffset - 1)),
    );
    const mayFork = 2 * sim.minInSync <= machines.length || host !== undefined || (hasRivalTail && !isAtRest);
    sim.rollbackChecker = new RollbackChecker(sim, mayFork);
    for (const machine of machines) {
      const isEarly = behind.includes(machine) || machine === host;
      clock.after(random.int(0, isEarly ? 50 : random.pick([50, 2500, 2500])), () => machine.start());
    }
    sim.work(3000);
  }

  #leaveBehind(behind: Machine[], isForLong: boolean) {
    const sim = this.#sim;
    const { machines, random, network, leader } = sim;
    if (!isForLong) {
      // The others commit their first batches without them, and may stop before they have stored that they did.
      this.#rest();
      for (const machine of behind) machine.end('clean stop');
      this.#rest();
      sim.work(1);
      sim.clock.advance(45);
      return;
    }
    if (behind.includes(leader)) {
      // The replica stops with a tail that no other replica has.
      for (const { disk } of machines) network.cuts.add(leader.disk.name[0] + disk.name[0]);
      sim.work(50);
      network.cuts.clear();
    }
    for (const machine of behind) machine.end('crash');
    sim.work(1200);
    for (const machine of machines) {
      if (!machine.instance || random.chance(0.6)) continue;
      machine.end('clean stop');
      sim.work(random.int(0, 300));
      machine.start();
      sim.work(1500);
    }
  }

  get #followers(): Machine[] {
    return this.#sim.machines.filter((machine) => machine !== this.#sim.leader);
  }

  /** Waits with no producer until the running replicas agree, and have stored what they know. */
  #rest() {
    const { clock, machines } = this.#sim;
    const isBusy = ({ instance }: Machine) => {
      const status = instance?.replica.status;
      return (
        status && (status.role === 'leader' ? status.stall : status.role === 'waiting' || !status.isInSync)
      );
    };
    for (let waits = 0; machines.some(isBusy); waits++) {
      if (waits > 100) throw new Error('The running replicas do not come to rest');
      clock.advance(100);
    }
    clock.advance(NOTED_WITHIN_MS + 700);
  }

  #checkHighWatermarks() {
    const { machines, registry, checker } = this.#sim;
    for (const { disk } of machines.filter(({ disk }) => registry.set.inSync.includes(disk.name))) {
      const log = disk.logs.find(({ key, highWatermark }) => highWatermark < checker.promised(key).length);
      if (log)
        throw new Error(`${disk.name} is in sync, and does not know how much of ${log.key} is committed`);
    }
  }
}
