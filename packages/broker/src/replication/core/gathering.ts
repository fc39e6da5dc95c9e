import type { Feed, Reported } from './feed.ts';
import { commonEnd, gapIn, holds, holeEnd, isContinuedBy, isOutdatedBy } from './history.ts';
import type { Batches, LogSummary } from './messages.ts';
import { minInSyncOf, type SetState } from './set-state.ts';
import type { ReplicaLog, ReplicaName } from './world.ts';

export interface GatheringOptions {
  feeds: ReadonlyMap<ReplicaName, Feed>;
  /** Whom it was following. Only that one's silence means anything: followers do not talk to each other. */
  formerLeader: ReplicaName | undefined;
  /** The replica for whose batches this epoch was begun, if any. It is worth a longer wait. */
  latecomer: ReplicaName | undefined;
  /** It has not caught up since it started, so its disk may have lost more than it can tell. */
  isRestarted: boolean;
  /** Whether one of these replicas may still repair a hole here. */
  mayRepairFrom(peers: ReplicaName[]): boolean;
  onDone(): void;
}

interface Copy {
  peer: ReplicaName;
  summary: LogSummary;
}

/** How long a leader that has stayed running waits for a peer that it knows nothing against. */
const GRACE_MS = 200;
const REPEAT_MS = 500;

/**
 * A new leader's first task: to hear the other replicas, and to adopt whatever continues its own logs. Batches that
 * another replica knows to be committed also take the place of a tail that the leader does not know to be.
 */
export class Gathering {
  /** Why it has not finished. */
  waitingFor = 'it is comparing its logs with the other replicas';
  readonly #state: SetState;
  readonly #options: GatheringOptions;
  /** The reports whose topics exist here. */
  readonly #hosted = new WeakSet<Reported>();
  readonly #readId: string;
  /** What it has asked for last: the log that each of its own is to become, by key. */
  #reading: { goals: Map<string, LogSummary>; peer: ReplicaName; sentMs: number } | undefined;
  #sinceMs: number;
  #isSyncing = false;
  #isStopped = false;

  constructor(state: SetState, options: GatheringOptions) {
    this.#state = state;
    this.#options = options;
    this.#sinceMs = state.nowMs;
    this.#readId = state.newId();
    // For whatever this replica was still doing as a follower.
    this.#afterSync();
  }

  /** Whether a replica that must hold every committed batch has been heard. */
  get hasWholeWitness(): boolean {
    return this.#reporters.some((feed) => feed.report?.isWhole && this.#state.set.inSync.includes(feed.peer));
  }

  stop(): void {
    this.#isStopped = true;
  }

