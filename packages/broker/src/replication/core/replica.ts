import { nextEpoch } from './epochs.ts';
import { Follower } from './follower.ts';
import { summarize } from './history.ts';
import { Leader } from './leader.ts';
import type { Message, Probe, Read } from './messages.ts';
import { Orphans } from './orphans.ts';
import { Repairs } from './repairs.ts';
import { SetState } from './set-state.ts';
import type { Holder, ReplicaLog, ReplicaName, SetView, World } from './world.ts';

export type Status =
  /** `stall` says why it cannot commit, if it cannot. */
  | { role: 'leader'; epoch: number; stall: string | undefined }
  | { role: 'follower'; isInSync: boolean }
  | { role: 'waiting'; reason: string };

/** One member of a replica set. It leads when it may and must, and otherwise follows. */
export class Replica {
  readonly #world: World;
  readonly #state: SetState;
  readonly #repairs: Repairs;
  readonly #orphans: Orphans;
  /** The highest that it has heard of. It takes nothing from a leader of a lower one. */
  #epoch: number;
  /** The epoch that it has asked ZooKeeper for. */
  #claimed: number | undefined;
  #leader: Leader | undefined;
  #follower: Follower | undefined;
  #formerLeader: ReplicaName | undefined;
  /** The replica for whose batches it has asked to lead again. */
  #latecomer: ReplicaName | undefined;
  /** Why it would not follow the last leader that asked it to, if it would not. */
  #refusal: string | undefined;
  /** Since it started. Until then its disk may have lost more than it can tell. */
  #hasCaughtUp = false;
  #isStopped = false;

  /** `view` must have been read after this replica last acted, or it could go back on an epoch. */
  constructor(world: World, view: SetView, holder: Holder) {
    this.#world = world;
    this.#state = new SetState(world, view, holder, () => this.#step());
    this.#repairs = new Repairs(this.#state);
    this.#orphans = new Orphans(this.#state);
    this.#epoch = Math.max(world.settings.knownEpoch, view.set.epoch);
  }

