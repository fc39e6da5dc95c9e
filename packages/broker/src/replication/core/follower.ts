import type { LogOffset, StorageId } from './environment.ts';
import { hasCommittedFrom, summarize } from './history.ts';
import type { FollowerHealth, ReplicaMessage } from './messages.ts';
import type { ReplicaSetState } from './replica-set-state.ts';

export interface FollowerListener {
  /** Is called when the follower has synced everything that the leader held a moment ago. */
  onCaughtUp(): void;
  /** Is called when the follower has checked the leader's truncations. `refusal` is set if it rejects them. */
  onCompared(refusal: string | undefined): void;
}

/** A client that is looking for the leader connects to each replica at least this often. */
const CLIENT_RETRY_MS = 6000;

/**
 * The follower's role for one stream from one leader: it reports its logs, truncates them as told, and appends the
 * batches that it is sent. It refuses to truncate below its own high watermark unless an operator has accepted that
 * loss, whatever ZooKeeper says about the in-sync set.
 */
export class Follower {
  readonly leader: StorageId;
  readonly probe: ReplicaMessage<'probe'>;
  readonly ticket: string;
  readonly #state: ReplicaSetState;
  readonly #listener: FollowerListener;
  #received = 0;
  /** When the follower refused the leader's truncations, if it did. It then stores nothing more from this stream. */
  #refusedMs: number | undefined;
  /** The times of the first and the last connection in the latest unbroken series of connections from clients. */
  #clientCalls = { firstMs: 0, lastMs: Number.NEGATIVE_INFINITY };
  #isReporting = false;
  #isStopped = false;

  constructor(
    state: ReplicaSetState,
    leader: StorageId,
    probe: ReplicaMessage<'probe'>,
    listener: FollowerListener,
  ) {
    this.#state = state;
    this.leader = leader;
    this.probe = probe;
    this.ticket = state.newId();
    this.#listener = listener;
  }

  stop(): void {
    this.#isStopped = true;
  }

  /** Is called when a client connects here in search of the leader, which it has looked for since `searchedMs` ago. */
  onClientCall(searchedMs: number): void {
    const { nowMs } = this.#state;
    this.#clientCalls = {
      firstMs: Math.min(this.#hasRecentClientCall ? this.#clientCalls.firstMs : nowMs, nowMs - searchedMs),
      lastMs: nowMs,
    };
  }

  report(): void {
    if (this.#isReporting || this.#received > 0) return;
    this.#isReporting = true;
    const { env } = this.#state;
    env.logs.afterSync(() => {
      this.#isReporting = false;
      if (this.#isStopped || this.#received > 0) return;
      const logs = env.logs.all();
      env.send(this.leader, {
        ...this.probe,
        ...this.#health,
        type: 'report',
        ticket: this.ticket,
        catalog: env.logs.catalog(),
        logs: logs.filter((log) => log.endOffset > 0).map(summarize),
        isWhole: logs.every((log) => log.endOffset >= log.floorOffset),
      });
    });
  }

  /** Applies a message from the leader. Returns false if the message does not continue this stream. */
  accept(message: ReplicaMessage<'prepare' | 'append'>): boolean {
    const { ticket, number } = message;
    const { env, nowMs } = this.#state;
    if (ticket !== this.ticket) return false;
    // After a refusal the stream is reset in a while, since a truncation may be for a topic that is about to be deleted
    // here.
    if (this.#refusedMs !== undefined) return nowMs - this.#refusedMs < env.settings.sessionTimeoutMs / 2;
    if (number > this.#received + 1) return false;
    if (number <= this.#received) return true;
    if (message.type === 'prepare') this.#prepare(message);
    else if (!this.#append(message)) return false;
    if (this.#refusedMs !== undefined) return true;
    this.#received = number;

    const { isAll = false, highWatermarks = [] } = message.type === 'append' ? message : {};
    env.logs.afterSync(() => {
      if (this.#isStopped) return;
      for (const { log, offset } of this.#state.resolve(highWatermarks))
        env.logs.advanceHighWatermark(log, offset);
      env.send(this.leader, { type: 'ack', ticket, number, ...this.#health });
      if (isAll) this.#listener.onCaughtUp();
    });
    return true;
  }

  get #hasRecentClientCall(): boolean {
    return this.#state.nowMs - this.#clientCalls.lastMs <= CLIENT_RETRY_MS;
  }

  get #health(): FollowerHealth {
    const { logs, settings } = this.#state.env;
    const { firstMs, lastMs } = this.#clientCalls;
    // A client that merely tries this address first, or hears late of an election, soon stops connecting here.
    const isSought = this.#hasRecentClientCall && lastMs - firstMs >= settings.sessionTimeoutMs / 2;
    const { isFull, room } = logs;
    return { ...(isFull && { isFull }), ...(room && { room }), ...(isSought && { isSoughtByClients: true }) };
  }

  #prepare({ catalog, cuts, acceptedLosses }: ReplicaMessage<'prepare'>): void {
    const { logs } = this.#state.env;
    const wanted = this.#state.resolve(cuts);
    const refusal = this.#refusalOf(wanted, new Set(acceptedLosses));
    this.#listener.onCompared(refusal);
    if (refusal !== undefined) {
      this.#refusedMs = this.#state.nowMs;
      return;
    }
    logs.ensureTopics(catalog);
    if (wanted.length > 0) logs.truncate(wanted);
  }

  /** Returns the reason why these truncations must not be made, if there is one. */
  #refusalOf(cuts: readonly LogOffset[], acceptedLosses: ReadonlySet<string>): string | undefined {
    const { set, replicaId } = this.#state;
    const member = replicaId === undefined ? undefined : set.members[replicaId];
    // If this replica's messages are older than ZooKeeper's record of the set, all of them may have been acknowledged.
    const keepsAll = member?.broughtData === true && !member.hasJoined;
    const cut = cuts.find(
      ({ log, offset }) =>
        keepsAll || (hasCommittedFrom(summarize(log), offset) && !acceptedLosses.has(log.key)),
    );
    if (!cut) return undefined;
    return (
      `The replica holds messages that its leader lacks, as from offset ${cut.offset} of ${cut.log.key}, and ` +
      `${keepsAll ? 'ZooKeeper has no record of whether they were' : 'they were'} acknowledged. It keeps them, and does ` +
      `not follow ${this.#state.describe([this.leader])}. To serve them, stop all replicas and start this one first with ` +
      '--accept-data-loss, which gives up what only the others have. To drop them, start it on an empty folder.'
    );
  }

  #append({ chunks }: ReplicaMessage<'append'>): boolean {
    const { logs } = this.#state.env;
    for (const { key, batches } of chunks) {
      const log = logs.get(key);
      if (!log || batches[0]?.baseOffset !== log.endOffset) return false;
      for (const batch of batches) logs.append(log, batch);
    }
    return true;
  }
}
