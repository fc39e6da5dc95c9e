import { type Deferred, deferred } from '@metaq/common/async';
import { KIB, MetaqError, MIB, type PartitionRef, type ReplyOf } from '@metaq/common/protocol';
import type { Batch, TransactionLabel } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import { DelaySchedule } from './delay-schedule.ts';
import { StagingEventLog } from './event-log.ts';
import { TIERS } from './logs.ts';
import { findDelivered, type ReleasedMessages, release, resume } from './release.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import {
  hasRoomToMerge,
  isDueToMerge,
  SortedRunMerge,
  tierAfter,
  UNMERGED_LIMITS,
} from './sorted-run-merge.ts';
import { type QueuedEnd, StagedTransactions, type TransactionEnd } from './staged-transactions.ts';
import type { StagingState } from './staging-state.ts';

/** The interval between housekeeping runs. It also limits each sleep, so that a clock set forward is noticed. */
const HOUSEKEEPING_MS = 1000;
/** When this many delayed messages are waiting to be merged, the broker delays its answers to producers. */
const BACKPRESSURE_LIMITS = { runs: 8 * UNMERGED_LIMITS.runs, bytes: 2 * UNMERGED_LIMITS.bytes };
/** The longest sleep while a release is waiting for disk space, or to retry a failed read. */
const BLOCKED_MS = 50;
/** On a full disk, releases leave this much space for the events and snapshots that aborts and trimming write. */
const RESERVED_BYTES = 256 * KIB;

interface AwaitedEnd extends QueuedEnd {
  reply: Deferred<ReplyOf<'endTransaction'>>;
}

/**
 * Releases committed transactions and due messages to their partitions, during one leader epoch. It owns the queue of
 * transactions to end and the running merges. Batches may be staged at any time, but releases, snapshots and the results
 * of merges are applied one after another by `run`, so they never race.
 */
export class StagedMessageReleaser {
  /** Whether the event log has been replayed, and the previous leader's last release has been completed. */
  isReady: boolean;
  readonly #logs: RetryingLogAccess;
  readonly #events: StagingEventLog;
  readonly #schedule: DelaySchedule;
  readonly #transactions: StagedTransactions;
  /** The transactions to end, by token, in the order in which that was requested. */
  readonly #endings = new Map<string, AwaitedEnd>();
  /** The running merges. The value is true once a merge has written its output. */
  readonly #merges = new Map<SortedRunMerge, boolean>();
  readonly #awaitingRoom: (() => void)[] = [];
  #sleep: { untilMs: number; wake(): void } | undefined;
  #housekeepingAtMs = 0;
  #failure: { error: unknown } | undefined;