  step(): void {
    if (this.#isStopped || this.#isSyncing) return;
    this.#forgetSilent();
    const reading = this.#reading;
    if (reading && this.#state.nowMs - reading.sentMs < REPEAT_MS && !this.#silent.includes(reading.peer))
      return;
    this.#reading = undefined;
    if (this.#hostTopics() || this.#mustWaitForPeers()) return;
    // Before it adopts anything: with only some heard, it could take a tail that was replaced long ago.
    if (this.#isShort && !this.hasWholeWitness && this.#mustWaitForAll()) return;
    this.#learnHighWatermarks();
    if (!this.#cutOutdatedTails() && !this.#adopt()) this.#finish();
  }

  onBatches({ id, chunks, logs: summaries }: Batches): void {
    const goals = this.#reading?.goals;
    if (id !== this.#readId || !goals || this.#isStopped) return;
    const { logs } = this.#state.world;
    const byKey = new Map(summaries.map((summary) => [summary.key, summary]));
    for (const { key, entries } of chunks) {
      const [log, summary, goal] = [logs.get(key), byKey.get(key), goals.get(key)];
      if (!log || !summary || !goal) continue;
      const sharedEnd = commonEnd(goal, summary);
      for (const entry of entries) {
        if (entry.baseOffset !== log.endOffset || entry.baseOffset >= sharedEnd || !holds(summary, entry))
          break;
        // Only a gap can reach past the place where two logs part.
        logs.append(
          log,
          entry.endOffset > sharedEnd ? gapIn(logs, log, goal, log.endOffset, sharedEnd) : entry,
        );
        this.#reading = undefined;
      }
    }
    // If there was nothing, the replica's next report says why.
    if (!this.#reading) this.#afterSync();
  }

  get #isShort(): boolean {
    return this.#state.world.logs.all().some((log) => log.endOffset < log.floorOffset);
  }

  get #reporters(): Feed[] {
    return [...this.#options.feeds.values()].filter((feed) => feed.report);
  }

  #forgetSilent(): void {
    const state = this.#state;
    for (const feed of this.#reporters) {
      const silentMs = state.nowMs - (state.heardMs(feed.peer) ?? 0);
      if (!state.isGone(feed.peer) && silentMs < state.world.settings.sessionTimeoutMs) continue;
      feed.restart();
      this.#sinceMs = state.nowMs;
    }
  }

  #hostTopics(): boolean {
    const reports = this.#reporters.flatMap(({ report }) =>
      report && !this.#hosted.has(report) ? [report] : [],
    );
    for (const report of reports) {
      this.#hosted.add(report);
      this.#state.world.logs.host(report.catalog);
    }
    if (reports.length > 0) this.#afterSync();
    return reports.length > 0;
  }

  #mustWaitForPeers(): boolean {
    const state = this.#state;
    const { sessionTimeoutMs, acceptsLoss } = state.world.settings;
    const waitedMs = state.nowMs - this.#sinceMs;
    const awaited = this.#silent.filter((peer) => {
      if (this.#options.isRestarted && !acceptsLoss) return waitedMs < sessionTimeoutMs;
      if (peer === this.#options.latecomer) return waitedMs < sessionTimeoutMs && !state.isGone(peer);
      const hasFallenSilent =
        peer === this.#options.formerLeader &&
        state.nowMs - (state.heardMs(peer) ?? 0) > sessionTimeoutMs / 2;
      return waitedMs < GRACE_MS && !state.isGone(peer) && !hasFallenSilent;
    });
    if (awaited.length > 0) this.waitingFor = `it is waiting a moment for ${state.describe(awaited)}`;
    return awaited.length > 0;
  }

  get #silent(): ReplicaName[] {
    return this.#state.peers.filter((peer) => !this.#options.feeds.get(peer)?.report);
  }

  /** For a replica with damage. True if one that has not been heard may have what it lacks. */
  #mustWaitForAll(): boolean {
    const silent = this.#state.world.settings.acceptsLoss ? [] : this.#silent;
    if (silent.length === 0) return false;
    this.waitingFor =
      `its own files are damaged, and ${this.#state.describe(silent)} may have what they lack. Start that, or restart ` +
      'this one with --accept-data-loss to go on without those messages';
    return true;
  }

  #learnHighWatermarks(): void {
    const { logs } = this.#state.world;
    for (const log of logs.all()) {
      for (const { summary } of this.#copiesOf(log))
        logs.commit(log, Math.min(summary.highWatermark ?? 0, commonEnd(log, summary)));
    }
  }

