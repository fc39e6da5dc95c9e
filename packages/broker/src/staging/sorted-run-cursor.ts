import { KIB } from '@metaq/common/protocol';
import { type DueKey, entryEnd, entryKey } from './page.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import type { SortedRun } from './staging-state.ts';

export interface SortedRunPage {
  baseOffset: number;
  endOffset: number;
  bytes: Buffer;
}

/** The size of the pages that a merge writes, unless a single message is larger. */
export const PAGE_BYTES = 32 * KIB;

/** Whether a page is small enough to cache. A page with one large message is read again when that is due. */
export function isCacheable({ baseOffset, endOffset, bytes }: SortedRunPage): boolean {
  return endOffset - baseOffset > 1 || bytes.length <= PAGE_BYTES;
}

/** Reads a sorted run one entry at a time. It owns its position and current page, and never changes the run. */
export class SortedRunCursor {
  readonly run: SortedRun;
  offset: number;
  key: DueKey;
  /** The page that contains `offset`, if it has been read. */
  page: SortedRunPage | undefined;
  position = 0;
  hasMetDamage = false;
  /** Whether a read has failed, which stops the cursor. Its key is then only a lower bound. */
  isUnreadable = false;
  readonly #logs: RetryingLogAccess;

  constructor(logs: RetryingLogAccess, run: SortedRun, page?: SortedRunPage) {
    this.#logs = logs;
    this.run = run;
    this.offset = run.from;
    this.key = { dueMs: run.dueMs, number: run.number };
    if (page && page.baseOffset <= run.from && run.from < page.endOffset) this.#enter(page);
  }

  get isDone(): boolean {
    return this.offset >= this.run.to || this.isUnreadable;
  }

  async load(): Promise<void> {
    try {
      await this.#load();
    } catch (error) {
      this.#logs.reportFailedRead(error);
      this.isUnreadable = true;
    }
  }

  async #load(): Promise<void> {
    const log = this.#logs.tier(this.run.tier);
    while (!this.page && !this.isDone) {
      const stretch = { from: this.offset, to: this.offset + 1, maxBytes: PAGE_BYTES + KIB };
      await this.#logs.read(log, stretch, ({ baseOffset, endOffset, records }) =>
        this.#enter({ baseOffset, endOffset, bytes: Buffer.from(records) }),
      );
      if (this.page) return;
      // The page is damaged. A longer read finds where the damage ends.
      let isRepaired = false;
      const next = await this.#logs.read(log, { ...stretch, to: this.run.to }, () => {
        isRepaired = true;
      });
      if (isRepaired) continue;
      this.hasMetDamage = true;
      const end = Math.min(next, this.run.to);
      await this.#logs.reportLoss(`${log.key} below ${end}`, end - this.offset, this.run.targets);
      this.offset = end;
    }
  }

  /** Moves to the next entry, and returns a promise only if another page has to be read. */
  advance(): Promise<void> | undefined {
    const { bytes, endOffset } = this.page as SortedRunPage;
    if (++this.offset < endOffset) {
      this.position = entryEnd(bytes, this.position);
      this.key = entryKey(bytes, this.position);
      return undefined;
    }
    this.page = undefined;
    return this.isDone ? undefined : this.#peek();
  }

  async #peek(): Promise<void> {
    await this.load();
    if (this.page && !isCacheable(this.page)) this.page = undefined;
  }

  #enter(page: SortedRunPage): void {
    this.page = page;
    this.position = 0;
    for (let offset = page.baseOffset; offset < this.offset; offset++)
      this.position = entryEnd(page.bytes, this.position);
    this.key = entryKey(page.bytes, this.position);
  }
}

/**
 * Passes the entries of all the runs to `take`, earliest first, for as long as `wants` returns true. Releases and merges
 * both use this order, so the messages released from some runs are always a prefix of their merge.
 */
export async function inDueOrder(
  cursors: readonly SortedRunCursor[],
  wants: (key: DueKey) => boolean,
  take: (page: Buffer, position: number) => Promise<void> | undefined,
): Promise<void> {
  // A sorted array is already a valid min-heap.
  const heap = cursors.toSorted(compare);
  for (let first = heap[0]; first && wants(first.key); first = heap[0]) {
    if (first.page) {
      const taking = take(first.page.bytes, first.position);
      if (taking) await taking;
      const reading = first.advance();
      if (reading) await reading;
    } else await first.load();
    siftDown(heap, first.isDone ? (heap.pop() as SortedRunCursor) : first);
  }
}

function compare(a: SortedRunCursor, b: SortedRunCursor): number {
  return a.key.dueMs - b.key.dueMs || a.key.number - b.key.number || a.run.id - b.run.id;
}

/** Replaces the top of the heap with `cursor`, and sifts it down. */
function siftDown(heap: SortedRunCursor[], cursor: SortedRunCursor): void {
  let index = 0;
  for (let child = 1; child < heap.length; child = 2 * index + 1) {
    const right = heap[child + 1];
    if (right && compare(right, heap[child] as SortedRunCursor) < 0) child++;
    if (compare(cursor, heap[child] as SortedRunCursor) <= 0) break;
    heap[index] = heap[child] as SortedRunCursor;
    index = child;
  }
  if (heap.length > 0) heap[index] = cursor;
}
