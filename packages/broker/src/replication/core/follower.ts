import { hasCommittedFrom, summarize } from './history.ts';
import type { Append, Fitness, Prepare, Probe } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { ReplicaName, Wanted } from './world.ts';

export interface FollowerListener {
  /** It has all that the leader had a moment ago. */
  onCaughtUp(): void;
  /** It has decided whether its logs may be cut to match the leader's. `refusal` says why not, if they may not. */
  onCompared(refusal: string | undefined): void;
}

/** A client that looks for a leader calls each address at least this often. */
const CLIENT_RETRY_MS = 6000;

/**
 * One link to one leader: it reports what it holds, and then stores what it is sent. It never cuts a batch that it knows
 * to be committed unless an operator has accepted that loss, whichever replica ZooKeeper says is in sync.
 */
export class Follower {
  readonly leader: ReplicaName;
  readonly probe: Probe;
  readonly ticket: string;
  readonly #state: SetState;
  readonly #listener: FollowerListener;
  #received = 0;
  /** When it refused the leader's cuts, if it did. It then takes nothing more on this link. */
  #refusedMs: number | undefined;
  /** The latest unbroken run of calls from clients. */
  #clientCalls: { firstMs: number; lastMs: number } | undefined;
  #isReporting = false;
  #isStopped = false;

  constructor(state: SetState, leader: ReplicaName, probe: Probe, listener: FollowerListener) {
    this.#state = state;
    this.leader = leader;
    this.probe = probe;
    this.ticket = state.newId();
    this.#listener = listener;
  }

  stop(): void {
    this.#isStopped = true;
  }

  /** A client has come here for the leader, and is refused. */
  onClientCall(): void {
    const { nowMs } = this.#state;
    this.#clientCalls = { firstMs: this.#recentClientCalls?.firstMs ?? nowMs, lastMs: nowMs };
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
        ...this.#fitness,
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
    const { world, nowMs } = this.#state;
    if (ticket !== this.ticket) return false;
    // The logs are compared again now and then: a cut may have been for a topic whose deletion had not arrived here.
    if (this.#refusedMs !== undefined) return nowMs - this.#refusedMs < world.settings.sessionTimeoutMs / 2;
    if (number > this.#received + 1) return false;
    if (number <= this.#received) return true;
    if (message.type === 'prepare') this.#prepare(message);
    else if (!this.#append(message)) return false;
    if (this.#refusedMs !== undefined) return true;
    this.#received = number;

    const { isAll = false, highWatermarks = [] } = message.type === 'append' ? message : {};
    world.logs.afterSync(() => {
      if (this.#isStopped) return;
      for (const { log, offset } of this.#placesOf(highWatermarks)) world.logs.commit(log, offset);
      world.send(this.leader, { type: 'ack', ticket, number, ...this.#fitness });
      if (isAll) this.#listener.onCaughtUp();
    });
    return true;
  }

  get #recentClientCalls(): { firstMs: number; lastMs: number } | undefined {
    const calls = this.#clientCalls;
    return calls && this.#state.nowMs - calls.lastMs <= CLIENT_RETRY_MS ? calls : undefined;
  }

  get #fitness(): Fitness {
    const { logs, settings } = this.#state.world;
    const calls = this.#recentClientCalls;
    // A client that only tries this address first, or that is late to hear of an election, soon stops calling.
    const isSought = calls !== undefined && calls.lastMs - calls.firstMs >= settings.sessionTimeoutMs / 2;
    return { ...(logs.isFull && { isFull: true }), ...(isSought && { isSoughtByClients: true }) };
  }

  #prepare({ catalog, cuts, acceptedLosses }: Prepare): void {
    const { logs } = this.#state.world;
    const wanted = this.#placesOf(cuts);
    const refusal = this.#refusalOf(wanted, new Set(acceptedLosses));
    this.#listener.onCompared(refusal);
    if (refusal !== undefined) {
      this.#refusedMs = this.#state.nowMs;
      return;
    }
    logs.host(catalog);
    if (wanted.length > 0) logs.truncate(wanted);
  }

  /** Why these cuts must not be made, if they must not. */
  #refusalOf(cuts: readonly Wanted[], acceptedLosses: ReadonlySet<string>): string | undefined {
    const { set, replicaId } = this.#state;
    const member = replicaId === undefined ? undefined : set.members[replicaId];
    // Messages from before the set's record began may all have been acknowledged.
    const keepsAll = member?.broughtData === true && !member.hasJoined;
    const cut = cuts.find(
      ({ log, offset }) =>
        keepsAll || (hasCommittedFrom(summarize(log), offset) && !acceptedLosses.has(log.key)),
    );
    if (!cut) return undefined;
    return (
      `It holds messages that its leader lacks, as from offset ${cut.offset} of ${cut.log.key}, and ` +
      `${keepsAll ? 'ZooKeeper has no record of whether they were' : 'they were'} acknowledged. It keeps them, and does ` +
      `not follow ${this.#state.describe([this.leader])}. To serve them, stop all replicas and start this one first with ` +
      '--accept-data-loss, which gives up what only the others have. To drop them, start it on an empty folder.'
    );
  }

  #placesOf(offsets: readonly [key: string, offset: number][]): Wanted[] {
    return offsets.flatMap(([key, offset]) => {
      const log = this.#state.world.logs.get(key);
      return log ? [{ log, offset }] : [];
    });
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
