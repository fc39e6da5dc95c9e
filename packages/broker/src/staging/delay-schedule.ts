import { MetaqError, MIB, type PartitionRef } from '@metaq/common/protocol';
import { type Batch, messageId } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { StagingEventLog } from './event-log.ts';
import { sequencingOf } from './logs.ts';
import { entryKey, entryProducerId, pageOf } from './page.ts';
import { DueBatchBuilder, type ReleasedBatch } from './released-batches.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import { inDueOrder, isCacheable, SortedRunCursor, type SortedRunPage } from './sorted-run-cursor.ts';
import type { Release, SortedRun } from './staging-state.ts';

/** The most bytes of delayed messages that one release takes. */
const DUE_BYTES = MIB;
const PRELOAD_BYTES = MIB / 4;
/** How long releases and merges skip a run after a read of it has failed. */
const RELEASE_RETRY_MS = 500;
const MERGE_RETRY_MS = 60_000;

/** Stores delayed messages as sorted runs on disk, and finds those that are due. It caches one page of each run at most. */
export class DelaySchedule {
  readonly #logs: RetryingLogAccess;
  readonly #events: StagingEventLog;
  readonly #pages = new WeakMap<SortedRun, SortedRunPage>();
  readonly #failedAtMs = new WeakMap<SortedRun, number>();

  constructor(logs: RetryingLogAccess, events: StagingEventLog) {
    this.#logs = logs;
    this.#events = events;
  }

  get runs(): SortedRun[] {
    return [...this.#events.state.runs.values()];
  }

  /** The runs that have not failed a read lately. A merge with an unreadable run would be abandoned, wasting its output. */
  get mergeableRuns(): SortedRun[] {
    return this.runs.filter((run) => !this.#hasFailed(run, MERGE_RETRY_MS));
  }

  /** Marks the runs that these cursors could not read to be skipped for a while, and returns them. */
  setAsideUnreadable(cursors: readonly SortedRunCursor[]): SortedRun[] {
    const runs = cursors.filter(({ isUnreadable }) => isUnreadable).map(({ run }) => run);
    for (const run of runs) this.#failedAtMs.set(run, performance.now());
    return runs;
  }

  /** Sorts a producer's batch and appends it to the event log as a new run. */
  add(batch: Batch, target: PartitionRef): BatchLocation & { dueMs: number } {
    const { version, recordCount } = batch;
    const { bytes, lastDueMs } = pageOf(batch, target, this.#logs.nowMs);
    const first = entryKey(bytes, 0);
    const { log, baseOffset } = this.#events.stage(
      { type: 'page', first, lastDueMs, count: recordCount, bytes: bytes.length, target },
      bytes,
      { version, recordCount, ...sequencingOf(batch, target) },
    );
    const run = this.#events.state.runs.get(baseOffset) as SortedRun;
    this.#keep(run, { baseOffset, endOffset: run.to, bytes });
    return { log, baseOffset, dueMs: first.dueMs };
  }

  /**
   * Caches the pages of tier 0 in one pass, when a leader epoch begins. Those runs may be many and tiny, and a separate
   * read for each would hold up releases.
   */
  async preload(): Promise<void> {
    const { log, state } = this.#events;
    const ids = this.runs.flatMap(({ tier, id }) => (tier === 0 ? [id] : [])).sort((a, b) => a - b);
    let end = 0;
    for (const from of ids) {
      if (from < end) continue;
      const stretch = { from, to: log.endOffset, maxBytes: PRELOAD_BYTES };
      try {
        end = await this.#logs.read(log, stretch, ({ baseOffset, endOffset, records }) => {
          const run = state.runs.get(baseOffset);
          if (run?.tier === 0) this.#keep(run, { baseOffset, endOffset, bytes: Buffer.from(records) });
        });
      } catch (error) {
        return this.#logs.reportFailedRead(error);
      }
    }
  }

  cursorAt(run: SortedRun): SortedRunCursor {
    return new SortedRunCursor(this.#logs, run, this.#pages.get(run));
  }

  /** Reads the earliest messages that are due, up to `maxBytes`. A message is due once its millisecond has passed. */
  async due(
    nowMs: number,
    { delivered = new Set(), maxBytes = DUE_BYTES }: { delivered?: ReadonlySet<string>; maxBytes?: number },
  ): Promise<{ takes: Release['takes']; batches: ReleasedBatch[]; unreadable: SortedRun[] }> {
    const cursors = this.runs
      .filter((run) => run.dueMs < nowMs && !this.#hasFailed(run, RELEASE_RETRY_MS))
      .map((run) => this.cursorAt(run));
    const messages = new DueBatchBuilder();
    await inDueOrder(
      cursors,
      ({ dueMs }) => dueMs < nowMs && messages.bytes < Math.min(maxBytes, DUE_BYTES),
      unless(delivered, messages),
    );
    const moved = cursors.filter(({ run, offset }) => offset > run.from);
    for (const { run, page } of moved) this.#keep(run, page);
    // After a failed read a run's key is only a lower bound, which this read may have corrected.
    for (const { run, offset, key } of cursors) if (offset === run.from) Object.assign(run, key);
    return {
      takes: moved.map(({ run, offset, key }) => ({ stretch: { ...run, to: offset }, next: key })),
      batches: messages.batches(),
      unreadable: this.setAsideUnreadable(cursors),
    };
  }

  /** Reads the messages of an earlier call of `due` again, except those whose ids are in `delivered`. */
  async reread(takes: Release['takes'], delivered: ReadonlySet<string>): Promise<ReleasedBatch[]> {
    const messages = new DueBatchBuilder();
    const cursors = takes.map(({ stretch }) => this.cursorAt(stretch));
    await inDueOrder(cursors, () => true, unless(delivered, messages));
    if (!cursors.some(({ isUnreadable }) => isUnreadable)) return messages.batches();
    throw new MetaqError('STORAGE_FAILED', 'The messages of an unfinished release cannot be read.');
  }

  #hasFailed(run: SortedRun, withinMs: number): boolean {
    const failedAtMs = this.#failedAtMs.get(run);
    return failedAtMs !== undefined && performance.now() - failedAtMs < withinMs;
  }

  #keep(run: SortedRun, page: SortedRunPage | undefined): void {
    if (page && isCacheable(page)) this.#pages.set(run, page);
    else this.#pages.delete(run);
  }
}

/** Returns a function that adds an entry to `messages` unless its id is in `delivered`. */
function unless(delivered: ReadonlySet<string>, messages: DueBatchBuilder): DueBatchBuilder['add'] {
  if (delivered.size === 0) return messages.add;
  return (page, position) => {
    const id = messageId(entryProducerId(page, position), entryKey(page, position).number);
    return delivered.has(id) ? undefined : messages.add(page, position);
  };
}
