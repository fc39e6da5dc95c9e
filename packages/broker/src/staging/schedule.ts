import { type Batch, MIB, messageId, type PartitionRef } from '@metaq/common/protocol';
import type { Place } from '../replication/term.ts';
import type { Release, Run } from './contents.ts';
import type { EventLog } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { entryKey, entryProducerId, pageOf } from './page.ts';
import { DueMessages, type Outgoing } from './released-batches.ts';
import { inDueOrder, isWorthKeeping, type Page, RunCursor } from './run-cursor.ts';

/** Of one release. */
const DUE_BYTES = MIB;
const PRELOAD_BYTES = MIB / 4;

/** The delayed messages, as sorted runs on disk. At most one page of each run is in memory. */
export class Schedule {
  readonly #leadership: Leadership;
  readonly #events: EventLog;
  readonly #pages = new WeakMap<Run, Page>();

  constructor(leadership: Leadership, events: EventLog) {
    this.#leadership = leadership;
    this.#events = events;
  }

  get runs(): Run[] {
    return [...this.#events.contents.runs.values()];
  }

  /** Makes a run of a producer's batch. `sender` stands for the producer and the partition together. */
  add(batch: Batch, records: Buffer, target: PartitionRef, sender: number): Place & { dueMs: number } {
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
   * Reads the first log's runs in one pass, when a term begins. They may be many and tiny, and searching for
   * each in its turn would hold up every release meanwhile.
   */
  async preload(): Promise<void> {
    const { log, contents } = this.#events;
    const ids = this.runs.flatMap(({ tier, id }) => (tier === 0 ? [id] : [])).sort((a, b) => a - b);
    let end = 0;
    for (const from of ids) {
      if (from < end) continue;
      const stretch = { from, to: log.endOffset, maxBytes: PRELOAD_BYTES };
      end = await this.#leadership.read(log, stretch, ({ baseOffset, endOffset, records }) => {
        const run = contents.runs.get(baseOffset);
        if (run?.tier === 0) this.#keep(run, { baseOffset, endOffset, bytes: Buffer.from(records) });
      });
    }
  }

  cursorAt(run: Run): RunCursor {
    return new RunCursor(this.#leadership, run, this.#pages.get(run));
  }

  /** The earliest of what is due. A message whose millisecond has only begun is not due yet. */
  async due(
    nowMs: number,
    delivered: ReadonlySet<string> = new Set(),
  ): Promise<{ takes: Release['takes']; batches: Outgoing[] }> {
    const cursors = this.runs.filter(({ dueMs }) => dueMs < nowMs).map((run) => this.cursorAt(run));
    const messages = new DueMessages();
    await inDueOrder(
      cursors,
      ({ dueMs }) => dueMs < nowMs && messages.bytes < DUE_BYTES,
      unless(delivered, messages),
    );
    const moved = cursors.filter(({ run, offset }) => offset > run.from);
    for (const { run, page } of moved) this.#keep(run, page);
    return {
      takes: moved.map(({ run, offset, key }) => ({ stretch: { ...run, to: offset }, next: key })),
      batches: messages.batches(),
    };
  }

  /** The messages that `due` gave with these takes, but for those whose ids are among the `delivered`. */
  async reread(takes: Release['takes'], delivered: ReadonlySet<string>): Promise<Outgoing[]> {
    const messages = new DueMessages();
    const cursors = takes.map(({ stretch }) => this.cursorAt(stretch));
    await inDueOrder(cursors, () => true, unless(delivered, messages));
    return messages.batches();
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
