import { MetaqError, MIB, type PartitionRef } from '@metaq/common/protocol';
import { type Batch, messageId } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Release, Run } from './contents.ts';
import type { EventLog } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { entryKey, entryProducerId, pageOf } from './page.ts';
import { DueMessages, type Outgoing } from './released-batches.ts';
import { inDueOrder, isWorthKeeping, type Page, RunCursor } from './run-cursor.ts';

/** Of one release. */
const DUE_BYTES = MIB;
const PRELOAD_BYTES = MIB / 4;
/** How long releases and merges leave a run alone after a read of it has failed. */
const RELEASE_RETRY_MS = 500;
const MERGE_RETRY_MS = 60_000;

/** The delayed messages, as sorted runs on disk. At most one page of each run is in memory. */
export class Schedule {
  readonly #leadership: Leadership;
  readonly #events: EventLog;
  readonly #pages = new WeakMap<Run, Page>();
  readonly #failedAtMs = new WeakMap<Run, number>();

  constructor(leadership: Leadership, events: EventLog) {
    this.#leadership = leadership;
    this.#events = events;
  }

  get runs(): Run[] {
    return [...this.#events.contents.runs.values()];
  }

  /** A merge that contains an unreadable run would be given up, and leave its output as waste. */
  get mergeableRuns(): Run[] {
    return this.runs.filter((run) => !this.#hasFailed(run, MERGE_RETRY_MS));
  }

  /** Sets aside the runs that these cursors could not read, and gives them. */
  setAsideUnreadable(cursors: readonly RunCursor[]): Run[] {
    const runs = cursors.filter(({ isUnreadable }) => isUnreadable).map(({ run }) => run);
    for (const run of runs) this.#failedAtMs.set(run, performance.now());
    return runs;
  }

  /** Makes a run of a producer's batch. `sender` stands for the producer and the partition together. */
  add(
    batch: Batch,
    records: Buffer,
    target: PartitionRef,
    sender: number,
  ): BatchLocation & { dueMs: number } {
    const { recordCount, sequence, lowestAwaited } = batch;
    const { bytes, lastDueMs } = pageOf(batch, records, target, this.#leadership.nowMs);
    const first = entryKey(bytes, 0);
    const { log, baseOffset } = this.#events.stage(
      { type: 'page', first, lastDueMs, count: recordCount, bytes: bytes.length, target },
      bytes,
      { recordCount, producerId: sender, sequence, lowestAwaited },
    );
    const run = this.#events.contents.runs.get(baseOffset) as Run;
    this.#keep(run, { baseOffset, endOffset: run.to, bytes });
    return { log, baseOffset, dueMs: first.dueMs };
  }

  /**
   * Reads the first log's runs in one pass, when a leader epoch begins. They may be many and tiny, and searching for
   * each in its turn would hold up every release meanwhile.
   */
  async preload(): Promise<void> {
    const { log, contents } = this.#events;
    const ids = this.runs.flatMap(({ tier, id }) => (tier === 0 ? [id] : [])).sort((a, b) => a - b);
    let end = 0;
    for (const from of ids) {
      if (from < end) continue;
      const stretch = { from, to: log.endOffset, maxBytes: PRELOAD_BYTES };
      try {
        end = await this.#leadership.read(log, stretch, ({ baseOffset, endOffset, records }) => {
          const run = contents.runs.get(baseOffset);
          if (run?.tier === 0) this.#keep(run, { baseOffset, endOffset, bytes: Buffer.from(records) });
        });
      } catch (error) {
        return this.#leadership.putOff(error);
      }
    }
  }

  cursorAt(run: Run): RunCursor {
    return new RunCursor(this.#leadership, run, this.#pages.get(run));
  }

  /** The earliest of what is due. A message whose millisecond has only begun is not due yet. */
  async due(
    nowMs: number,
    { delivered = new Set(), maxBytes = DUE_BYTES }: { delivered?: ReadonlySet<string>; maxBytes?: number },
  ): Promise<{ takes: Release['takes']; batches: Outgoing[]; unreadable: Run[] }> {
    const cursors = this.runs
      .filter((run) => run.dueMs < nowMs && !this.#hasFailed(run, RELEASE_RETRY_MS))
      .map((run) => this.cursorAt(run));
    const messages = new DueMessages();
    await inDueOrder(
      cursors,
      ({ dueMs }) => dueMs < nowMs && messages.bytes < Math.min(maxBytes, DUE_BYTES),
      unless(delivered, messages),
    );
    const moved = cursors.filter(({ run, offset }) => offset > run.from);
    for (const { run, page } of moved) this.#keep(run, page);
    // A failed read left only a lower bound as a run's key, which this read may have corrected.
    for (const { run, offset, key } of cursors) if (offset === run.from) Object.assign(run, key);
    return {
      takes: moved.map(({ run, offset, key }) => ({ stretch: { ...run, to: offset }, next: key })),
      batches: messages.batches(),
      unreadable: this.setAsideUnreadable(cursors),
    };
  }

  /** The messages that `due` gave with these takes, but for those whose ids are among the `delivered`. */
  async reread(takes: Release['takes'], delivered: ReadonlySet<string>): Promise<Outgoing[]> {
    const messages = new DueMessages();
    const cursors = takes.map(({ stretch }) => this.cursorAt(stretch));
    await inDueOrder(cursors, () => true, unless(delivered, messages));
    if (!cursors.some(({ isUnreadable }) => isUnreadable)) return messages.batches();
    throw new MetaqError('STORAGE_FAILED', 'The messages of an unfinished release cannot be read.');
  }

  #hasFailed(run: Run, withinMs: number): boolean {
    const failedAtMs = this.#failedAtMs.get(run);
    return failedAtMs !== undefined && performance.now() - failedAtMs < withinMs;
  }

  #keep(run: Run, page: Page | undefined): void {
    if (page && isWorthKeeping(page)) this.#pages.set(run, page);
    else this.#pages.delete(run);
  }
}

/** Adds each entry to `messages`, but for those whose ids are among the `delivered`. */
function unless(delivered: ReadonlySet<string>, messages: DueMessages): DueMessages['add'] {
  if (delivered.size === 0) return messages.add;
  return (page, position) => {
    const id = messageId(entryProducerId(page, position), entryKey(page, position).number);
    return delivered.has(id) ? undefined : messages.add(page, position);
  };
}
