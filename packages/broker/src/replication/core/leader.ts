import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import { Feed, type Reported } from './feed.ts';
import { Gathering, type GatheringOptions } from './gathering.ts';
import { Handover } from './handover.ts';
import { isContinuedBy, isOutdatedBy } from './history.ts';
import type { Ack, Batches, Report, Reset } from './messages.ts';
import { averageWaitMs } from './pace.ts';
import { minInSyncOf, type SetState } from './set-state.ts';
import type { ReplicaLog, ReplicaName } from './world.ts';

/** A follower whose disk is full says so several times in this long. */
const FULL_MS = 1000;

/** One epoch of leading: it feeds the other replicas, keeps the in-sync set, and commits what that set has synced. */
export class Leader {
  readonly epoch: number;
  /** Present until the leader may serve. */
  gathering: Gathering | undefined;
  /** Why it can commit nothing just now, if so. */
  stall: string | undefined;
  /** Whether commits depend on a follower whose disk is full. */
  needsFullFollower = false;
  /**
   * A replica that reported after the gathering, with batches that this leader should have. Its logs are left as they
   * are. The leader needs a new epoch to adopt them, since it may have appended others at their offsets in this one.
   */
  latecomer: { peer: ReplicaName; hasCommitted: boolean } | undefined;
  readonly #state: SetState;
  readonly #handover: Handover;
  readonly #formerLeader: ReplicaName | undefined;
  readonly #feeds = new Map<ReplicaName, Feed>();
  /** Replicas that commits wait for already, so that nothing passes them while they are being proposed. */
  readonly #joining = new Set<ReplicaName>();
  /** Each log's end when the epoch began. An earlier leader may have acknowledged all of it. */
  readonly #starts = new WeakMap<ReplicaLog, number>();
  #counted: ReplicaName[] = [];
  /** Whether it has committed a batch of this epoch. */
  #hasCommittedOwn = false;
  /** When its own disk began the sync that is under way, if one is. */
  #syncingSinceMs: number | undefined;
  #usualSyncWaitMs = 0;

  constructor(state: SetState, options: Omit<GatheringOptions, 'feeds'>) {
    this.#state = state;
    this.epoch = state.set.epoch;
    this.#formerLeader = options.formerLeader;
    this.#handover = new Handover(state);
    this.#matchFeeds();
    this.gathering = new Gathering(state, {
      ...options,
      feeds: this.#feeds,
      onDone: () => {
        this.#open();
        options.onDone();
      },
    });
  }

