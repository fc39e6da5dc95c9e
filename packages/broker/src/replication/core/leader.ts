import type { ReplicaSetNode } from '@metaq/common/registry';
import { Feed } from './feed.ts';
import { Gathering, type GatheringOptions } from './gathering.ts';
import type { Ack, Batches, Report, Reset } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { ReplicaLog, ReplicaName, ReplicaSettings } from './world.ts';

export function minInSyncOf({ members }: ReplicaSetNode, { replicas, minInSync }: ReplicaSettings): number {
  // One that is still making its first copy does not count, or adding it could stop the set.
  const size = replicas ?? Object.values(members).filter((member) => member.hasJoined).length;
  return minInSync ?? (size >= 3 ? 2 : 1);
}

/** One epoch of leading: it feeds the other replicas, keeps the in-sync set, and commits what that set has synced. */
export class Leader {
  readonly epoch: number;
  /** Present until the leader may serve. */
  gathering: Gathering | undefined;
  /** Why it can commit nothing just now, if so. */
  stall: string | undefined;
  readonly #state: SetState;
  readonly #formerLeader: ReplicaName | undefined;
  readonly #feeds = new Map<ReplicaName, Feed>();
  /** Replicas that commits wait for already, so that nothing passes them while they are being proposed. */
  readonly #joining = new Set<ReplicaName>();
  /** Each log's end when the epoch began. An earlier leader may have acknowledged all of it. */
  readonly #starts = new Map<ReplicaLog, number>();
  #counted: ReplicaName[] = [];

  constructor(state: SetState, options: Omit<GatheringOptions, 'feeds'>) {
    this.#state = state;
    this.epoch = state.set.epoch;
    this.#formerLeader = options.formerLeader;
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

  /** Whether all that earlier leaders may have shown is committed, so that its committed ends are the latest. */
  get isSettled(): boolean {
    for (const [log, start] of this.#starts) {
      if (log.committedEnd < start) return false;
      this.#starts.delete(log);
    }
    return !this.gathering;
  }

  stop(): void {
    this.gathering?.stop();
    for (const feed of this.#feeds.values()) feed.stop();
  }

  tick(): void {
    for (const feed of this.#feeds.values()) feed.tick();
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
      this.commit(feed.onAck(message));
    } else if (message.type === 'reset') {
      feed.onReset(message.ticket);
    } else if (message.type === 'batches') {
      this.gathering?.onBatches(message);
    } else {
      feed.onReport(message);
      if (this.gathering || !feed.report) return;
      feed.start();
      this.commit(this.#state.world.logs.all());
    }
  }

  onAppended(logs: Iterable<ReplicaLog>): void {
    for (const feed of this.#feeds.values()) feed.onAppended(logs);
  }

  /** Moves the committed ends of these logs as far as they may go. */
  commit(logs: Iterable<ReplicaLog>): void {
    if (this.gathering) return;
    const moved: ReplicaLog[] = [];
    for (const log of logs) {
      let end = log.durableEnd;
      for (const peer of this.#counted) end = Math.min(end, this.#feeds.get(peer)?.syncedEnd(log) ?? 0);
      if (end <= log.committedEnd) continue;
      log.committedEnd = end;
      moved.push(log);
    }
    if (moved.length > 0) this.#state.world.onCommitted(moved);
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
      if (hasWholeWitness) world.logs.liftFloor(log);
      else world.logs.append(log, world.logs.gap(log, log.endOffset, log.floorOffset, this.epoch));
    }
    for (const feed of this.#feeds.values()) {
      if (feed.report) feed.caughtUpMs = nowMs;
      feed.start();
    }
    this.#review();
    this.commit(world.logs.all());
  }

  /** Decides who should be in sync, and whom commits wait for until the node says so. */
  #review(): void {
    const state = this.#state;
    const { settings } = state.world;
    const { inSync } = state.set;
    for (const [peer, feed] of this.#feeds) {
      if (!inSync.includes(peer) && feed.isLive && this.#keepsUp(peer, 1 / 4)) this.#joining.add(peer);
      else if (inSync.includes(peer) || !this.#keepsUp(peer, 1 / 2)) this.#joining.delete(peer);
    }
    const sound = inSync.filter((name) => name === settings.name || this.#keepsUp(name, 1 / 2));
    const ready = [...this.#joining].filter((peer) => this.#hasAll(peer));
    const minInSync = minInSyncOf(state.set, settings);
    const wanted = [...(sound.length + ready.length >= minInSync ? sound : inSync), ...ready];
    if (!state.pending && (ready.length > 0 || wanted.length !== inSync.length))
      state.write(withInSync(state.set, wanted), false);
    this.stall =
      sound.length >= minInSync
        ? undefined
        : `${sound.length} of its replicas ${sound.length === 1 ? 'is' : 'are'} in sync and answering, and minInSync is ${minInSync}`;

    // A joiner counts from before its proposal, and a leaver until the node has changed.
    const counted = new Set([...inSync, ...(state.pending?.set.inSync ?? []), ...this.#joining]);
    counted.delete(settings.name);
    const hasShrunk = this.#counted.some((peer) => !counted.has(peer));
    this.#counted = [...counted];
    if (hasShrunk) this.commit(state.world.logs.all());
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
      .every((log) => feed.syncedEnd(log) >= Math.max(log.committedEnd, this.#starts.get(log) ?? 0));
  }
}

function withInSync(set: ReplicaSetNode, inSync: ReplicaName[]): ReplicaSetNode {
  const members = Object.entries(set.members).map(([id, member]) => [
    id,
    { ...member, hasJoined: member.hasJoined || inSync.includes(member.storageId) },
  ]);
  return { ...set, inSync, members: Object.fromEntries(members) };
}
