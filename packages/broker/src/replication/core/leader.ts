import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { ReplicaLog, StorageId } from './environment.ts';
import { FollowerLink, type FollowerReport } from './follower-link.ts';
import { LeaderHandover } from './handover.ts';
import { isContinuedBy, isOutdatedBy } from './history.ts';
import { LeaderRecovery, type LeaderRecoveryOptions } from './leader-recovery.ts';
import type { DiskRoom, ReplicaMessage } from './messages.ts';
import { minInSyncOf, type ReplicaSetState } from './replica-set-state.ts';
import { averageWaitMs } from './slow-follower-detector.ts';

/** A follower whose disk is full reports that several times within this period. */
const FULL_MS = 1000;

/**
 * The leader's role for one epoch. It owns a `FollowerLink` to each peer, decides who is in the in-sync set, and
 * advances each log's high watermark to the offset that all of that set has synced.
 */
export class Leader {
  readonly epoch: number;
  /** The recovery that is in progress. The leader serves clients only once this is `undefined`. */
  recovery: LeaderRecovery | undefined;
  /** The reason why the leader cannot commit just now, if there is one. */
  stall: string | undefined;
  /** Whether commits depend on a follower whose disk is full. */
  needsFullFollower = false;
  /**
   * A replica that reported after leader recovery, with batches that this leader should have. It is not truncated. The
   * leader needs a new epoch to copy those batches, since it may have appended others at their offsets in this one.
   */
  lateReplica: { peer: StorageId; hasCommitted: boolean } | undefined;
  readonly #state: ReplicaSetState;
  readonly #handover: LeaderHandover;
  readonly #formerLeader: StorageId | undefined;
  readonly #links = new Map<StorageId, FollowerLink>();
  /** Followers that are about to enter the in-sync set. Commits already wait for them, so that they miss nothing. */
  readonly #joining = new Set<StorageId>();
  /** Each log's end offset when this epoch began. An earlier leader may have acknowledged everything below it. */
  readonly #epochStartOffsets = new WeakMap<ReplicaLog, number>();
  /** The followers that commits wait for: those in the in-sync set, and those that may be about to enter it. */
  #maximalInSync: StorageId[] = [];
  /** Whether this leader has committed a batch of its own epoch. */
  #hasCommittedOwn = false;
  /** When the leader's own disk began the sync that is in progress, if there is one. */
  #syncingSinceMs: number | undefined;
  #usualSyncWaitMs = 0;

  constructor(state: ReplicaSetState, options: Omit<LeaderRecoveryOptions, 'links'>) {
    this.#state = state;
    this.epoch = state.set.epoch;
    this.#formerLeader = options.formerLeader;
    this.#handover = new LeaderHandover(state);
    this.#updateLinks();
    this.recovery = new LeaderRecovery(state, {
      ...options,
      links: this.#links,
      onDone: () => {
        this.#startServing();
        options.onDone();
      },
    });
  }

  /** The room on the disk of the fullest follower that commits cannot do without, if that follower measures it. */
  get followerRoom(): DiskRoom | undefined {
    const rooms = this.#maximalInSync.flatMap((peer) => this.#links.get(peer)?.room ?? []);
    if (rooms.length === 0) return undefined;
    const dispensable =
      this.#maximalInSync.length + 1 - minInSyncOf(this.#state.set, this.#state.env.settings);
    return rooms.sort((a, b) => a.spareBytes - b.spareBytes)[Math.max(0, dispensable)];
  }

  /** Whether the log's high watermark has reached the start of this epoch, and so any that an earlier leader had. */
  isHighWatermarkCurrent(log: ReplicaLog): boolean {
    return !this.recovery && log.highWatermark >= this.#startOf(log);
  }