  constructor(logs: RetryingLogAccess) {
    this.#logs = logs;
    this.#events = new StagingEventLog(logs);
    this.#schedule = new DelaySchedule(logs, this.#events);
    this.#transactions = new StagedTransactions(logs, this.#events);
    this.isReady = this.#events.log.endOffset === 0;
    logs.leaderEpoch.signal.addEventListener('abort', () => this.#onEpochEnd());
  }

  get state(): StagingState {
    return this.#events.state;
  }

  /** Runs the loop. The promise never resolves, and rejects when the leader epoch ends. */
  async run(): Promise<void> {
    if (!this.isReady) await this.#recover();
    for (;;) {
      this.#logs.leaderEpoch.signal.throwIfAborted();
      if (this.#failure) throw this.#failure.error;
      await this.#doHousekeeping();
      const hasWork = this.#endings.size > 0 || this.state.nextDueMs < this.#logs.nowMs;
      if (hasWork && (await this.#releaseNext())) continue;
      if (this.state.unfinished) await this.#events.note({ type: 'rest' });
      else if (![...this.#merges.values()].includes(true)) await this.#idle(hasWork);
    }
  }

  addDelayed(batch: Batch, target: PartitionRef): BatchLocation {
    const { dueMs, ...location } = this.#schedule.add(batch, target);
    if (this.#sleep && (dueMs < this.#sleep.untilMs || this.#hasUnmerged(UNMERGED_LIMITS)))
      this.#sleep.wake();
    return location;
  }

  addPart(batch: Batch, target: PartitionRef, label: TransactionLabel): BatchLocation {
    const location = this.#transactions.add(batch, target, label);
    if (this.#events.isSnapshotDue) this.#sleep?.wake();
    return location;
  }

  /** Delays `done` while merging is behind, so that producers send delayed messages no faster than they are merged. */
  afterRoom(done: () => void): void {
    if (this.#awaitsMerge && !this.#logs.leaderEpoch.signal.aborted) this.#awaitingRoom.push(done);
    else done();
  }

  /**
   * Resolves once none of the transaction's batches is staged here. A release event is committed even if none was,
   * because a deposed leader cannot commit one, and must not answer for batches that the new leader holds.
   */
  end(ending: TransactionEnd): Promise<ReplyOf<'endTransaction'>> {
    if (this.#logs.leaderEpoch.signal.aborted) return Promise.reject(stoppedLeading());
    const queued = this.#endings.get(ending.token) ?? {
      ...ending,
      turn: performance.now(),
      retryAtMs: 0,
      reply: deferred(),
    };
    this.#endings.set(ending.token, queued);
    this.#sleep?.wake();
    return queued.reply.promise;
  }

  async #recover(): Promise<void> {
    const lost = await this.#events.replay();
    const { unfinished, partCount, runs } = this.state;
    const delivered =
      lost && (unfinished || partCount + runs.size > 0) ? await findDelivered(this.#logs, lost) : undefined;
    if (unfinished) {
      const { parts, takes } = unfinished.release;
      await resume(this.#logs, this.#events, unfinished, {
        ofParts: await this.#transactions.readForRelease(parts),
        dueExcept: (ids) =>
          this.#logs.retry(() => this.#schedule.reread(takes, new Set([...ids, ...(delivered?.ids ?? [])]))),
      });
    }
    await this.#schedule.preload();
    if (delivered?.ids.size) await this.#unstage(delivered);
    this.isReady = true;
  }

  /**
   * Rewrites the release events that damage destroyed. This must precede any snapshot, because a replay that starts after
   * the damage would not see it, and would release these messages again.
   */
  async #unstage({ ids, untilMs }: ReleasedMessages): Promise<void> {
    let discarded = await this.#transactions.partsWithIds(ids);
    do {
      const { takes, batches } = await this.#schedule.due(untilMs, { delivered: ids });
      if (takes.length + discarded.length === 0) await this.#logs.pause();
      else await release(this.#logs, this.#events, { parts: [], discarded, takes }, batches);
      discarded = [];
    } while (this.state.nextDueMs < untilMs);
  }

  /** Performs one release. Returns false if nothing could be released. */
  async #releaseNext(): Promise<boolean> {
    const { freeSpace, isShortOfSpace, leaderEpoch } = this.#logs;
    if (isShortOfSpace) await freeSpace.review();
    const roomBytes = isShortOfSpace
      ? leaderEpoch.room.availableBytes - RESERVED_BYTES
      : Number.POSITIVE_INFINITY;
    const chosen = await this.#transactions.choose([...this.#endings.values()], roomBytes);
    const { parts, discarded, tokens } = chosen;
    const due = await this.#schedule.due(this.#logs.nowMs, { maxBytes: roomBytes - chosen.bytes });
    const { takes } = due;
    for (const merge of this.#merges.keys()) merge.abandonIfAmong(due.unreadable);
    if (tokens.size + parts.length + discarded.length + takes.length === 0) return false;

    const batches = [...chosen.batches, ...due.batches];
    const appended = await release(this.#logs, this.#events, { parts, discarded, takes }, batches);
    const offsets = new Map(parts.map((part, index) => [part.transaction, appended.get(index)?.baseOffset]));
    this.#transactions.recycle();
    for (const token of tokens) {
      const offset = offsets.get(token);
      this.#endings.get(token)?.reply.resolve(offset === undefined ? {} : { offset });
      this.#endings.delete(token);
    }
    return true;
  }

  async #doHousekeeping(): Promise<void> {
    for (const [merge, isWritten] of this.#merges) {
      if (!isWritten) continue;
      this.#schedule.setAsideUnreadable(merge.cursors);
      const event = await merge.event();
      if (event) await this.#events.note(event);
      this.#events.hasMoved = true;
      this.#merges.delete(merge);
    }
    if (!this.#awaitsMerge) for (const done of this.#awaitingRoom.splice(0)) done();

    const isDue = performance.now() >= this.#housekeepingAtMs;
    if (isDue) {
      this.#housekeepingAtMs = performance.now() + HOUSEKEEPING_MS;
      if (this.#events.hasChanged || this.#logs.isShortOfSpace)
        await this.#transactions.copyOldPartsForward();
    }
    const freesSpace = this.#logs.isShortOfSpace && this.#events.wouldFree(MIB / 2);
    if (freesSpace || this.#events.isSnapshotDue || (isDue && this.#events.isSnapshotCheap))
      await this.#events.snapshot((tier) => [...this.#merges.keys()].flatMap((merge) => merge.pinned(tier)));
    // Each replica needs a moment to delete the segments that the snapshot freed, before the next release uses the space.
    if (freesSpace) await this.#logs.pause();
    if (isDue || this.#hasUnmerged(UNMERGED_LIMITS)) this.#startMerges();
  }

  #startMerges(): void {
    const all = this.#schedule.mergeableRuns;
    for (const tier of TIERS.toReversed()) {
      const runs = all.filter((run) => run.tier === tier);
      const isBusy = [...this.#merges.keys()].some((merge) => tierAfter(merge.tier) === tierAfter(tier));
      if (isBusy || !isDueToMerge(this.#logs, tier, runs)) continue;
      const cursors = runs.map((run) => this.#schedule.cursorAt(run));
      const merge = new SortedRunMerge(this.#logs, tier, cursors);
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

  /** Whether answers to producers should wait for a merge. They do not on a full disk, where no merge can run. */
  get #awaitsMerge(): boolean {
    return this.#hasUnmerged(BACKPRESSURE_LIMITS) && hasRoomToMerge(this.#logs, this.state.unmergedBytes);
  }

  #hasUnmerged({ runs, bytes }: typeof UNMERGED_LIMITS): boolean {
    const { unmergedRuns, unmergedBytes } = this.state;
    return unmergedBytes >= bytes || unmergedRuns >= runs;
  }

  #idle(isBlocked: boolean): Promise<void> {
    const { nowMs } = this.#logs;
    const untilMs = isBlocked
      ? nowMs + BLOCKED_MS
      : Math.min(this.state.nextDueMs + 1, nowMs + HOUSEKEEPING_MS);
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

  #onEpochEnd(): void {
    for (const { reply } of this.#endings.values()) reply.reject(stoppedLeading());
    for (const done of this.#awaitingRoom.splice(0)) done();
    this.#sleep?.wake();
  }
}

function stoppedLeading(): MetaqError {
  return new MetaqError('NOT_LEADER', 'The broker has stopped leading.', { outcome: 'unknown' });
}
