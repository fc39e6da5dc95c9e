import type { ReplicaLog, StorageId } from './environment.ts';
import type { FollowerLink, FollowerReport } from './follower-link.ts';
import {
  containsBatch,
  divergenceOffset,
  gapWithinEpoch,
  holeEnd,
  isContinuedBy,
  isOutdatedBy,
} from './history.ts';
import type { LogSummary, ReplicaMessage } from './messages.ts';
import { minInSyncOf, type ReplicaSetState } from './replica-set-state.ts';

export interface LeaderRecoveryOptions {
  links: ReadonlyMap<StorageId, FollowerLink>;
  /** The leader that this replica was following. Only its silence is meaningful, since followers send each other nothing. */
  formerLeader: StorageId | undefined;
  /** If this epoch was begun to copy batches from a replica that reported late, the recovery waits longer for that one. */
  lateReplica: StorageId | undefined;
  /** This replica has not caught up since it started, so its disk may have lost data undetected. */
  isRestarted: boolean;
  /** Whether one of these replicas may still be able to repair a hole in this replica's logs. */
  mayRepairFrom(peers: StorageId[]): boolean;
  onDone(): void;
}

interface PeerLog {
  peer: StorageId;
  summary: LogSummary;
}

/** How long a new leader that has not restarted waits for the report of a peer that seems to be up. */
const GRACE_MS = 200;
const REPEAT_MS = 500;

/**
 * Brings a new leader's logs up to date before it serves. It collects the other replicas' reports, and copies any tail
 * that continues one of its logs. If another replica has committed batches where the leader has an uncommitted tail, it
 * truncates that tail first.
 */
export class LeaderRecovery {
  /** What the recovery is waiting for, as a clause for the replica's status. */
  waitingFor = 'it is comparing its logs with the other replicas';
  readonly #state: ReplicaSetState;
  readonly #options: LeaderRecoveryOptions;
  /** The reports whose topics have already been created on this replica. */
  readonly #createdTopics = new WeakSet<FollowerReport>();
  readonly #readId: string;
  /** The read that is in progress. `goals` holds, by key, the peer's log that each local log is being extended to match. */
  #reading: { goals: Map<string, LogSummary>; peer: StorageId; sentMs: number } | undefined;
  #sinceMs: number;
  #isSyncing = false;
  #isStopped = false;

  constructor(state: ReplicaSetState, options: LeaderRecoveryOptions) {
    this.#state = state;
    this.#options = options;
    this.#sinceMs = state.nowMs;
    this.#readId = state.newId();
    // Appends and truncations that this replica began as a follower have to finish first.
    this.#afterSync();
  }

  /** Whether an in-sync replica that has lost no tail has reported. Such a replica holds every committed batch. */
  get hasIntactInSyncPeer(): boolean {
    return this.#reported.some((link) => link.report?.isWhole && this.#state.set.inSync.includes(link.peer));
  }

  stop(): void {
    this.#isStopped = true;
  }