  /**
   * Returns a test that passes once every follower that commits wait for has the current catalog, and has acknowledged a
   * message that was sent after this call. A leader that has been replaced never passes it.
   */
  confirmation(): () => boolean {
    const sinceMs = this.#state.nowMs;
    return () =>
      this.#maximalInSync.every((peer) => {
        const link = this.#links.get(peer);
        return link?.hasCatalog === true && link.caughtUpMs > sinceMs;
      });
  }

  stop(): void {
    this.recovery?.stop();
    for (const link of this.#links.values()) {
      link.sendHighWatermarks();
      link.stop();
    }
  }

  tick(): void {
    const links = [...this.#links.values()];
    if (links.length === 0) return;
    for (const link of links) link.tick();
    const reachable = links.filter(({ peer }) => !this.#state.isGone(peer));
    this.#detectSlowFollowers(reachable.filter(({ hasCaughtUp }) => hasCaughtUp));
    const successors = reachable
      .filter(({ peer }) => this.#state.set.inSync.includes(peer))
      .filter((link) => (this.recovery ? link.report : link.hasCaughtUp && this.#keepsUp(link.peer, 1 / 4)));
    this.#handover.tick(successors, !this.recovery);
  }

  step(): void {
    this.#updateLinks();
    if (this.recovery) this.recovery.step();
    else this.#updateInSyncSet();
  }

  onMessage(from: StorageId, message: ReplicaMessage<'report' | 'ack' | 'reset' | 'batches'>): void {
    const link = this.#links.get(from);
    if (!link) return;
    if (message.type === 'ack') this.#commit(link.onAck(message));
    else if (message.type === 'reset') link.onReset(message.ticket);
    else if (message.type === 'batches') this.recovery?.onReadReply(message);
    else this.#onReport(link, message);
  }

  onAppended(logs: Iterable<ReplicaLog>): void {
    this.#syncingSinceMs = this.#state.nowMs;
    for (const link of this.#links.values()) link.onAppended(logs);
  }

  onDurable(logs: Iterable<ReplicaLog>): void {
    this.#syncingSinceMs = undefined;
    this.#commit(logs);
  }

  #onReport(link: FollowerLink, report: ReplicaMessage<'report'>): void {
    link.onReport(report);
    if (this.recovery || !link.report) return;
    const lateReplica = link.hasStarted ? undefined : this.#asLateReplica(link.peer, link.report);
    if (lateReplica?.hasCommitted && !this.lateReplica) {
      this.#state.env.warn(
        `This replica lacks messages that ${this.#state.describe([link.peer])} has acknowledged, and begins a new epoch to ` +
          'copy them. ZooKeeper or this disk has gone back in time',
      );
    }
    this.lateReplica ??= lateReplica;
    if (lateReplica) return;
    link.start();
    this.#commit(this.#state.env.logs.all());
  }

  /** Advances each log's high watermark to the lowest offset that the leader and the awaited followers have synced. */
  #commit(logs: Iterable<ReplicaLog>): void {
    if (this.recovery) return;
    const moved: ReplicaLog[] = [];
    for (const log of logs) {
      let end = log.durableEnd;
      for (const peer of this.#maximalInSync) end = Math.min(end, this.#links.get(peer)?.syncedEnd(log) ?? 0);
      if (end <= log.highWatermark) continue;
      this.#state.env.logs.advanceHighWatermark(log, end);
      this.#hasCommittedOwn ||= end > this.#startOf(log);
      moved.push(log);
    }
    if (moved.length > 0) this.#state.env.onCommitted(moved);
  }

  /**
   * Decides whether the leader must copy batches from a replica that reported late. It must if they are below that
   * replica's high watermark. A crash can lower a high watermark, so until the leader has committed a batch of its own,
   * it also copies any tail that continues one of its logs.
   */
  #asLateReplica(peer: StorageId, report: FollowerReport): Leader['lateReplica'] {
    let hasTail = false;
    for (const summary of report.logs.values()) {
      const log = this.#state.env.logs.get(summary.key);
      if (log ? isOutdatedBy(log, summary) : summary.highWatermark) return { peer, hasCommitted: true };
      hasTail ||= !log || isContinuedBy(log, summary);
    }
    return hasTail && !this.#hasCommittedOwn ? { peer, hasCommitted: false } : undefined;
  }

  /** Times each follower against the leader's disk and the fastest other follower, so that load alone makes none slow. */
  #detectSlowFollowers(links: readonly FollowerLink[]): void {
    const state = this.#state;
    const syncWaitMs = state.nowMs - (this.#syncingSinceMs ?? state.nowMs);
    this.#usualSyncWaitMs = averageWaitMs(this.#usualSyncWaitMs, syncWaitMs);
    for (const link of links) {
      const others = links.filter((other) => other !== link).map(({ usualWaitMs }) => usualWaitMs);
      const wasSlow = link.speed.isSlow;
      if (!this.#keepsUp(link.peer, 1 / 2)) link.speed.onFellBehind();
      const fastestOtherMs = others.length > 0 ? Math.min(...others) : 0;
      link.speed.tick(link.waitMs, Math.max(this.#usualSyncWaitMs, fastestOtherMs));
      if (wasSlow || !link.speed.isSlow) continue;
      state.env.warn(
        `Sends spend most of their time waiting for ${state.describe([link.peer])}. Check its disk, processor and ` +
          'network. Until it keeps up, it is left out of the in-sync set whenever minInSync allows',
      );
    }
  }

  #updateLinks(): void {
    const state = this.#state;
    const { peers } = state;
    for (const [peer, link] of this.#links) {
      if (peers.includes(peer)) continue;
      link.stop();
      this.#links.delete(peer);
      this.#joining.delete(peer);
    }
    for (const peer of peers) {
      if (this.#links.has(peer)) continue;
      const caughtUpMs = (peer === this.#formerLeader ? state.heardMs(peer) : undefined) ?? state.nowMs;
      this.#links.set(peer, new FollowerLink(state, this.epoch, peer, caughtUpMs));
    }
  }

  #startServing(): void {
    const { env } = this.#state;
    const hasIntactInSyncPeer = this.recovery?.hasIntactInSyncPeer;
    this.recovery = undefined;
    for (const log of env.logs.all()) {
      this.#epochStartOffsets.set(log, log.endOffset);
      // If an intact in-sync replica lacks the lost tail too, it was never committed. Otherwise consumers may have read
      // those offsets, so a gap keeps them from being reused.
      if (log.endOffset >= log.floorOffset) continue;
      if (hasIntactInSyncPeer) env.logs.clearFloor(log);
      else env.logs.append(log, env.logs.createGap(log, log.endOffset, log.floorOffset, this.epoch));
    }
    for (const link of this.#links.values()) link.start({ isCaughtUp: true });
    this.#updateInSyncSet();
    this.#commit(env.logs.all());
  }

  /** Proposes changes to the in-sync set, and decides which followers commits wait for in the meantime. */
  #updateInSyncSet(): void {
    const state = this.#state;
    const { settings } = state.env;
    const { inSync } = state.set;
    const minInSync = minInSyncOf(state.set, settings);
    const keepingUp = inSync.filter((peer) => peer === settings.storageId || this.#keepsUp(peer, 1 / 2));
    for (const [peer, link] of this.#links) {
      const isWanted = !inSync.includes(peer) && (link.speed.isPrompt || keepingUp.length < minInSync);
      if (isWanted && link.hasCaughtUp && this.#keepsUp(peer, 1 / 4)) this.#joining.add(peer);
      else if (!isWanted || !this.#keepsUp(peer, 1 / 2)) this.#joining.delete(peer);
    }
    const ready = [...this.#joining].filter((peer) => this.#hasAllCommitted(peer));
    const spare = keepingUp.length + ready.length - minInSync;
    const slow = keepingUp.filter((peer) => this.#links.get(peer)?.speed.isSlow).slice(0, Math.max(0, spare));
    const wanted = [...(spare >= 0 ? keepingUp.filter((peer) => !slow.includes(peer)) : inSync), ...ready];
    if (!state.pending && (ready.length > 0 || wanted.length !== inSync.length))
      state.write(withInSync(state.set, wanted), false);
    this.stall = this.#stallReason(keepingUp, minInSync);

    const full = inSync.filter((peer) => this.#links.get(peer)?.wasFullWithin(FULL_MS));
    this.needsFullFollower = full.length > 0 && inSync.length - full.length < minInSync;

    // Commits wait for a joining follower before it is proposed, and for a leaving one until ZooKeeper has removed it.
    const maximal = new Set([...inSync, ...(state.pending?.set.inSync ?? []), ...this.#joining]);
    maximal.delete(settings.storageId);
    const hasShrunk = this.#maximalInSync.some((peer) => !maximal.has(peer));
    this.#maximalInSync = [...maximal];
    if (hasShrunk) this.#commit(state.env.logs.all());
  }

  #stallReason(keepingUp: readonly StorageId[], minInSync: number): string | undefined {
    if (this.lateReplica?.hasCommitted)
      return `it has to copy acknowledged messages from ${this.#state.describe([this.lateReplica.peer])} first`;
    // A follower counts only once its logs have been compared: it may hold acknowledged messages at the next offsets.
    const count = keepingUp.filter((peer) => this.#links.get(peer)?.hasStarted !== false).length;
    if (count >= minInSync) return undefined;
    return `${count} of its replicas ${count === 1 ? 'is' : 'are'} in sync and answering, and minInSync is ${minInSync}`;
  }

  /** Whether the follower was last caught up no longer ago than this share of a session timeout. */
  #keepsUp(peer: StorageId, share: number): boolean {
    const { nowMs, env } = this.#state;
    const link = this.#links.get(peer);
    if (!link || this.#state.isGone(peer)) return false;
    return nowMs - link.caughtUpMs <= share * env.settings.sessionTimeoutMs;
  }

  #hasAllCommitted(peer: StorageId): boolean {
    const link = this.#links.get(peer) as FollowerLink;
    const { logs } = this.#state.env;
    return (
      link.hasCatalog &&
      logs.all().every((log) => link.syncedEnd(log) >= Math.max(log.highWatermark, this.#startOf(log)))
    );
  }

  #startOf(log: ReplicaLog): number {
    return this.#epochStartOffsets.get(log) ?? 0;
  }
}

function withInSync(set: ReplicaSetNode, inSync: StorageId[]): ReplicaSetNode {
  const members = Object.entries(set.members).map(([id, member]) => [
    id,
    { ...member, hasJoined: member.hasJoined || inSync.includes(member.storageId) },
  ]);
  return { ...set, inSync, members: Object.fromEntries(members) };
}
