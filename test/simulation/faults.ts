import { Damage } from './damage.ts';
import type { Ending, Machine } from './machine.ts';
import type { Simulation } from './simulation.ts';

const DAY_MS = 86_400_000;

/** Injects random faults. Each run draws its own mix of them, so that rare faults can pile up in some runs. */
export class Faults {
  readonly #sim: Simulation;
  readonly #damage: Damage;
  readonly #mix: ((machine: Machine) => void)[];

  constructor(sim: Simulation) {
    this.#sim = sim;
    const damage = new Damage(sim);
    this.#damage = damage;
    const kinds: ((machine: Machine) => void)[] = [
      (machine) => this.#restart(machine, 'crash'),
      (machine) => this.#restart(machine, 'power cut'),
      (machine) => this.#restart(machine, 'clean stop'),
      (machine) => this.#restart(machine, 'failed sync'),
      (machine) => this.#restart(machine, 'power cut', () => damage.loseTail(machine, true)),
      (machine) => this.#restart(machine, 'crash', () => damage.wipe(machine)),
      () => this.#blackout(),
      (machine) => this.#freeze(machine),
      (machine) => this.#partition(machine),
      () => this.#partition(sim.leader),
      (machine) => this.#expireSession(machine),
      (machine) => this.#refuseFalsely(machine),
      (machine) => damage.hole(machine),
      (machine) => (sim.random.chance(0.3) ? damage.destroy(machine) : damage.hole(machine)),
      (machine) => damage.expire(machine),
      (machine) => this.#restoreLater(machine),
      (machine) => this.#fillDisk(machine),
      (machine) => this.#moveClock(machine),
      () => this.#hideLeaderFromClients(),
    ];
    this.#mix = [sim.random.pick(kinds), ...kinds.filter(() => sim.random.chance(0.5))];
  }

  /** Picks a machine for a fault, and the leader's more often than the others. */
  strike() {
    const { random, machines } = this.#sim;
    random.pick(this.#mix)(random.chance(0.3) ? this.#sim.leader : random.pick(machines));
  }

  /** A disk silently forgets what it synced. The set survives that only while the other replicas answer in time. */
  rollBack() {
    const { random, machines } = this.#sim;
    const victim = random.pick(machines);
    for (const machine of machines) if (machine === victim || random.chance(0.5)) machine.end('power cut');
    this.#damage.loseTail(victim, false);
    for (const machine of machines) this.#sim.clock.after(random.int(0, 300), () => machine.start());
  }

  #restart(machine: Machine, how: Ending, meanwhile?: () => void) {
    if (!machine.instance || machine.instance.frozen) return;
    machine.end(how);
    meanwhile?.();
    this.#later(() => machine.start());
  }

  #restoreLater(machine: Machine) {
    const copy = machine.disk.copy();
    this.#later(() => {
      if (!this.#sim.isCalm) this.#restart(machine, 'crash', () => this.#damage.restore(machine, copy));
    });
  }

  #fillDisk({ disk }: Machine) {
    this.#sim.trace?.(`the disk of ${disk.name} fills up`);
    this.#sim.count('full disks');
    disk.fill(this.#sim.random.chance(0.5));
    this.#later(() => disk.freeSpace());
  }

  #moveClock(machine: Machine) {
    const { random } = this.#sim;
    machine.clockErrorMs = random.pick([-1, 1]) * random.pick([5000, DAY_MS, 3650 * DAY_MS, 73_000 * DAY_MS]);
    this.#sim.trace?.(`the clock of ${machine.disk.name} is wrong by ${machine.clockErrorMs} ms`);
    this.#sim.count('clocks moved');
    this.#sim.hasWrongClock = true;
  }

  #hideLeaderFromClients() {
    const { leader, machines, clock } = this.#sim;
    leader.hasClients = false;
    for (const delayMs of [0, 300, 600])
      clock.after(delayMs, () => {
        for (const { instance } of machines) instance?.run(() => instance.replica.onClientCall());
      });
    this.#later(() => (leader.hasClients = true));
  }

  #blackout() {
    const { machines, random } = this.#sim;
    this.#sim.count('power cuts of all');
    const running = machines.filter(({ instance }) => instance);
    for (const machine of running) machine.end('power cut');
    for (const machine of running) {
      if (random.chance(0.3)) this.#damage.loseTail(machine, true);
      this.#later(() => machine.start());
    }
  }

  #freeze(machine: Machine) {
    const { instance } = machine;
    if (!instance || instance.frozen) return;
    this.#sim.trace?.(`${instance.name} freezes`);
    this.#sim.count('freezes');
    instance.frozen = [];
    this.#later(() => instance.thaw());
    this.#sim.clock.after(this.#sim.settings.sessionTimeoutMs, () => {
      if (instance.frozen && machine.instance === instance) this.#expireSession(machine);
    });
  }

  #partition(machine: Machine) {
    const { machines, network, random } = this.#sim;
    const own = machine.disk.name[0];
    const share = random.pick([0.5, 1]);
    const links = machines
      .filter((other) => other !== machine)
      .flatMap(({ disk }) => [own + disk.name[0], disk.name[0] + own])
      .filter(() => random.chance(share));
    this.#sim.trace?.(`links are cut: ${links}`);
    this.#sim.count('partitions');
    for (const link of links) network.cuts.add(link);
    if (random.chance(0.6)) this.#expireSession(machine);
    this.#later(() => {
      for (const link of links) network.cuts.delete(link);
    });
  }

  #expireSession({ instance }: Machine) {
    if (!instance) return;
    this.#sim.count('sessions expired');
    const { session } = instance;
    const blindMs = this.#sim.random.int(1, 1200);
    instance.blindUntilMs = this.#sim.clock.nowMs + blindMs;
    this.#sim.registry.expire(session);
    instance.after(blindMs, () => {
      if (instance.session === session) instance.session = { isExpired: false };
      instance.refresh();
    });
  }

  #refuseFalsely({ disk }: Machine) {
    const { instance } = this.#sim.random.pick(this.#sim.machines);
    if (!instance || instance.name === disk.name) return;
    this.#sim.trace?.(`${instance.name} is falsely refused by ${disk.name}`);
    this.#sim.count('false refusals');
    instance.run(() => instance.replica.onRefused(disk.name));
  }

  #later(work: () => void) {
    const { clock, random } = this.#sim;
    clock.after(random.int(1, random.pick([50, 600, 2000])), work);
  }
}