  /** Whether all of the log that earlier leaders may have shown is committed, so that its high watermark is the latest. */
  isSettled(log: ReplicaLog): boolean {
    return !this.gathering && log.highWatermark >= (this.#starts.get(log) ?? 0);
  }

  stop(): void {
    this.gathering?.stop();
    for (const feed of this.#feeds.values()) {
      feed.sendHighWatermarks();
      feed.stop();
    }
  }

  tick(): void {
    const feeds = [...this.#feeds.values()];
    if (feeds.length === 0) return;
    for (const feed of feeds) feed.tick();
    this.#timeFollowers(feeds.filter(({ peer, isLive }) => isLive && !this.#state.isGone(peer)));
    const answering = feeds.filter(({ peer, report, isLive }) =>
      this.gathering ? report && !this.#state.isGone(peer) : isLive && this.#keepsUp(peer, 1 / 4),
    );
    this.#handover.tick(
      answering.filter(({ peer }) => this.#state.set.inSync.includes(peer)),
      !this.gathering,
    );
  }

  /** Does whatever the present state calls for. */
  step(): void {
    this.#matchFeeds();
    if (this.gathering) this.gathering.step();
    else this.#review();
  }

  onMessage(from: ReplicaName, message: Report | Ack | Reset | Batches): void {
    const feed = this.#feeds.get(from);
    if (!feed) return;
    if (message.type === 'ack') {
      this.#commit(feed.onAck(message));
    } else if (message.type === 'reset') {
      feed.onReset(message.ticket);
    } else if (message.type === 'batches') {
      this.gathering?.onBatches(message);
    } else {
      feed.onReport(message);
      if (this.gathering || !feed.report) return;
      const latecomer = feed.hasStarted ? undefined : this.#asLatecomer(from, feed.report);
      if (latecomer?.hasCommitted && !this.latecomer) {
        this.#state.world.warn(
          `This replica lacks messages that ${this.#state.describe([from])} has acknowledged, and begins a new epoch to ` +
            'copy them. ZooKeeper or this disk has gone back in time',
        );
      }
      this.latecomer ??= latecomer;
      if (latecomer) return;
      feed.start();
      this.#commit(this.#state.world.logs.all());
    }
  }

  onAppended(logs: Iterable<ReplicaLog>): void {
    this.#syncingSinceMs = this.#state.nowMs;
    for (const feed of this.#feeds.values()) feed.onAppended(logs);
  }

  onDurable(logs: Iterable<ReplicaLog>): void {
    this.#syncingSinceMs = undefined;
    this.#commit(logs);
  }

  /** Moves the high watermarks of these logs as far as they may go. */
  #commit(logs: Iterable<ReplicaLog>): void {
    if (this.gathering) return;
    const moved: ReplicaLog[] = [];
    for (const log of logs) {
      let end = log.durableEnd;
      for (const peer of this.#counted) end = Math.min(end, this.#feeds.get(peer)?.syncedEnd(log) ?? 0);
      if (end <= log.highWatermark) continue;
      this.#state.world.logs.commit(log, end);
      this.#hasCommittedOwn ||= end > (this.#starts.get(log) ?? 0);
      moved.push(log);
    }
    if (moved.length > 0) this.#state.world.onCommitted(moved);
  }

  /**
   * Gives nothing unless the replica has batches to adopt. Those that it knows to be committed always are. After a crash
   * it may not know of the last ones, so a tail that continues a log is too, until this leader has committed its own.
   */
  #asLatecomer(peer: ReplicaName, report: Reported): Leader['latecomer'] {
    let hasTail = false;
    for (const summary of report.logs.values()) {
      const log = this.#state.world.logs.get(summary.key);
      if (log ? isOutdatedBy(log, summary) : summary.highWatermark) return { peer, hasCommitted: true };
      hasTail ||= !log || isContinuedBy(log, summary);
    }
    return hasTail && !this.#hasCommittedOwn ? { peer, hasCommitted: false } : undefined;
  }

  /** Holds each follower against the leader's own disk and the fastest other follower, so that a busy set has no slow one. */
  #timeFollowers(feeds: readonly Feed[]): void {
    const state = this.#state;
    this.#usualSyncWaitMs = averageWaitMs(
      this.#usualSyncWaitMs,
      state.nowMs - (this.#syncingSinceMs ?? state.nowMs),
    );
    for (const feed of feeds) {
      const others = feeds.filter((other) => other !== feed).map(({ usualWaitMs }) => usualWaitMs);
      const wasSlow = feed.pace.isSlow;
      if (!this.#keepsUp(feed.peer, 1 / 2)) feed.pace.onFellBehind();
      feed.pace.tick(
        feed.waitMs,
        Math.max(this.#usualSyncWaitMs, others.length > 0 ? Math.min(...others) : 0),
      );
      if (wasSlow || !feed.pace.isSlow) continue;
      state.world.warn(
        `Sends spend most of their time waiting for ${state.describe([feed.peer])}. Check its disk, processor and ` +
          'network. Until it keeps up, it is left out of the in-sync set whenever minInSync allows',
      );
    }
  }

  #matchFeeds(): void {
    const state = this.#state;
    const { peers } = state;
    for (const [peer, feed] of this.#feeds) {
      if (peers.includes(peer)) continue;
      feed.stop();
      this.#feeds.delete(peer);
      this.#joining.delete(peer);
    }
    for (const peer of peers) {
      if (this.#feeds.has(peer)) continue;
      const caughtUpMs = (peer === this.#formerLeader ? state.heardMs(peer) : undefined) ?? state.nowMs;
      this.#feeds.set(peer, new Feed(state, this.epoch, peer, caughtUpMs));
    }
  }

  #open(): void {
    const { world, nowMs } = this.#state;
    const hasWholeWitness = this.gathering?.hasWholeWitness;
    this.gathering = undefined;
    for (const log of world.logs.all()) {
      this.#starts.set(log, log.endOffset);
      // What a whole in-sync replica lacks too was never committed. Otherwise those offsets may have been read.
      if (log.endOffset >= log.floorOffset) continue;
      if (hasWholeWitness) world.logs.clearFloor(log);
      else world.logs.append(log, world.logs.gap(log, log.endOffset, log.floorOffset, this.epoch));
    }
    for (const feed of this.#feeds.values()) {
      if (feed.report) feed.caughtUpMs = nowMs;
      feed.start();
    }
    this.#review();
    this.#commit(world.logs.all());
  }

  /** Decides who should be in sync, and whom commits wait for until the node says so. */
  #review(): void {
    const state = this.#state;
    const { settings } = state.world;
    const { inSync } = state.set;
    const minInSync = minInSyncOf(state.set, settings);
    const sound = inSync.filter((name) => name === settings.name || this.#keepsUp(name, 1 / 2));
    for (const [peer, feed] of this.#feeds) {
      const isWanted = !inSync.includes(peer) && (feed.pace.isPrompt || sound.length < minInSync);
      if (isWanted && feed.isLive && this.#keepsUp(peer, 1 / 4)) this.#joining.add(peer);
      else if (!isWanted || !this.#keepsUp(peer, 1 / 2)) this.#joining.delete(peer);
    }
    const ready = [...this.#joining].filter((peer) => this.#hasAll(peer));
    const spare = sound.length + ready.length - minInSync;
    const slow = sound.filter((name) => this.#feeds.get(name)?.pace.isSlow).slice(0, Math.max(0, spare));
    const wanted = [...(spare >= 0 ? sound.filter((name) => !slow.includes(name)) : inSync), ...ready];
    if (!state.pending && (ready.length > 0 || wanted.length !== inSync.length))
      state.write(withInSync(state.set, wanted), false);
    this.stall = this.#stallOf(sound, minInSync);

    const full = inSync.filter(
      (name) => state.nowMs - (this.#feeds.get(name)?.fullMs ?? Number.NEGATIVE_INFINITY) < FULL_MS,
    );
    this.needsFullFollower = full.length > 0 && inSync.length - full.length < minInSync;

    // A joiner counts from before its proposal, and a leaver until the node has changed.
    const counted = new Set([...inSync, ...(state.pending?.set.inSync ?? []), ...this.#joining]);
    counted.delete(settings.name);
    const hasShrunk = this.#counted.some((peer) => !counted.has(peer));
    this.#counted = [...counted];
    if (hasShrunk) this.#commit(state.world.logs.all());
  }

  #stallOf(sound: readonly ReplicaName[], minInSync: number): string | undefined {
    if (this.latecomer?.hasCommitted)
      return `it has to copy acknowledged messages from ${this.#state.describe([this.latecomer.peer])} first`;
    // Until it has compared its logs with enough others, its next offsets may belong to messages that they acknowledged.
    const count = sound.filter((name) => this.#feeds.get(name)?.hasStarted !== false).length;
    if (count >= minInSync) return undefined;
    return `${count} of its replicas ${count === 1 ? 'is' : 'are'} in sync and answering, and minInSync is ${minInSync}`;
  }

  /** Whether it has had everything within this share of a session timeout. */
  #keepsUp(peer: ReplicaName, share: number): boolean {
    const { nowMs, world } = this.#state;
    const feed = this.#feeds.get(peer);
    return (
      feed !== undefined &&
      !this.#state.isGone(peer) &&
      nowMs - feed.caughtUpMs <= share * world.settings.sessionTimeoutMs
    );
  }

  #hasAll(peer: ReplicaName): boolean {
    const feed = this.#feeds.get(peer) as Feed;
    return this.#state.world.logs
      .all()
      .every((log) => feed.syncedEnd(log) >= Math.max(log.highWatermark, this.#starts.get(log) ?? 0));
  }
}

function withInSync(set: ReplicaSetNode, inSync: ReplicaName[]): ReplicaSetNode {
  const members = Object.entries(set.members).map(([id, member]) => [
    id,
    { ...member, hasJoined: member.hasJoined || inSync.includes(member.storageId) },
  ]);
  return { ...set, inSync, members: Object.fromEntries(members) };
}
