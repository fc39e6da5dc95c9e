import { KIB, MetaqError, MIB, type PartitionRef } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Contents } from './contents.ts';
import { EventLog } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { TIERS } from './logs.ts';
import { FRESH_LIMITS, hasRoomToCopy, isDueToMerge, Merge, tierAfter } from './merge.ts';
import { type Delivered, findDelivered, release, resume } from './release.ts';
import { Schedule } from './schedule.ts';
import { type Ending, type QueuedEnding, StagedTransactions } from './staged-transactions.ts';

/** Also the longest sleep, so that a clock that is set forward is noticed. */
const UPKEEP_MS = 1000;
/** With this much waiting for a merge, producers wait for their answers. */
const CROWDED = { runs: 8 * FRESH_LIMITS.runs, bytes: 2 * FRESH_LIMITS.bytes };
/** The longest sleep while some work waits for space, or for a read that has failed. */
const BLOCKED_MS = 50;
/** Releases leave this much of a full disk for notes and snapshots, which an abort and a trim need. */
const NOTES_BYTES = 256 * KIB;

interface Request extends QueuedEnding {
  waiters: { resolve(): void; reject(error: MetaqError): void }[];
}

/**
 * All that is staged, during one leader epoch. Batches come in at any time. Everything that takes them out or moves
 * them is a step of one loop, so no step has to allow for another.
 */
export class Stage {
  /** Whether the contents are known, and what an earlier leader epoch left unfinished has been finished. */
  isReady: boolean;
  readonly #leadership: Leadership;
  readonly #events: EventLog;
  readonly #schedule: Schedule;
  readonly #transactions: StagedTransactions;
  /** By token, in the order asked. */
  readonly #endings = new Map<string, Request>();
  /** Each with whether its output is written. */
  readonly #merges = new Map<Merge, boolean>();
  readonly #awaitingRoom: (() => void)[] = [];
  #sleep: { untilMs: number; wake(): void } | undefined;
  #upkeepAtMs = 0;
  #failure: { error: unknown } | undefined;

