import type { Produced } from './invariant-checker.ts';
import type { ModelLog } from './model-log.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

/**
 * Holds the set to its promises from the moment that ZooKeeper is restored. A stale replica may lead now. If it can
 * commit without hearing of what it lacks, the history forks, and then both branches must stay on some disk.
 */
export class RollbackChecker {
  readonly #sim: Simulation;
  readonly #mayFork: boolean;
  /** The acknowledged batches that some disk must keep, with their partitions. */
  readonly #kept = new Map<Produced, string>();
  #hasForked = false;

  constructor(sim: Simulation, mayFork: boolean) {
    this.#sim = sim;
    this.#mayFork = mayFork;
    for (const { disk } of sim.machines) for (const log of disk.logs) this.#keep(log);
  }

  onLeading(instance: ReplicaInstance) {
    this.#sim.trace?.(`${instance.name} leads in epoch ${instance.leadingEpoch}`);
    const promised = (log: ModelLog) => this.#sim.checker.promised(log.key).length;
    if (instance.store.all().some((log) => log.endOffset < promised(log))) this.#sim.count('stale leaders');
  }

  onCommitted(instance: ReplicaInstance, logs: readonly ModelLog[]) {
    const { checker } = this.#sim;
    for (const log of logs) {
      this.#sim.trace?.(`${instance.name} commits ${log.key} to ${log.highWatermark}`);
      const promised = checker.promised(log.key);
      for (let offset = 0; offset < log.highWatermark; offset++) {
        const batch = checker.batchAt(log, offset);
        promised[offset] ??= batch;
        if (batch !== promised[offset] && batch.kind !== 'gap')
          this.#fork(`${instance.name} acknowledges a second message at ${log.key}@${offset}`);
      }
      this.#keep(log);
    }
  }

  onCut(instance: ReplicaInstance, log: ModelLog, offset: number) {
    const { checker } = this.#sim;
    if (checker.batchAt(log, offset) === checker.promised(log.key)[offset])
      this.#fork(`${instance.name} cuts acknowledged messages from ${log.key}@${offset}`);
  }

  onCommitLearned() {}

  read() {}

  findFlaw() {
    const { checker, machines } = this.#sim;
    for (const [batch, key] of this.#kept) {
      const holds = (log?: ModelLog) =>
        log && batch.baseOffset < log.endOffset && checker.batchAt(log, batch.baseOffset) === batch;
      if (!machines.some(({ disk }) => holds(disk.get(key))))
        throw new Error(`No disk has the acknowledged message at ${key}@${batch.baseOffset} any more`);
    }
    if (!this.#hasForked) return checker.findFlaw();

    const leader = machines.find(({ instance }) => instance.leadingEpoch !== undefined);
    if (!leader) return 'no leader serves';
    for (const { instance, disk } of machines) {
      const { status } = instance.replica;
      if (status.role === 'waiting' && status.reason.includes('It keeps them')) {
        this.#sim.count('replicas that keep their data and stop');
      } else if (disk.logs.some((log) => !this.#areAlike(log, leader.disk.get(log.key)))) {
        return `${instance.name} differs from its leader, and does not say so`;
      }
    }
    return undefined;
  }

  #areAlike(ours: ModelLog, theirs: ModelLog | undefined) {
    const { checker } = this.#sim;
    if (ours.endOffset !== (theirs?.endOffset ?? 0)) return false;
    return ours.cells.every(
      (cell, offset) =>
        cell.kind === 'gap' || checker.batchAt(ours, offset) === checker.batchAt(theirs, offset),
    );
  }

  #keep(log: ModelLog) {
    for (const cell of log.cells.slice(log.startOffset, log.highWatermark) as Produced[])
      if (cell.kind !== 'gap' && !cell.mayBeGone) this.#kept.set(cell, log.key);
  }

  #fork(what: string) {
    if (!this.#mayFork) throw new Error(`After ZooKeeper was restored, ${what}`);
    this.#hasForked = true;
  }
}
