import type { Feed, Reported } from './feed.ts';
import { commonEnd, holds } from './history.ts';
import type { Batches } from './messages.ts';
import type { SetState } from './set-state.ts';
import type { ReplicaLog, ReplicaName } from './world.ts';

export interface GatheringOptions {
  feeds: ReadonlyMap<ReplicaName, Feed>;
  /** Whom it was following. Only that one's silence means anything: followers do not talk to each other. */
  formerLeader: ReplicaName | undefined;
  /** It has not caught up since it started, so its disk may have lost more than it can tell. */
  isRestarted: boolean;
  /** Whether one of these replicas may still repair a hole here. */
  mayRepairFrom(peers: ReplicaName[]): boolean;
  onDone(): void;
}

/** How long a leader that has stayed running waits for a peer that it knows nothing against. */
const GRACE_MS = 200;
const REPEAT_MS = 500;

/** A new leader's first task: to hear the other replicas, and to adopt whatever continues its own logs. */
export class Gathering {
  /** Why it has not finished. */
  waitingFor = 'it is comparing its logs with the other replicas';
  readonly #state: SetState;
  readonly #options: GatheringOptions;
  /** The reports whose topics exist here. */
  readonly #hosted = new WeakSet<Reported>();
  /** Where a replica has nothing to give after all, as `peer key offset`. */
  readonly #exhausted = new Set<string>();
  #reading: { id: string; feed: Feed; wanted: [string, number][]; sentMs: number } | undefined;
  #sinceMs: number;
  #isSyncing = false;
  #isStopped = false;

  constructor(state: SetState, options: GatheringOptions) {
    this.#state = state;
    this.#options = options;
    this.#sinceMs = state.nowMs;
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
    if (this.#reading && this.#state.nowMs - this.#reading.sentMs < REPEAT_MS && this.#reading.feed.report)
      return;
    if (this.#reading?.feed.report) this.#ask(this.#reading);
    else if (!this.#hostTopics() && !this.#mustWaitForPeers() && !this.#adopt()) this.#finish();
  }

  onBatches({ id, chunks, logs: summaries }: Batches): void {
    const reading = this.#reading;
    if (id !== reading?.id || this.#isStopped) return;
    this.#reading = undefined;
    const { logs } = this.#state.world;
    const byKey = new Map(summaries.map((summary) => [summary.key, summary]));
    let hasGrown = false;
    for (const { key, entries } of chunks) {
      const log = logs.get(key);
      const summary = byKey.get(key);
      if (!log || !summary || commonEnd(log, summary) !== log.endOffset) continue;
      for (const entry of entries) {
        if (entry.baseOffset !== log.endOffset || !holds(summary, entry)) break;
        logs.append(log, entry);
        hasGrown = true;
      }
    }
    if (!hasGrown)
      for (const [key, offset] of reading.wanted)
        this.#exhausted.add(`${reading.feed.peer} ${key} ${offset}`);
    this.#afterSync();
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

  /** Asks for the next stretch of a tail, if any replica has one. */
  #adopt(): boolean {
    const sources = this.#state.world.logs.all().flatMap((log) => {
      const feed = this.#sourceFor(log);
      return feed ? [{ log, feed }] : [];
    });
    const feed = sources[0]?.feed;
    if (!feed) return false;
    const wanted = sources
      .filter((source) => source.feed === feed)
      .map(({ log }): [string, number] => [log.key, log.endOffset]);
    this.waitingFor = `it is copying from ${this.#state.describe([feed.peer])}`;
    this.#ask({ id: this.#state.newId(), feed, wanted });
    return true;
  }

  /** In-sync replicas come first: a longer tail elsewhere may be one that was never committed. */
  #sourceFor(log: ReplicaLog): Feed | undefined {
    const { inSync } = this.#state.set;
    const endOf = (feed: Feed): number => feed.report?.logs.get(log.key)?.endOffset ?? 0;
    return this.#reporters
      .filter(
        (feed) =>
          endOf(feed) > log.endOffset && commonEnd(log, feed.report?.logs.get(log.key)) === log.endOffset,
      )
      .filter((feed) => !this.#exhausted.has(`${feed.peer} ${log.key} ${log.endOffset}`))
      .sort(
        (a, b) => Number(inSync.includes(b.peer)) - Number(inSync.includes(a.peer)) || endOf(b) - endOf(a),
      )[0];
  }

  #ask({ id, feed, wanted }: { id: string; feed: Feed; wanted: [string, number][] }): void {
    this.#reading = { id, feed, wanted, sentMs: this.#state.nowMs };
    this.#state.world.send(feed.peer, { type: 'read', id, wanted });
  }

  #finish(): void {
    this.#reading = undefined;
    const { logs, settings } = this.#state.world;
    const silent = settings.acceptsLoss ? [] : this.#silent;
    const isShort = logs.all().some((log) => log.endOffset < log.floorOffset);
    const hasHoles = logs.all().some((log) => log.holes.some((hole) => !hole.isLost));
    if (
      silent.length > 0 &&
      ((isShort && !this.hasWholeWitness) || (hasHoles && this.#reporters.length === 0))
    ) {
      this.waitingFor =
        `its own files are damaged, and ${this.#state.describe(silent)} may have what they lack. Start that, or restart ` +
        'this one with --accept-data-loss to go on without those messages';
    } else if (this.#options.mayRepairFrom(this.#reporters.map(({ peer }) => peer))) {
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
