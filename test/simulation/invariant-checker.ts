import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { LogBatch } from '../../packages/broker/src/replication/core/environment.ts';
import type { ModelLog } from './model-log.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

/** A producer's batch, and what has happened to it. */
export interface Produced extends LogBatch {
  /** Its leader had a successor already. */
  readonly isFromDeposed: boolean;
  /** Some disk's copy was damaged. */
  wasDamaged?: boolean;
  /** Retention took it, or damage took its last copy. A reader may be told of a gap. */
  mayBeGone?: boolean;
}

/** Checks the replica set's guarantees. Whatever a leader commits counts as acknowledged and as read. */
export class InvariantChecker {
  readonly #sim: Simulation;
  /** By partition and offset. */
  readonly #promised = new Map<string, Produced[]>();
  readonly #produced = new Map<string, Produced>();
  readonly #leaders = new Map<number, ReplicaInstance>();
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

  produce(instance: ReplicaInstance, log: ModelLog, count: number) {
    const epoch = instance.leadingEpoch;
    const baseOffset = log.endOffset;
    if (this.#produced.has(`${log.key} ${epoch} ${baseOffset}`))
      throw new Error(
        `${instance.name} appends at ${log.key}@${baseOffset} in an epoch that has been used there`,
      );
    const isFromDeposed = epoch < this.#lastEpoch;
    const batch = { baseOffset, endOffset: baseOffset + count, epoch, kind: undefined, isFromDeposed };
    if (isFromDeposed) this.#sim.count('appends by a deposed leader');
    for (let at = baseOffset; at < batch.endOffset; at++)
      this.#produced.set(`${log.key} ${epoch} ${at}`, batch);
    return batch;
  }

  /** The batch at this offset, or the one that a gap there stands for. */
  batchAt(log: ModelLog, offset: number) {
    const cell = log.cells[offset];
    const original = cell.kind === 'gap' && this.#produced.get(`${log.key} ${cell.epoch} ${offset}`);
    return (original || cell) as Produced;
  }

  onLeading(instance: ReplicaInstance) {
    const epoch = instance.leadingEpoch;
    this.#sim.trace?.(`${instance.name} leads in epoch ${epoch}`);
    this.#sim.count('terms');
    if (this.#leaders.has(epoch)) throw new Error(`Epoch ${epoch} has two leaders`);
    this.#leaders.set(epoch, instance);
    for (const log of instance.store.all()) this.#judgedEnds.delete(log);
    if (epoch < this.#lastEpoch) return;
    this.#lastEpoch = epoch;
    for (const [key, promised] of this.#promised) {
      const log = instance.store.get(key);
      if ((log?.endOffset ?? 0) < promised.length)
        throw new Error(
          `${instance.name} leads without acknowledged messages of ${key}, which reach ${promised.length}`,
        );
      for (let offset = 0; offset < promised.length; offset++) this.#compare(instance, log, offset);
    }
  }

  onCommitted(instance: ReplicaInstance, logs: readonly ModelLog[]) {
    const epoch = instance.replica.leadingEpoch;
    if (epoch === undefined) throw new Error(`${instance.name} commits, and does not lead`);
    for (const log of logs) {
      this.#sim.trace?.(`${instance.name} commits ${log.key} to ${log.highWatermark}`);
      const promised = this.promised(log.key);
      for (let offset = this.#judgedEnds.get(log) ?? 0; offset < log.highWatermark; offset++) {
        if (offset === promised.length) {
          const batch = this.batchAt(log, offset);
          if (batch.isFromDeposed && batch.epoch === epoch)
            throw new Error(`${instance.name} acknowledges a batch that it took after it was deposed`);
          this.#checkSynced(log.key, offset, batch);
          // Until now a leader was free to have its good copies cut, and only a damaged one may be left.
          if (batch.wasDamaged && !this.#sim.machines.some(({ disk }) => disk.get(log.key)?.hasIntact(batch)))
            batch.mayBeGone = true;
          promised.push(batch);
          this.#sim.count('messages acknowledged');
        }
        this.#compare(instance, log, offset);
      }
      this.#judgedEnds.set(log, log.highWatermark);
    }
  }

  /** A replica that does not serve has been told how much is committed. */
  onCommitLearned(instance: ReplicaInstance, log: ModelLog) {
    const { key, highWatermark } = log;
    if (highWatermark > this.promised(key).length || !this.isPromised(log, highWatermark - 1))
      throw new Error(`${instance.name} takes ${key} for committed to ${highWatermark}, which it is not`);
  }

  read(instance: ReplicaInstance, log: ModelLog, offset: number) {
    this.#compare(instance, log, offset);
    if (!instance.check(log, offset)?.isLost) return;
    this.#sim.count('gaps told to a reader');
    this.#checkGone(instance, log, offset);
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
    const leader = machines.find(({ instance }) => instance.leadingEpoch === registry.set.epoch)?.instance;
    if (
      !leader ||
      leader.replica.stall ||
      !leader.store.all().every((log) => leader.replica.isHighWatermarkCurrent(log))
    )
      return 'no leader serves';
    if (registry.owner !== leader.session) return "the leader lacks the broker's node";
    if (registry.set.inSync.length !== machines.length) return 'the in-sync set is not the members';
    for (const { instance, disk } of machines) {
      const { status } = instance.replica;
      if (instance !== leader && !(status.role === 'follower' && status.isInSync))
        return `${instance.name} is not in sync`;
      if (leader.store.catalog() & ~disk.catalog) return `${instance.name} lacks a topic`;
      for (const log of disk.logs) {
        const promised = this.promised(log.key);
        if (log.durableEnd !== promised.length || log.endOffset !== promised.length)
          return `${instance.name} ends ${log.key} at ${log.endOffset}, and ${promised.length} is committed`;
        for (const offset of log.damaged) {
          const hole = instance.check(log, offset);
          if (hole && !(hole.isLost && this.#mayBeGone(log, offset)))
            return `${instance.name} has a hole in ${log.key}`;
        }
        for (let offset = 0; offset < log.endOffset; offset++) this.#compare(instance, log, offset);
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

  #compare(instance: ReplicaInstance, log: ModelLog, offset: number) {
    const cell = log.cells[offset];
    if (cell === this.promised(log.key)[offset]) return;
    if (cell.kind !== 'gap') throw new Error(`${instance.name} has another message at ${log.key}@${offset}`);
    this.#checkGone(instance, log, offset);
  }

  #checkGone(instance: ReplicaInstance, log: ModelLog, offset: number) {
    if (!this.#mayBeGone(log, offset))
      throw new Error(`${instance.name} has a gap at ${log.key}@${offset}, which a disk still had`);
  }

  #mayBeGone({ key }: ModelLog, offset: number) {
    const batch = this.promised(key)[offset];
    return batch.kind === 'gap' || batch.mayBeGone;
  }
}
