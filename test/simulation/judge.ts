import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { Entry } from '../../packages/broker/src/replication/core/world.ts';
import type { Life } from './life.ts';
import type { ModelLog } from './model-log.ts';
import type { Simulation } from './simulation.ts';

/** A producer's batch, and what has befallen it. */
export interface Produced extends Entry {
  /** Its leader had a successor already. */
  readonly isFromDeposed: boolean;
  /** Some disk's copy was damaged. */
  wasDamaged?: boolean;
  /** Retention took it, or damage took its last copy. A reader may be told of a gap. */
  mayBeGone?: boolean;
}

/** Holds the set to its promises. Whatever a leader commits counts as acknowledged and as read. */
export class Judge {
  readonly #sim: Simulation;
  /** By partition and offset. */
  readonly #promised = new Map<string, Produced[]>();
  readonly #produced = new Map<string, Produced>();
  readonly #leaders = new Map<number, Life>();
  readonly #judgedEnds = new Map<ModelLog, number>();
  #lastEpoch = 0;

  constructor(sim: Simulation) {
    this.#sim = sim;
  }

  promised(key: string) {
    if (!this.#promised.has(key)) this.#promised.set(key, []);
    return this.#promised.get(key);
  }

  isPromised(log: ModelLog, offset: number) {
    const batch = this.batchAt(log, offset);
    return batch.kind === 'gap' || batch === this.promised(log.key)[offset];
  }

  produce(life: Life, log: ModelLog, count: number) {
    const epoch = life.term;
    const baseOffset = log.endOffset;
    if (this.#produced.has(`${log.key} ${epoch} ${baseOffset}`))
      throw new Error(
        `${life.name} appends at ${log.key}@${baseOffset} in an epoch that has been used there`,
      );
    const isFromDeposed = epoch < this.#lastEpoch;
    const entry = { baseOffset, endOffset: baseOffset + count, epoch, kind: undefined, isFromDeposed };
    if (isFromDeposed) this.#sim.count('appends by a deposed leader');
    for (let at = baseOffset; at < entry.endOffset; at++)
      this.#produced.set(`${log.key} ${epoch} ${at}`, entry);
    return entry;
  }

  /** The batch at this offset, or the one that a gap there stands for. */
  batchAt(log: ModelLog, offset: number) {
    const cell = log.cells[offset];
    const original = cell.kind === 'gap' && this.#produced.get(`${log.key} ${cell.epoch} ${offset}`);
    return (original || cell) as Produced;
  }

  onTerm(life: Life) {
    const epoch = life.term;
    this.#sim.trace?.(`${life.name} leads in epoch ${epoch}`);
    this.#sim.count('terms');
    if (this.#leaders.has(epoch)) throw new Error(`Epoch ${epoch} has two leaders`);
    this.#leaders.set(epoch, life);
    for (const log of life.store.all()) this.#judgedEnds.delete(log);
    if (epoch < this.#lastEpoch) return;
    this.#lastEpoch = epoch;
    for (const [key, promised] of this.#promised) {
      const log = life.store.get(key);
      if ((log?.endOffset ?? 0) < promised.length)
        throw new Error(
          `${life.name} leads without acknowledged messages of ${key}, which reach ${promised.length}`,
        );
      for (let offset = 0; offset < promised.length; offset++) this.#compare(life, log, offset);
    }
  }

  onCommitted(life: Life, logs: readonly ModelLog[]) {
    const epoch = life.replica.leadingEpoch;
    if (epoch === undefined) throw new Error(`${life.name} commits, and does not lead`);
    for (const log of logs) {
      this.#sim.trace?.(`${life.name} commits ${log.key} to ${log.highWatermark}`);
      const promised = this.promised(log.key);
      for (let offset = this.#judgedEnds.get(log) ?? 0; offset < log.highWatermark; offset++) {
        if (offset === promised.length) {
          const batch = this.batchAt(log, offset);
          if (batch.isFromDeposed && batch.epoch === epoch)
            throw new Error(`${life.name} acknowledges a batch that it took after it was deposed`);
          this.#checkSynced(log.key, offset, batch);
          // Until now a leader was free to have its good copies cut, and only a damaged one may be left.
          if (batch.wasDamaged && !this.#sim.machines.some(({ disk }) => disk.get(log.key)?.hasIntact(batch)))
            batch.mayBeGone = true;
          promised.push(batch);
          this.#sim.count('messages acknowledged');
        }
        this.#compare(life, log, offset);
      }
      this.#judgedEnds.set(log, log.highWatermark);
    }
  }

  /** A replica that does not serve has been told how much is committed. */
  onCommitLearned(life: Life, log: ModelLog) {
    const { key, highWatermark } = log;
    if (highWatermark > this.promised(key).length || !this.isPromised(log, highWatermark - 1))
      throw new Error(`${life.name} takes ${key} for committed to ${highWatermark}, which it is not`);
  }

  read(life: Life, log: ModelLog, offset: number) {
    this.#compare(life, log, offset);
    if (!life.check(log, offset)?.isLost) return;
    this.#sim.count('gaps told to a reader');
    this.#checkGone(life, log, offset);
  }

  onSetWrite(before: ReplicaSetNode, after: ReplicaSetNode) {
    if (after.inSync.some((name) => !before.inSync.includes(name))) this.#sim.count('joins');
    if (before.inSync.every((name) => after.inSync.includes(name))) return;
    this.#sim.count('shrinks');
    const { replicas, minInSync } = this.#sim.settings;
    const size = replicas ?? Object.values(after.members).filter(({ hasJoined }) => hasJoined).length;
    if (after.inSync.length < (minInSync ?? (size >= 3 ? 2 : 1)))
      throw new Error(`The in-sync set falls below minInSync, to ${after.inSync}`);
  }

  /** What keeps the set from being healthy, if anything. */
  findFlaw() {
    const { machines, registry } = this.#sim;
    const leader = machines.find(({ life }) => life.term === registry.set.epoch)?.life;
    if (!leader || leader.replica.stall || !leader.store.all().every((log) => leader.replica.isSettled(log)))
      return 'no leader serves';
    if (registry.owner !== leader.session) return "the leader lacks the broker's node";
    if (registry.set.inSync.length !== machines.length) return 'the in-sync set is not the members';
    for (const { life, disk } of machines) {
      const { status } = life.replica;
      if (life !== leader && !(status.role === 'follower' && status.isInSync))
        return `${life.name} is not in sync`;
      if (leader.store.catalog() & ~disk.catalog) return `${life.name} lacks a topic`;
      for (const log of disk.logs) {
        const promised = this.promised(log.key);
        if (log.durableEnd !== promised.length || log.endOffset !== promised.length)
          return `${life.name} ends ${log.key} at ${log.endOffset}, and ${promised.length} is committed`;
        for (const offset of log.damaged) {
          const hole = life.check(log, offset);
          if (hole && !(hole.isLost && this.#mayBeGone(log, offset)))
            return `${life.name} has a hole in ${log.key}`;
        }
        for (let offset = 0; offset < log.endOffset; offset++) this.#compare(life, log, offset);
      }
    }
    return undefined;
  }

  #checkSynced(key: string, offset: number, batch: Produced) {
    if (batch.wasDamaged || batch.kind === 'gap') return;
    for (const { disk } of this.#sim.machines) {
      if (!this.#sim.registry.set.inSync.includes(disk.name)) continue;
      const log = disk.get(key);
      if (!log || offset >= log.durableEnd || this.batchAt(log, offset) !== batch)
        throw new Error(`${key}@${offset} is acknowledged, and ${disk.name} has not synced it`);
    }
  }

  #compare(life: Life, log: ModelLog, offset: number) {
    const cell = log.cells[offset];
    if (cell === this.promised(log.key)[offset]) return;
    if (cell.kind !== 'gap') throw new Error(`${life.name} has another message at ${log.key}@${offset}`);
    this.#checkGone(life, log, offset);
  }

  #checkGone(life: Life, log: ModelLog, offset: number) {
    if (!this.#mayBeGone(log, offset))
      throw new Error(`${life.name} has a gap at ${log.key}@${offset}, which a disk still had`);
  }

  #mayBeGone({ key }: ModelLog, offset: number) {
    const batch = this.promised(key)[offset];
    return batch.kind === 'gap' || batch.mayBeGone;
  }
}