  constructor(leadership: Leadership) {
    this.#leadership = leadership;
    this.#events = new EventLog(leadership);
    this.#schedule = new Schedule(leadership, this.#events);
    this.#transactions = new StagedTransactions(leadership, this.#events);
    this.isReady = this.#events.log.endOffset === 0;
    leadership.leaderEpoch.signal.addEventListener('abort', () => this.#onTermEnd());
  }

  get contents(): Contents {
    return this.#events.contents;
  }

  /** Never resolves, and rejects when the leader epoch ends. */
  async run(): Promise<void> {
    if (!this.isReady) await this.#recover();
    for (;;) {
      this.#leadership.leaderEpoch.signal.throwIfAborted();
      if (this.#failure) throw this.#failure.error;
      await this.#tidy();
      const hasWork = this.#endings.size > 0 || this.contents.nextDueMs < this.#leadership.nowMs;
      if (hasWork && (await this.#releaseNext())) continue;
      if (this.contents.unfinished) await this.#events.note({ type: 'rest' });
      else if (![...this.#merges.values()].includes(true)) await this.#idle(hasWork);
    }
  }

  addDelayed(batch: Batch, records: Buffer, target: PartitionRef, sender: number): BatchLocation {
    const { dueMs, ...place } = this.#schedule.add(batch, records, target, sender);
    if (this.#sleep && (dueMs < this.#sleep.untilMs || this.#holds(FRESH_LIMITS))) this.#sleep.wake();
    return place;
  }

  addPart(batch: Batch, target: PartitionRef, label: readonly [string, number, ...unknown[]]): BatchLocation {
    const place = this.#transactions.add(batch, target, label);
    if (this.#events.isSnapshotDue) this.#sleep?.wake();
    return place;
  }

  /** Slows producers down to the pace at which their delayed messages are sorted onto the disk. */
  afterRoom(done: () => void): void {
    if (this.#awaitsMerge && !this.#leadership.leaderEpoch.signal.aborted) this.#awaitingRoom.push(done);
    else done();
  }

  /**
   * Resolves once nothing of the transaction is staged here. Even if nothing was, a release is committed
   * first: a leader that has been replaced cannot do that, and must not answer for what the new one holds.
   */
  end(ending: Ending): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#leadership.leaderEpoch.signal.aborted) throw stoppedLeading();
      this.startEnding(ending);
      this.#endings.get(ending.token)?.waiters.push({ resolve, reject });
    });
  }

  /** The same, for a caller that does not wait. */
  startEnding(ending: Ending): void {
    if (this.#endings.has(ending.token)) return;
    this.#endings.set(ending.token, { ...ending, turn: performance.now(), retryAtMs: 0, waiters: [] });
    this.#sleep?.wake();
  }

  async #recover(): Promise<void> {
    const lost = await this.#events.replay();
    const { unfinished, partCount, runs } = this.contents;
    const delivered =
      lost && (unfinished || partCount + runs.size > 0)
        ? await findDelivered(this.#leadership, lost)
        : undefined;
    if (unfinished) {
      const { parts, takes } = unfinished.release;
      await resume(this.#leadership, this.#events, unfinished, {
        ofParts: await this.#transactions.outgoing(parts),
        dueBut: (ids) =>
          this.#leadership.insist(() =>
            this.#schedule.reread(takes, new Set([...ids, ...(delivered?.ids ?? [])])),
          ),
      });
    }
    await this.#schedule.preload();
    if (delivered?.ids.size) await this.#unstage(delivered);
    this.isReady = true;
  }

  /**
   * Notes again what the lost notes said. It must come before any snapshot: a replay that starts after the
   * damage does not know of it, and would take these messages for staged.
   */
  async #unstage({ ids, untilMs }: Delivered): Promise<void> {
    let discarded = await this.#transactions.among(ids);
    do {
      const { takes, batches } = await this.#schedule.due(untilMs, { delivered: ids });
      if (takes.length + discarded.length === 0) await this.#leadership.pause();
      else await release(this.#leadership, this.#events, { parts: [], discarded, takes }, batches);
      discarded = [];
    } while (this.contents.nextDueMs < untilMs);
  }

  /** Says whether anything could be released. */
  async #releaseNext(): Promise<boolean> {
    const { freeSpace, isShortOfSpace } = this.#leadership;
    if (isShortOfSpace) await freeSpace.review();
    const roomBytes = isShortOfSpace ? freeSpace.availableBytes - NOTES_BYTES : Number.POSITIVE_INFINITY;
    const ended = await this.#transactions.choose([...this.#endings.values()], roomBytes);
    const { parts, discarded, tokens } = ended;
    const due = await this.#schedule.due(this.#leadership.nowMs, { maxBytes: roomBytes - ended.bytes });
    const { takes } = due;
    for (const merge of this.#merges.keys()) merge.abandonIfAmong(due.unreadable);
    if (tokens.size + parts.length + discarded.length + takes.length === 0) return false;

    const requests = [...tokens].map((token) => this.#endings.get(token) as Request);
    const batches = [...ended.batches, ...due.batches];
    await release(this.#leadership, this.#events, { parts, discarded, takes }, batches);
    this.#transactions.recycle();
    for (const { token, waiters } of requests) {
      this.#endings.delete(token);
      for (const { resolve } of waiters) resolve();
    }
    return true;
  }

  async #tidy(): Promise<void> {
    for (const [merge, isWritten] of this.#merges) {
      if (!isWritten) continue;
      this.#schedule.setAsideUnreadable(merge.cursors);
      const event = await merge.event();
      if (event) await this.#events.note(event);
      this.#events.hasMoved = true;
      this.#merges.delete(merge);
    }
    if (!this.#awaitsMerge) for (const done of this.#awaitingRoom.splice(0)) done();

    const isUpkeepDue = performance.now() >= this.#upkeepAtMs;
    if (isUpkeepDue) {
      this.#upkeepAtMs = performance.now() + UPKEEP_MS;
      if (this.#events.hasChanged || this.#leadership.isShortOfSpace) await this.#transactions.moveOn();
    }
    const freesSpace = this.#leadership.isShortOfSpace && this.#events.wouldFree(MIB / 2);
    if (freesSpace || this.#events.isSnapshotDue || (isUpkeepDue && this.#events.isSnapshotCheap))
      await this.#events.snapshot((tier) => [...this.#merges.keys()].flatMap((merge) => merge.pinned(tier)));
    // Each replica needs a moment to delete what the snapshot has freed, before the next release needs the space.
    if (freesSpace) await this.#leadership.pause();
    if (isUpkeepDue || this.#holds(FRESH_LIMITS)) this.#startMerges();
  }

  #startMerges(): void {
    const all = this.#schedule.mergeableRuns;
    for (const tier of TIERS.toReversed()) {
      const runs = all.filter((run) => run.tier === tier);
      const isBusy = [...this.#merges.keys()].some((merge) => tierAfter(merge.tier) === tierAfter(tier));
      if (isBusy || !isDueToMerge(this.#leadership, tier, runs)) continue;
      const cursors = runs.map((run) => this.#schedule.cursorAt(run));
      const merge = new Merge(this.#leadership, tier, cursors);
      this.#merges.set(merge, false);
      merge
        .write()
        .then(
          () => this.#merges.set(merge, true),
          (error) => {
            this.#failure = { error };
          },
        )
        .finally(() => this.#sleep?.wake());
    }
  }

  /** Without space there will be no merge, and producers must hear that their batches have been stored. */
  get #awaitsMerge(): boolean {
    const leadership = this.#leadership;
    return (
      this.#holds(CROWDED) &&
      !leadership.isShortOfSpace &&
      hasRoomToCopy(leadership, this.contents.freshBytes)
    );
  }

  #holds({ runs, bytes }: typeof FRESH_LIMITS): boolean {
    const { freshRuns, freshBytes } = this.contents;
    return freshBytes >= bytes || freshRuns >= runs;
  }

  #idle(isBlocked: boolean): Promise<void> {
    const { nowMs } = this.#leadership;
    const untilMs = isBlocked ? nowMs + BLOCKED_MS : Math.min(this.contents.nextDueMs + 1, nowMs + UPKEEP_MS);
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.#sleep = undefined;
        resolve();
      };
      const timer = setTimeout(wake, untilMs - nowMs).unref();
      this.#sleep = { untilMs, wake };
    });
  }

  #onTermEnd(): void {
    for (const { waiters } of this.#endings.values())
      for (const { reject } of waiters) reject(stoppedLeading());
    for (const done of this.#awaitingRoom.splice(0)) done();
    this.#sleep?.wake();
  }
}

function stoppedLeading(): MetaqError {
  return new MetaqError('NOT_LEADER', 'The broker has stopped leading.', { outcome: 'unknown' });
}
