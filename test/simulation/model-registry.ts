import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { RegistryCount } from '../../packages/broker/src/cluster/rollback.ts';
import type { SetWrite, WriteResult } from '../../packages/broker/src/replication/core/environment.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

export interface Session {
  isExpired: boolean;
}

/** ZooKeeper's part: the set's versioned node, and the broker's ephemeral one. */
export class ModelRegistry {
  set: ReplicaSetNode | undefined;
  version = 0;
  owner: Session | undefined;
  /** By replica id. */
  counts: RegistryCount[] = [];
  readonly inFlight = new Set<SetWrite>();
  readonly #sim: Simulation;

  constructor(sim: Simulation) {
    this.#sim = sim;
  }

  /** Does what `ReplicaRegistration.register` does. */
  register(replicaId: number, storageId: string) {
    const set = this.set ?? { epoch: 0, leader: storageId, inSync: [storageId], losses: 0, members: {} };
    const former = set.members[replicaId];
    // It writes even what has not changed, now and then.
    if (former?.storageId === storageId && this.#sim.random.chance(0.7)) return;
    const hasJoined = former?.hasJoined === true || set.inSync.includes(storageId);
    const member = { storageId, host: 'model', port: 1, httpPort: 1, hasJoined };
    this.#change({ ...set, members: { ...set.members, [replicaId]: member } });
  }

  snapshot() {
    return { set: this.set, version: this.version, counts: [...this.counts] };
  }

  /** No replica may be running. */
  restore({ set, version, counts }: ReturnType<ModelRegistry['snapshot']>) {
    Object.assign(this, { set, version, counts, owner: undefined });
  }

  expire(session: Session) {
    session.isExpired = true;
    if (this.owner !== session) return;
    this.#sim.trace?.("the broker's node expires");
    this.owner = undefined;
    this.#notify();
  }

  write(instance: ReplicaInstance, write: SetWrite, done: (result: WriteResult) => void) {
    const sim = this.#sim;
    const { session } = instance;
    const { slowRegistry } = sim.faultRates;
    const isUnanswered = sim.random.chance(slowRegistry);
    let hasGivenUp = false;
    if (isUnanswered) {
      instance.after(sim.random.int(1, 300), () => {
        hasGivenUp = true;
        done('unknown');
      });
      if (sim.random.chance(0.3)) return;
    }
    this.inFlight.add(write);
    sim.clock.after(sim.delayMs(isUnanswered ? 0.7 : slowRegistry, 900), () => {
      this.inFlight.delete(write);
      const result = session.isExpired ? 'unknown' : write.version === this.version ? 'written' : 'refused';
      if (result === 'written') {
        if (isUnanswered) sim.count('writes whose reply was lost');
        if (hasGivenUp || instance.isOver) sim.count('writes that landed late');
        if (write.takesNode && this.owner && this.owner !== session)
          sim.count('nodes taken from a live session');
        if (write.takesNode) this.owner = session;
        sim.checker.onSetWrite(this.set, write.set);
        this.#change(write.set);
      }
      if (!isUnanswered) instance.after(sim.delayMs(slowRegistry, 600), () => done(result));
    });
  }

  #change(set: ReplicaSetNode) {
    this.set = set;
    this.version++;
    this.#sim.trace?.(
      `set v${this.version}: epoch ${set.epoch}, leader ${set.leader}, in sync ${set.inSync}`,
    );
    this.#notify();
  }

  #notify() {
    for (const { instance } of this.#sim.machines) instance?.refresh();
  }
}
