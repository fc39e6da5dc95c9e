import { findRollback } from '../../packages/broker/src/cluster/rollback.ts';
import type { Produced } from './invariant-checker.ts';
import type { Machine } from './machine.ts';
import type { ModelLog } from './model-log.ts';
import type { ModelDisk } from './model-store.ts';
import type { Simulation } from './simulation.ts';

/** Damages the model disks, but always leaves a copy of each acknowledged batch on an in-sync replica. */
export class Damage {
  readonly #sim: Simulation;

  constructor(sim: Simulation) {
    this.#sim = sim;
  }

  hole(machine: Machine) {
    const { log, offset } = this.#pickPlace(machine) ?? {};
    if (!log) return;
    const last = log.cells[Math.min(offset + this.#sim.random.int(0, 5), log.durableEnd - 1)];
    const batches = this.#batches(log, offset, last.endOffset);
    if (!batches.every((batch) => batch.kind !== 'gap' && this.#canSpare(machine, log, batch))) return;
    this.#strike(machine, log, batches);
  }

  /** Damages one batch on every disk. */
  destroy(machine: Machine) {
    const { log, offset } = this.#pickPlace(machine) ?? {};
    const batch = log && this.#sim.checker.promised(log.key)[offset];
    if (!batch || batch.kind === 'gap') return;
    const copies = this.#sim.machines.map((each) => ({ each, copy: each.disk.get(log.key) }));
    batch.mayBeGone = true;
    for (const { each, copy } of copies) if (copy?.hasIntact(batch)) this.#strike(each, copy, [batch]);
  }

  /** The process must be down. Unless `isNoticed`, nothing shows that the log was ever longer. */
  loseTail(machine: Machine, isNoticed: boolean) {
    const { log, offset } = this.#pickPlace(machine) ?? {};
    if (!log || (!isNoticed && this.#sim.machines.length === 1)) return;
    const batches = this.#batches(log, offset, log.endOffset);
    if (!batches.every((batch) => this.#canLose(machine, log, batch))) return;
    this.#sim.trace?.(`${machine.disk.name} loses ${log.key} from ${offset} to ${log.endOffset}`);
    this.#sim.count(isNoticed ? 'tails lost' : 'rollbacks');
    this.#note(batches);
    log.floorOffset = isNoticed ? Math.max(log.floorOffset, log.endOffset) : log.floorOffset;
    log.storedFloor = log.floorOffset;
    log.dropFrom(offset);
  }

  /** The process must be down. */
  wipe(machine: Machine) {
    if (!this.#canLoseDisk(machine)) return;
    this.#sim.trace?.(`${machine.disk.name} is wiped`);
    this.#sim.count('wipes');
    machine.wipe();
  }

  /** The process must be down. A copy that is too recent to be told from its folder is a tail lost unnoticed. */
  restore(machine: Machine, copy: ModelDisk) {
    const { disk, id } = machine;
    if (copy.name === disk.name && findRollback(copy.count, this.#sim.registry.counts[id]) !== 'folder') {
      if (copy.count && disk.count.confirmed > copy.count.raised)
        throw new Error(`An old copy of ${disk.name} passes for the folder itself`);
      return;
    }
    if (!this.#canLoseDisk(machine)) return;
    this.#sim.trace?.(`${machine.disk.name} is restored from a snapshot`);
    this.#sim.count('restores of a folder');
    machine.restore(copy);
  }

  #canLoseDisk(machine: Machine) {
    const { machines, registry } = this.#sim;
    const others = machines.filter((other) => other !== machine);
    const sets = [registry.set, ...[...registry.inFlight].map(({ set }) => set)];
    if (!sets.every(({ inSync }) => others.some(({ disk }) => inSync.includes(disk.name)))) return false;
    const held = machine.disk.logs.map((log) => ({ log, batches: this.#batches(log, 0, log.endOffset) }));
    return held.every(({ log, batches }) => batches.every((batch) => this.#canLose(machine, log, batch)));
  }

  expire(machine: Machine) {
    const { log, offset } = this.#pickPlace(machine) ?? {};
    if (!log) return;
    this.#sim.trace?.(`${machine.disk.name} expires ${log.key} below ${offset}`);
    for (const batch of this.#batches(log, 0, offset)) batch.mayBeGone = true;
    log.dropBefore(offset);
  }

  /** Where some synced batch starts. */
  #pickPlace({ disk }: Machine) {
    const { random } = this.#sim;
    const log = random.pick(disk.logs);
    if (!log || log.durableEnd <= log.startOffset) return undefined;
    const from = random.chance(0.5) ? log.startOffset : Math.max(log.startOffset, log.durableEnd - 6);
    const offset = log.cells[random.int(from, log.durableEnd - 1)].baseOffset;
    return offset < log.startOffset ? undefined : { log, offset };
  }

  #batches(log: ModelLog, fromOffset: number, toOffset: number) {
    return log.cells
      .slice(fromOffset, toOffset)
      .map((_, n) => this.#sim.checker.batchAt(log, fromOffset + n));
  }

  #canLose(machine: Machine, log: ModelLog, batch: Produced) {
    const isPromised = this.#sim.checker.promised(log.key)[batch.baseOffset] === batch;
    return batch.kind === 'gap' || (!isPromised && !batch.wasDamaged) || this.#canSpare(machine, log, batch);
  }

  /** A broker alone has no copy to keep. It only has to tell what it lost. */
  #canSpare(machine: Machine, { key }: ModelLog, batch: Produced) {
    const { machines, registry } = this.#sim;
    const keeps = ({ disk }: Machine) => {
      const log = disk !== machine.disk && registry.set.inSync.includes(disk.name) && disk.get(key);
      if (!log || batch.baseOffset >= log.durableEnd) return false;
      return batch.mayBeGone
        ? this.#sim.checker.batchAt(log, batch.baseOffset) === batch
        : log.hasIntact(batch);
    };
    return machines.length === 1 || machines.some(keeps);
  }

  #strike({ disk, instance }: Machine, log: ModelLog, batches: Produced[]) {
    const [{ baseOffset }] = batches;
    const { endOffset } = batches[batches.length - 1];
    this.#sim.trace?.(`${disk.name} has ${log.key} damaged from ${baseOffset} to ${endOffset}`);
    this.#note(batches);
    for (let at = baseOffset; at < endOffset; at++) log.damaged.add(at);
    const isLatent = this.#sim.random.chance(0.5);
    this.#sim.count(isLatent ? 'latent holes' : 'known holes');
    if (isLatent) return;
    if (instance) instance.run(() => instance.check(log, baseOffset));
    else log.findHole(baseOffset);
  }

  #note(batches: Produced[]) {
    for (const batch of batches) {
      batch.wasDamaged = true;
      if (this.#sim.machines.length === 1) batch.mayBeGone = true;
    }
  }
}
