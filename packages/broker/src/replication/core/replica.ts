import type { NodeOwner, ReplicaEnvironment, ReplicaLog, SetView, StorageId } from './environment.ts';
import { nextEpoch } from './epochs.ts';
import { Follower } from './follower.ts';
import { summarize } from './history.ts';
import { DamagedRangeRepairer } from './hole-repairer.ts';
import { Leader } from './leader.ts';
import type { DiskRoom, ReplicaMessage } from './messages.ts';
import { ReplicaSetState } from './replica-set-state.ts';
import { SilentLeaderDetector } from './silent-leader-detector.ts';

export type ReplicaRoleStatus =
  /** `stall` is the reason why the leader cannot commit just now, if there is one. */
  | { role: 'leader'; epoch: number; stall: string | undefined }
  | { role: 'follower'; isInSync: boolean }
  | { role: 'waiting'; reason: string };

/**
 * The state machine of one member of a replica set. It owns the highest known epoch and the current role, claims the
 * leadership when the leader is gone, and routes events to its `Leader` or its `Follower`.
 */
export class Replica {
  readonly #env: ReplicaEnvironment;
  readonly #state: ReplicaSetState;
  readonly #repairer: DamagedRangeRepairer;
  readonly #silentLeader: SilentLeaderDetector;
  /** The highest epoch that this replica has seen. It rejects every leader of a lower epoch. */
  #epoch: number;
  /** The epoch in which this replica has asked ZooKeeper to make it the leader. */
  #claimedEpoch: number | undefined;
  #leader: Leader | undefined;
  #follower: Follower | undefined;
  #formerLeader: StorageId | undefined;
  /** If this replica began a new epoch to copy batches from a replica that reported late, this is that replica. */
  #lateReplica: StorageId | undefined;
  /** The reason why this replica refused to follow the last leader, if it did. */
  #refusal: string | undefined;
  /** Whether this replica has caught up since it started. Until then its disk may have lost data undetected. */
  #hasCaughtUp = false;
  #isStopped = false;

  /** `view` must have been read after the previous `Replica` stopped, or this one could accept an outdated epoch. */
  constructor(env: ReplicaEnvironment, view: SetView, nodeOwner: NodeOwner) {
    this.#env = env;
    this.#state = new ReplicaSetState(env, view, nodeOwner, () => this.#step());
    this.#repairer = new DamagedRangeRepairer(this.#state);
    this.#silentLeader = new SilentLeaderDetector(this.#state);
    this.#epoch = Math.max(env.settings.knownEpoch, view.set.epoch);
  }

