import type { Produced } from './judge.ts';
import type { Life } from './life.ts';
import type { ModelLog } from './model-log.ts';
import type { Simulation } from './simulation.ts';

/**
 * Holds the set to its promises from the moment that ZooKeeper is restored. A stale replica may lead now. If it can
 * commit without hearing of what it lacks, the history forks, and then both branches must stay on some disk.
 */
export class RollbackJudge {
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

  onTerm(life: Life) {
    this.#sim.trace?.(`${life.name} leads in epoch ${life.term}`);
    const promised = (log: ModelLog) => this.#sim.judge.promised(log.key).length;
    if (life.store.all().some((log) => log.endOffset < promised(log))) this.#sim.count('stale leaders');
  }

  onCommitted(life: Life, logs: readonly ModelLog[]) {
    const { judge } = this.#sim;
    for (const log of logs) {
      this.#sim.trace?.(`${life.name} commits ${log.key} to ${log.highWatermark}`);
      const promised = judge.promised(log.key);
      for (let offset = 0; offset < log.highWatermark; offset++) {
        const batch = judge.batchAt(log, offset);
        promised[offset] ??= batch;
        if (batch !== promised[offset] && batch.kind !== 'gap')
          this.#fork(`${life.name} acknowledges a second message at ${log.key}@${offset}`);
      }
      this.#keep(log);
    }
  }

  onCut(life: Life, log: ModelLog, offset: number) {
    const { judge } = this.#sim;
    if (judge.batchAt(log, offset) === judge.promised(log.key)[offset])
      this.#fork(`${life.name} cuts acknowledged messages from ${log.key}@${offset}`);
  }

  onCommitLearned() {}

  read() {}

  findFlaw() {
    const { judge, machines } = this.#sim;
    for (const [batch, key] of this.#kept) {
      const holds = (log?: ModelLog) =>
        log && batch.baseOffset < log.endOffset && judge.batchAt(log, batch.baseOffset) === batch;
      if (!machines.some(({ disk }) => holds(disk.get(key))))
        throw new Error(`No disk has the acknowledged message at ${key}@${batch.baseOffset} any more`);
    }
    if (!this.#hasForked) return judge.findFlaw();

    const leader = machines.find(({ life }) => life.term !== undefined);
    if (!leader) return 'no leader serves';
    for (const { life, disk } of machines) {
      const { status } = life.replica;
      if (status.role === 'waiting' && status.reason.includes('It keeps them')) {
        this.#sim.count('replicas that keep their data and stop');
      } else if (disk.logs.some((log) => !this.#areAlike(log, leader.disk.get(log.key)))) {
        return `${life.name} differs from its leader, and does not say so`;
      }
    }
    return undefined;
  }

  #areAlike(ours: ModelLog, theirs: ModelLog | undefined) {
    const { judge } = this.#sim;
    if (ours.endOffset !== (theirs?.endOffset ?? 0)) return false;
    return ours.cells.every(
      (cell, offset) => cell.kind === 'gap' || judge.batchAt(ours, offset) === judge.batchAt(theirs, offset),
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
