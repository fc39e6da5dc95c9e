import { summarize } from './history.ts';
import type { Append, Prepare, Probe } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { ReplicaName } from './world.ts';

/** One link to one leader: it reports what it holds, and then stores what it is sent. */
export class Follower {
  readonly leader: ReplicaName;
  readonly probe: Probe;
  readonly ticket: string;
  readonly #state: SetState;
  readonly #onCaughtUp: () => void;
  #received = 0;
  #isReporting = false;
  #isStopped = false;

  constructor(state: SetState, leader: ReplicaName, probe: Probe, onCaughtUp: () => void) {
    this.#state = state;
    this.leader = leader;
    this.probe = probe;
    this.ticket = state.newId();
    this.#onCaughtUp = onCaughtUp;
  }

  stop(): void {
    this.#isStopped = true;
  }

  report(): void {
    if (this.#isReporting || this.#received > 0) return;
    this.#isReporting = true;
    const { world } = this.#state;
    world.logs.afterSync(() => {
      this.#isReporting = false;
      if (this.#isStopped || this.#received > 0) return;
      const logs = world.logs.all();
      world.send(this.leader, {
        ...this.probe,
        type: 'report',
        ticket: this.ticket,
        catalog: world.logs.catalog(),
        logs: logs.filter((log) => log.endOffset > 0).map(summarize),
        isWhole: logs.every((log) => log.endOffset >= log.floorOffset),
      });
    });
  }

  /** False if the message does not continue this stream. */
  take(message: Prepare | Append): boolean {
    const { ticket, number } = message;
    if (ticket !== this.ticket || number > this.#received + 1) return false;
    if (number <= this.#received) return true;
    if (message.type === 'prepare') this.#prepare(message);
    else if (!this.#append(message)) return false;
    this.#received = number;

    const { world } = this.#state;
    const isAll = message.type === 'append' && message.isAll;
    world.logs.afterSync(() => {
      if (this.#isStopped) return;
      world.send(this.leader, { type: 'ack', ticket, number });
      if (isAll) this.#onCaughtUp();
    });
    return true;
  }

  #prepare({ catalog, cuts }: Prepare): void {
    const { logs } = this.#state.world;
    logs.host(catalog);
    const wanted = cuts.flatMap(([key, offset]) => {
      const log = logs.get(key);
      return log ? [{ log, offset }] : [];
    });
    if (wanted.length > 0) logs.truncate(wanted);
  }

  #append({ chunks }: Append): boolean {
    const { logs } = this.#state.world;
    for (const { key, entries } of chunks) {
      const log = logs.get(key);
      if (!log || entries[0]?.baseOffset !== log.endOffset) return false;
      for (const entry of entries) logs.append(log, entry);
    }
    return true;
  }
}