  get epoch(): number {
    return Math.max(this.#epoch, this.#claimedEpoch ?? 0);
  }

  /** The epoch in which this replica may append and serve clients. It is `undefined` until leader recovery has ended. */
  get leadingEpoch(): number | undefined {
    return this.#leader?.recovery ? undefined : this.#leader?.epoch;
  }

  get needsFullFollower(): boolean {
    return this.#leader?.needsFullFollower === true;
  }

  get followerRoom(): DiskRoom | undefined {
    return this.#leader?.followerRoom;
  }

  get stall(): string | undefined {
    return this.#leader?.stall;
  }

  /** Whether this replica leads, and the log's high watermark has reached any that an earlier leader could have had. */
  isHighWatermarkCurrent(log: ReplicaLog): boolean {
    return this.#leader?.isHighWatermarkCurrent(log) ?? false;
  }

  confirmation(): (() => boolean) | undefined {
    return this.#leader?.confirmation();
  }

  get status(): ReplicaRoleStatus {
    const state = this.#state;
    const leader = this.#leader;
    if (leader?.recovery)
      return { role: 'waiting', reason: `The replica is about to lead, but ${leader.recovery.waitingFor}.` };
    if (leader) return { role: 'leader', epoch: leader.epoch, stall: leader.stall };
    if (this.#refusal !== undefined) return { role: 'waiting', reason: this.#refusal };
    const isInSync = state.set.inSync.includes(this.#env.settings.storageId);
    if (state.nodeOwner === 'another' && this.#follower)
      return { role: 'follower', isInSync: isInSync && this.#hasCaughtUp };
    if (isInSync || state.nodeOwner !== 'nobody')
      return { role: 'waiting', reason: 'The replica has not heard from a leader yet.' };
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
    this.#silentLeader.tick();
    this.#step();
  }

  onSetRead(view: SetView, nodeOwner: NodeOwner): void {
    this.#state.observe(view, nodeOwner);
    this.#step();
  }

  /** Is called when the peer's port refuses connections. */
  onRefused(peer: StorageId): void {
    this.#state.markGone(peer);
    this.#step();
  }

  /** Is called when a connection to the peer opens. Followers rarely exchange messages, so only this shows a return. */
  onConnected(peer: StorageId): void {
    this.#state.markHeard(peer);
  }

  /** Is called when a client connects to this replica in search of the leader. */
  onClientCall(searchedMs = 0): void {
    this.#follower?.onClientCall(searchedMs);
  }

  /** Is called when these logs have new batches, which are not durable yet. */
  onAppended(logs: Iterable<ReplicaLog>): void {
    this.#leader?.onAppended(logs);
  }

  onDurable(logs: Iterable<ReplicaLog>): void {
    this.#leader?.onDurable(logs);
  }

  onDamage(log: ReplicaLog): void {
    this.#repairer.onDamage(log);
    this.#step();
  }

  /** The batches in `message` need to stay valid only during the call. */
  onMessage(from: StorageId, message: ReplicaMessage): void {
    if (this.#isStopped) return;
    this.#state.markHeard(from);
    switch (message.type) {
      case 'probe':
        this.#onProbe(from, message);
        break;
      case 'prepare':
      case 'append':
        if (!this.#follower?.accept(message)) this.#env.send(from, { type: 'reset', ticket: message.ticket });
        break;
      case 'ack':
        this.#leader?.onMessage(from, message);
        // Acks are frequent. One can change the in-sync set only if its sender is outside it, or commits have stalled.
        if (this.stall === undefined && this.#state.set.inSync.includes(from)) return;
        break;
      case 'read':
        this.#onRead(from, message);
        break;
      case 'stale':
        this.#observeEpoch(message.epoch);
        break;
      case 'leaving':
        this.#state.markGone(from);
        break;
      case 'orphaned':
        this.#silentLeader.onLeaderSilent(from, message);
        break;
      default:
        if (message.type === 'batches') this.#repairer.onReadReply(message);
        this.#leader?.onMessage(from, message);
    }
    this.#step();
  }

  /** Stops this replica for good, and tells the peers so that one of them takes over at once. */
  stop(): void {
    if (this.#isStopped) return;
    this.#isStopped = true;
    this.#resign();
    for (const peer of this.#state.peers) this.#env.send(peer, { type: 'leaving' });
  }

  #step(): void {
    if (this.#isStopped) return;
    const state = this.#state;
    const { set } = state;
    this.#observeEpoch(set.epoch);
    const isOurs = set.leader === this.#env.settings.storageId && set.epoch === this.#epoch;
    if (isOurs && set.epoch === this.#claimedEpoch) this.#lead();

    if (!state.pending) {
      if (this.#leader ? this.#leader.lateReplica : this.#shouldClaim()) this.#claimLeadership();
      // If a leader's session expired and nobody replaced it, the leader recreates its ephemeral node in the same epoch.
      else if (this.#leader && state.nodeOwner !== 'us') state.write(set, true);
    }
    this.#repairer.step();
    this.#leader?.step();
    this.#env.onStatus();
  }

  #shouldClaim(): boolean {
    const state = this.#state;
    const { storageId } = this.#env.settings;
    const { inSync, leader, epoch } = state.set;
    if (!inSync.includes(storageId) || epoch < (this.#follower?.probe.epoch ?? 0)) return false;
    // The new epoch fences the old leader if it is still alive, so there is no need to wait for its session to expire.
    return (
      state.nodeOwner === 'nobody' ||
      leader === storageId ||
      (this.#follower?.leader === leader && state.isGone(leader)) ||
      this.#silentLeader.shouldReplaceLeader
    );
  }

  #claimLeadership(): void {
    const { set, peers, replicaId = 0 } = this.#state;
    this.#claimedEpoch =
      peers.length === 0 ? this.#epoch + 1 : nextEpoch(this.#epoch, replicaId, this.#env.wallClockMs());
    this.#state.write({ ...set, epoch: this.#claimedEpoch, leader: this.#env.settings.storageId }, true);
  }

  #lead(): void {
    this.#claimedEpoch = undefined;
    this.#refusal = undefined;
    this.#leader = new Leader(this.#state, {
      formerLeader: this.#formerLeader,
      lateReplica: this.#lateReplica,
      isRestarted: !this.#hasCaughtUp,
      mayRepairFrom: (peers) => this.#repairer.mayRepairFrom(peers),
      onDone: () => {
        this.#hasCaughtUp = true;
        this.#env.onStatus();
      },
    });
  }

  #observeEpoch(epoch: number): void {
    if (epoch <= this.#epoch) return;
    this.#epoch = epoch;
    this.#resign();
  }

  #resign(): void {
    const wasLeading = this.#leader !== undefined;
    this.#formerLeader = this.#follower?.leader;
    this.#lateReplica = this.#leader?.lateReplica?.peer;
    this.#leader?.stop();
    this.#follower?.stop();
    this.#leader = undefined;
    this.#follower = undefined;
    // Report the change immediately, so that nothing more is appended or acknowledged in the old epoch.
    if (wasLeading) this.#env.onStatus();
  }

  #onProbe(from: StorageId, probe: ReplicaMessage<'probe'>): void {
    this.#observeEpoch(probe.epoch);
    if (probe.epoch < this.#epoch) {
      this.#env.send(from, { type: 'stale', epoch: this.#epoch });
      return;
    }
    if (!this.#follower || probe.link > this.#follower.probe.link) {
      this.#follower?.stop();
      this.#follower = new Follower(this.#state, from, probe, {
        onCaughtUp: () => this.#onCaughtUp(),
        onCompared: (refusal) => (this.#refusal = refusal),
      });
    }
    this.#follower.report();
  }

  #onCaughtUp(): void {
    if (this.#hasCaughtUp) return;
    this.#hasCaughtUp = true;
    // The leader also lacks any lost tail that this replica has not got back by now, so that tail was never committed.
    const { logs } = this.#env;
    for (const log of logs.all()) logs.clearFloor(log);
    this.#env.onStatus();
  }

  #onRead(from: StorageId, { id, wanted }: ReplicaMessage<'read'>): void {
    const held = this.#state.resolve(wanted).filter(({ log, offset }) => offset < log.endOffset);
    this.#env.logs.read(held, (chunks) => {
      if (this.#isStopped) return;
      const summaries = held.map(({ log }) => summarize(log));
      this.#env.send(from, { type: 'batches', id, chunks, logs: summaries });
    });
  }
}