  step(): void {
    if (this.#isStopped || this.#isSyncing) return;
    this.#forgetSilent();
    const reading = this.#reading;
    if (reading && this.#state.nowMs - reading.sentMs < REPEAT_MS && !this.#unreported.includes(reading.peer))
      return;
    this.#reading = undefined;
    if (this.#createTopics() || this.#mustWaitForPeers()) return;
    // A leader that lost a tail waits for more reports first, or it could copy a tail that was replaced long ago.
    if (this.#hasLostTail && !this.hasIntactInSyncPeer && this.#mustWaitForAll()) return;
    this.#learnHighWatermarks();
    if (!this.#truncateOutdatedTails() && !this.#copyTails()) this.#finish();
  }

  onReadReply({ id, chunks, logs: summaries }: ReplicaMessage<'batches'>): void {
    const goals = this.#reading?.goals;
    if (id !== this.#readId || !goals || this.#isStopped) return;
    const { logs } = this.#state.env;
    const byKey = new Map(summaries.map((summary) => [summary.key, summary]));
    for (const { key, batches } of chunks) {
      const [log, summary, goal] = [logs.get(key), byKey.get(key), goals.get(key)];
      if (!log || !summary || !goal) continue;
      const sharedEnd = divergenceOffset(goal, summary);
      for (const batch of batches) {
        if (
          batch.baseOffset !== log.endOffset ||
          batch.baseOffset >= sharedEnd ||
          !containsBatch(summary, batch)
        )
          break;
        // Only a gap can reach past the offset at which two logs diverge. It is shortened to end there.
        const fits = batch.endOffset <= sharedEnd;
        logs.append(log, fits ? batch : gapWithinEpoch(logs, log, goal, log.endOffset, sharedEnd));
        this.#reading = undefined;
      }
    }
    // If the reply had no usable batch, the peer's next report shows why.
    if (!this.#reading) this.#afterSync();
  }

  get #hasLostTail(): boolean {
    return this.#state.env.logs.all().some((log) => log.endOffset < log.floorOffset);
  }

  get #reported(): FollowerLink[] {
    return [...this.#options.links.values()].filter((link) => link.report);
  }

  #forgetSilent(): void {
    const state = this.#state;
    for (const link of this.#reported) {
      const silentMs = state.nowMs - (state.heardMs(link.peer) ?? 0);
      if (!state.isGone(link.peer) && silentMs < state.env.settings.sessionTimeoutMs) continue;
      link.restart();
      this.#sinceMs = state.nowMs;
    }
  }

  #createTopics(): boolean {
    const reports = this.#reported
      .flatMap(({ report }) => report ?? [])
      .filter((each) => !this.#createdTopics.has(each));
    for (const report of reports) {
      this.#createdTopics.add(report);
      this.#state.env.logs.ensureTopics(report.catalog);
    }
    if (reports.length > 0) this.#afterSync();
    return reports.length > 0;
  }

  #mustWaitForPeers(): boolean {
    const state = this.#state;
    const { sessionTimeoutMs, acceptsLoss } = state.env.settings;
    const waitedMs = state.nowMs - this.#sinceMs;
    const awaited = this.#unreported.filter((peer) => {
      if (this.#options.isRestarted && !acceptsLoss) return waitedMs < sessionTimeoutMs;
      if (peer === this.#options.lateReplica) return waitedMs < sessionTimeoutMs && !state.isGone(peer);
      const hasFallenSilent =
        peer === this.#options.formerLeader &&
        state.nowMs - (state.heardMs(peer) ?? 0) > sessionTimeoutMs / 2;
      return waitedMs < GRACE_MS && !state.isGone(peer) && !hasFallenSilent;
    });
    if (awaited.length > 0) this.waitingFor = `it is waiting a moment for ${state.describe(awaited)}`;
    return awaited.length > 0;
  }

  get #unreported(): StorageId[] {
    return this.#state.peers.filter((peer) => !this.#options.links.get(peer)?.report);
  }

  /** Whether this replica, whose files are damaged, has to wait for a peer that has not reported and may have the data. */
  #mustWaitForAll(): boolean {
    const silent = this.#state.env.settings.acceptsLoss ? [] : this.#unreported;
    if (silent.length === 0) return false;
    this.waitingFor =
      `its own files are damaged, and ${this.#state.describe(silent)} may have what they lack. Start that, or restart ` +
      'this one with --accept-data-loss to go on without those messages';
    return true;
  }

  #learnHighWatermarks(): void {
    const { logs } = this.#state.env;
    for (const log of logs.all()) {
      for (const { summary } of this.#peerLogs(log))
        logs.advanceHighWatermark(log, Math.min(summary.highWatermark ?? 0, divergenceOffset(log, summary)));
    }
  }

  /** Truncates the tails that conflict with other replicas' committed batches. Returns whether there were any. */
  #truncateOutdatedTails(): boolean {
    const { logs } = this.#state.env;
    const cuts = logs.all().flatMap((log) => {
      const copy = this.#peerLogs(log).find(
        ({ summary }) => isOutdatedBy(log, summary) && !isContinuedBy(log, summary),
      );
      return copy ? [{ log, offset: divergenceOffset(log, copy.summary) }] : [];
    });
    if (cuts.length === 0) return false;
    logs.truncate(cuts);
    this.#afterSync();
    return true;
  }

