import type { ReplicaMessage } from '../../packages/broker/src/replication/core/messages.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

/** A network that loses, delays, duplicates and reorders messages. A late one may reach a receiver that has restarted. */
export class Network {
  /** One-way cuts, as the first letters of the sender's and the receiver's names. */
  readonly cuts = new Set<string>();
  readonly #sim: Simulation;
  /** When each link's last message arrives. Those that are not late keep their order. */
  readonly #lastMs = new Map<string, number>();

  constructor(sim: Simulation) {
    this.#sim = sim;
  }

  send(from: ReplicaInstance, to: string, message: ReplicaMessage) {
    const sim = this.#sim;
    const { random, faultRates, clock } = sim;
    const link = from.name[0] + to[0];
    const isLost = this.cuts.has(link) || random.chance(faultRates.loss);
    sim.trace?.(
      `  ${from.name} > ${to}${isLost ? ' (lost)' : ''} ${JSON.stringify(message).replaceAll('"', '')}`,
    );
    if (isLost) return;
    const deliver = () => {
      const machine = sim.machines[to.charCodeAt(0) - 65];
      const instance = machine.disk.name === to ? machine.instance : undefined;
      if (instance) instance.run(() => instance.receive(from.name, message));
      else if (machine.hasPower) from.after(1, () => from.replica.onRefused(to));
    };
    if (random.chance(faultRates.disorder)) {
      clock.after(random.int(1, random.pick([20, 200, 1500])), deliver);
      if (random.chance(0.5)) return;
    }
    const atMs = Math.max(clock.nowMs + random.int(1, 6), this.#lastMs.get(link) ?? 0);
    this.#lastMs.set(link, atMs);
    clock.after(atMs - clock.nowMs, deliver);
  }
}