  get epoch(): number {
    return Math.max(this.#epoch, this.#claimed ?? 0);
  }

  /** The epoch in which it may append and serve, if any. */
  get leadingEpoch(): number | undefined {
    return this.#leader?.gathering ? undefined : this.#leader?.epoch;
  }

  get needsFullFollower(): boolean {
    return this.#leader?.needsFullFollower === true;
  }

  get stall(): string | undefined {
    return this.#leader?.stall;
  }

  /** Whether it leads, and the log's high watermark includes all that any leader before it has shown. */
  isSettled(log: ReplicaLog): boolean {
    return this.#leader?.isSettled(log) ?? false;
  }

  get status(): Status {
    const state = this.#state;
    const leader = this.#leader;
    if (leader?.gathering)
      return { role: 'waiting', reason: `It is about to lead, but ${leader.gathering.waitingFor}.` };
    if (leader) return { role: 'leader', epoch: leader.epoch, stall: leader.stall };
    if (this.#refusal !== undefined) return { role: 'waiting', reason: this.#refusal };
    const isInSync = state.set.inSync.includes(this.#world.settings.name);
    if (state.holder === 'another' && this.#follower)
      return { role: 'follower', isInSync: isInSync && this.#hasCaughtUp };
    if (isInSync || state.holder !== 'nobody')
      return { role: 'waiting', reason: 'It has not heard from a leader yet.' };
    return {
      role: 'waiting',
      reason:
        `No leader is up, and only ${state.describe(state.set.inSync)} can be shown to have every acknowledged message. ` +
        'Start that, or restart this replica with --accept-data-loss to lead without the messages that it lacks.',
    };
  }

  tick(): void {
    if (this.#isStopped) return;
    this.#state.tick();
    this.#leader?.tick();
    this.#orphans.tick();
    this.#step();
  }

  onRegistry(view: SetView, holder: Holder): void {
    this.#state.observe(view, holder);
    this.#step();
  }

  /** The peer's port refuses connections. */
  onRefused(peer: ReplicaName): void {
    this.#state.markGone(peer);
    this.#step();
  }

  /** Its port answers again. Followers seldom send each other anything, so only this tells one that another is back. */
  onGreeted(peer: ReplicaName): void {
    this.#state.hear(peer);
  }

  /** A client has come here for the leader. */
  onClientCall(): void {
    this.#follower?.onClientCall();
  }

  /** These logs have new batches, which are not durable yet. */
  onAppended(logs: Iterable<ReplicaLog>): void {
    this.#leader?.onAppended(logs);
  }

  onDurable(logs: Iterable<ReplicaLog>): void {
    this.#leader?.onDurable(logs);
  }

  onDamage(log: ReplicaLog): void {
    this.#repairs.onDamage(log);
    this.#step();
  }

  /** The entries in `message` need stay valid only during the call. */
  onMessage(from: ReplicaName, message: Message): void {
    if (this.#isStopped) return;
    this.#state.hear(from);
    switch (message.type) {
      case 'probe':
        this.#onProbe(from, message);
        break;
      case 'prepare':
      case 'append':
        if (!this.#follower?.take(message)) this.#world.send(from, { type: 'reset', ticket: message.ticket });
        break;
      case 'ack':
        this.#leader?.onMessage(from, message);
        // There is one for every round, and it changes who is in sync only if its sender is not, or in a stall.
        if (this.stall === undefined && this.#state.set.inSync.includes(from)) return;
        break;
      case 'read':
        this.#onRead(from, message);
        break;
      case 'stale':
        this.#learnOf(message.epoch);
        break;
      case 'leaving':
        this.#state.markGone(from);
        break;
      case 'orphaned':
        this.#orphans.onOrphaned(from, message);
        break;
      default:
        if (message.type === 'batches') this.#repairs.onBatches(message);
        this.#leader?.onMessage(from, message);
    }
    this.#step();
  }

  /** Ends its part for good, and lets the others take over at once. */
  stop(): void {
    if (this.#isStopped) return;
    this.#isStopped = true;
    this.#resign();
    for (const peer of this.#state.peers) this.#world.send(peer, { type: 'leaving' });
  }

  #step(): void {
    if (this.#isStopped) return;
    const state = this.#state;
    const { set } = state;
    this.#learnOf(set.epoch);
    const isOurs = set.leader === this.#world.settings.name && set.epoch === this.#epoch;
    if (isOurs && set.epoch === this.#claimed) this.#lead();

    if (!state.pending) {
      if (this.#leader ? this.#leader.latecomer : this.#shouldClaim()) this.#claim();
      // A leader whose session has expired, and whom nobody has replaced, only needs its node back.
      else if (this.#leader && state.holder !== 'us') state.write(set, true);
    }
    this.#repairs.step();
    this.#leader?.step();
    this.#world.onStatus();
  }

  #shouldClaim(): boolean {
    const state = this.#state;
    const { name } = this.#world.settings;
    const { inSync, leader, epoch } = state.set;
    if (!inSync.includes(name) || epoch < (this.#follower?.probe.epoch ?? 0)) return false;
    // The epoch fences a leader that is not dead after all, so there is no need to wait for its session to expire.
    return (
      state.holder === 'nobody' ||
      leader === name ||
      (this.#follower?.leader === leader && state.isGone(leader)) ||
      this.#orphans.areEnough
    );
  }

  #claim(): void {
    const { set, peers, replicaId = 0 } = this.#state;
    this.#claimed =
      peers.length === 0 ? this.#epoch + 1 : nextEpoch(this.#epoch, replicaId, this.#world.wallClockMs());
    this.#state.write({ ...set, epoch: this.#claimed, leader: this.#world.settings.name }, true);
  }

  #lead(): void {
    this.#claimed = undefined;
    this.#refusal = undefined;
    this.#leader = new Leader(this.#state, {
      formerLeader: this.#formerLeader,
      latecomer: this.#latecomer,
      isRestarted: !this.#hasCaughtUp,
      mayRepairFrom: (peers) => this.#repairs.mayGainFrom(peers),
      onDone: () => {
        this.#hasCaughtUp = true;
        this.#world.onStatus();
      },
    });
  }

  #learnOf(epoch: number): void {
    if (epoch <= this.#epoch) return;
    this.#epoch = epoch;
    this.#resign();
  }

  #resign(): void {
    const wasLeading = this.#leader !== undefined;
    this.#formerLeader = this.#follower?.leader;
    this.#latecomer = this.#leader?.latecomer?.peer;
    this.#leader?.stop();
    this.#follower?.stop();
    this.#leader = undefined;
    this.#follower = undefined;
    // At once: nothing may be appended or acknowledged in the old epoch from here on.
    if (wasLeading) this.#world.onStatus();
  }

  #onProbe(from: ReplicaName, probe: Probe): void {
    this.#learnOf(probe.epoch);
    if (probe.epoch < this.#epoch) {
      this.#world.send(from, { type: 'stale', epoch: this.#epoch });
      return;
    }
    if (!this.#follower || probe.link > this.#follower.probe.link) {
      this.#follower?.stop();
      this.#follower = new Follower(this.#state, from, probe, {
        onCaughtUp: () => this.#onCaughtUp(),
        onCompared: (refusal) => {
          this.#refusal = refusal;
        },
      });
    }
    this.#follower.report();
  }

  #onCaughtUp(): void {
    if (this.#hasCaughtUp) return;
    this.#hasCaughtUp = true;
    // Whatever it lost and has not got back, the leader lacks too: that was never committed.
    const { logs } = this.#world;
    for (const log of logs.all()) logs.clearFloor(log);
    this.#world.onStatus();
  }

  #onRead(from: ReplicaName, { id, wanted }: Read): void {
    const { logs } = this.#world;
    const held = wanted.flatMap(([key, offset]) => {
      const log = logs.get(key);
      return log && offset < log.endOffset ? [{ log, offset }] : [];
    });
    logs.read(held, (chunks) => {
      if (this.#isStopped) return;
      const summaries = held.map(({ log }) => summarize(log));
      this.#world.send(from, { type: 'batches', id, chunks, logs: summaries });
    });
  }
}