  /** Takes the next step in copying the tails that other replicas have. Returns false when nothing is left to wait for. */
  #copyTails(): boolean {
    const { logs } = this.#state.env;
    const goals = new Map<string, LogSummary>();
    const wanted: [string, number][] = [];
    let peer: StorageId | undefined;
    let isBlocked = false;
    for (const log of logs.all()) {
      const copies = this.#longerLogs(log);
      const goal = copies[0]?.summary;
      if (!goal) continue;
      const source = copies.find(({ summary }) => holeEnd(summary, log.endOffset) === undefined);
      if (source) {
        peer ??= source.peer;
        if (peer !== source.peer) continue;
        goals.set(log.key, goal);
        wanted.push([log.key, log.endOffset]);
      } else if (this.#mustWaitForAll()) {
        // Batches that this replica never had were never committed, so it waits only for those that it has lost.
        isBlocked ||= log.endOffset < log.floorOffset;
      } else {
        // Every replica has a hole at this offset. A gap skips it, since acknowledged batches may follow.
        const ends = copies.map(({ summary }) => holeEnd(summary, log.endOffset) as number);
        logs.append(log, gapWithinEpoch(logs, log, goal, log.endOffset, Math.min(...ends)));
        this.#afterSync();
        return true;
      }
    }
    if (peer === undefined) return isBlocked;
    this.waitingFor = `it is copying from ${this.#state.describe([peer])}`;
    this.#reading = { goals, peer, sentMs: this.#state.nowMs };

    this.#state.env.send(peer, { type: 'read', id: this.#readId, wanted });
    return true;
  }

  /**
   * Returns the peers' logs that continue `log`: the best one first, then those that agree with it on the next batch.
   * In-sync replicas rank first and then later epochs, since a longer tail may have been replaced before it was
   * committed. A log is left out if it conflicts with batches that another peer knows to be committed.
   */
  #longerLogs(log: ReplicaLog): PeerLog[] {
    const rank = ({ peer }: PeerLog): number => Number(this.#state.set.inSync.includes(peer));
    const lastEpoch = ({ summary }: PeerLog): number => summary.epochs.at(-1)?.[0] ?? 0;
    const highWatermark = ({ summary }: PeerLog): number => summary.highWatermark ?? 0;
    const longer = this.#peerLogs(log).filter(({ summary }) => isContinuedBy(log, summary));
    const [mostCommitted] = longer.toSorted((a, b) => highWatermark(b) - highWatermark(a));
    if (!mostCommitted) return [];
    const copies = longer
      .filter(
        ({ summary }) =>
          divergenceOffset(summary, mostCommitted.summary) >=
          Math.min(summary.endOffset, highWatermark(mostCommitted)),
      )
      .sort(
        (a, b) =>
          rank(b) - rank(a) || lastEpoch(b) - lastEpoch(a) || b.summary.endOffset - a.summary.endOffset,
      );
    return copies.filter(({ summary }) => divergenceOffset(summary, copies[0]?.summary) > log.endOffset);
  }

  #peerLogs(log: ReplicaLog): PeerLog[] {
    return this.#reported.flatMap(({ peer, report }) => {
      const summary = report?.logs.get(log.key);
      return summary ? [{ peer, summary }] : [];
    });
  }

  #finish(): void {
    const hasHoles = this.#state.env.logs.all().some((log) => log.holes.some((hole) => !hole.isLost));
    // A leader that commits alone would drop the replicas that can repair its holes. One that cannot may serve reads.
    const canCommitAlone = minInSyncOf(this.#state.set, this.#state.env.settings) === 1;
    if (hasHoles && canCommitAlone && this.#reported.length === 0 && this.#mustWaitForAll()) return;
    if (this.#options.mayRepairFrom(this.#reported.map(({ peer }) => peer))) {
      this.waitingFor = 'it is repairing its files';
    } else {
      this.#isStopped = true;
      this.#options.onDone();
    }
  }

  /** Pauses the recovery until the copied batches are durable, so that no follower truncates the only durable copy. */
  #afterSync(): void {
    this.#isSyncing = true;
    this.#state.env.logs.afterSync(() => {
      this.#isSyncing = false;
      this.step();
    });
  }
}