  /** Makes way for the committed batches of other replicas. False if nothing is in their way. */
  #cutOutdatedTails(): boolean {
    const { logs } = this.#state.world;
    const cuts = logs.all().flatMap((log) => {
      const copy = this.#copiesOf(log).find(
        ({ summary }) => isOutdatedBy(log, summary) && !isContinuedBy(log, summary),
      );
      return copy ? [{ log, offset: commonEnd(log, copy.summary) }] : [];
    });
    if (cuts.length === 0) return false;
    logs.truncate(cuts);
    this.#afterSync();
    return true;
  }

  /** Works on the tails that others have. False when there is nothing more to wait for. */
  #adopt(): boolean {
    const { logs } = this.#state.world;
    const goals = new Map<string, LogSummary>();
    let peer: ReplicaName | undefined;
    let isBlocked = false;
    for (const log of logs.all()) {
      const copies = this.#copiesAfter(log);
      const goal = copies[0]?.summary;
      if (!goal) continue;
      const source = copies.find(({ summary }) => holeEnd(summary, log.endOffset) === undefined);
      if (source) {
        peer ??= source.peer;
        if (peer === source.peer) goals.set(log.key, goal);
      } else if (this.#mustWaitForAll()) {
        // What it never had was never committed, and is not worth waiting for.
        isBlocked ||= log.endOffset < log.floorOffset;
      } else {
        // Every copy has a hole here, and there may be acknowledged batches behind it.
        const ends = copies.map(({ summary }) => holeEnd(summary, log.endOffset) as number);
        logs.append(log, gapIn(logs, log, goal, log.endOffset, Math.min(...ends)));
        this.#afterSync();
        return true;
      }
    }
    if (peer === undefined) return isBlocked;
    this.waitingFor = `it is copying from ${this.#state.describe([peer])}`;
    this.#reading = { goals, peer, sentMs: this.#state.nowMs };
    const wanted = [...goals.keys()].map((key): [string, number] => [
      key,
      (logs.get(key) as ReplicaLog).endOffset,
    ]);
    this.#state.world.send(peer, { type: 'read', id: this.#readId, wanted });
    return true;
  }

  /**
   * The best log that continues this one, and then those that begin to continue it in the same way. In-sync
   * replicas come first, and then later epochs: a longer tail may be one that was replaced before it was committed.
   * No log counts that differs from the one with the highest high watermark below that end.
   */
  #copiesAfter(log: ReplicaLog): Copy[] {
    const rank = ({ peer }: Copy): number => Number(this.#state.set.inSync.includes(peer));
    const lastEpoch = ({ summary }: Copy): number => summary.epochs.at(-1)?.[0] ?? 0;
    const highWatermark = ({ summary }: Copy): number => summary.highWatermark ?? 0;
    const longer = this.#copiesOf(log).filter(({ summary }) => isContinuedBy(log, summary));
    const [surest] = longer.toSorted((a, b) => highWatermark(b) - highWatermark(a));
    if (!surest) return [];
    const copies = longer
      .filter(
        ({ summary }) =>
          commonEnd(summary, surest.summary) >= Math.min(summary.endOffset, highWatermark(surest)),
      )
      .sort(
        (a, b) =>
          rank(b) - rank(a) || lastEpoch(b) - lastEpoch(a) || b.summary.endOffset - a.summary.endOffset,
      );
    return copies.filter(({ summary }) => commonEnd(summary, copies[0]?.summary) > log.endOffset);
  }

  #copiesOf(log: ReplicaLog): Copy[] {
    return this.#reporters.flatMap(({ peer, report }) => {
      const summary = report?.logs.get(log.key);
      return summary ? [{ peer, summary }] : [];
    });
  }

  #finish(): void {
    const hasHoles = this.#state.world.logs.all().some((log) => log.holes.some((hole) => !hole.isLost));
    // Were it to commit alone, it would drop the replicas that can fill its holes. If it cannot, it may serve reads.
    const canCommitAlone = minInSyncOf(this.#state.set, this.#state.world.settings) === 1;
    if (hasHoles && canCommitAlone && this.#reporters.length === 0 && this.#mustWaitForAll()) return;
    if (this.#options.mayRepairFrom(this.#reporters.map(({ peer }) => peer))) {
      this.waitingFor = 'it is repairing its files';
    } else {
      this.#isStopped = true;
      this.#options.onDone();
    }
  }

  /** Nothing more is decided, and so no follower cuts, until what has been taken in is durable. */
  #afterSync(): void {
    this.#isSyncing = true;
    this.#state.world.logs.afterSync(() => {
      this.#isSyncing = false;
      this.step();
    });
  }
}
