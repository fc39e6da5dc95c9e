import { KIB } from '@metaq/common/protocol';
import type { Run } from './contents.ts';
import type { Leadership } from './leadership.ts';
import { type DueKey, entryEnd, entryKey } from './page.ts';

export interface Page {
  baseOffset: number;
  endOffset: number;
  bytes: Buffer;
}

/** Of a page that a merge writes, unless one message is larger. */
export const PAGE_BYTES = 32 * KIB;

/** Whether a page may stay in memory while it waits. A large message is read when its turn comes. */
export function isWorthKeeping({ baseOffset, endOffset, bytes }: Page): boolean {
  return endOffset - baseOffset > 1 || bytes.length <= PAGE_BYTES;
}

/** A place in a run. Moving it leaves the run as it is. */
export class RunCursor {
  readonly run: Run;
  offset: number;
  key: DueKey;
  /** The one that holds `offset`, if it has been read. */
  page: Page | undefined;
  position = 0;
  hasMetDamage = false;
  /** A read has failed, so it goes no further. Its key is then only a lower bound. */
  isUnreadable = false;
  readonly #leadership: Leadership;

  constructor(leadership: Leadership, run: Run, page?: Page) {
    this.#leadership = leadership;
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
      this.#leadership.putOff(error);
      this.isUnreadable = true;
    }
  }

  async #load(): Promise<void> {
    const log = this.#leadership.tier(this.run.tier);
    while (!this.page && !this.isDone) {
      const stretch = { from: this.offset, to: this.offset + 1, maxBytes: PAGE_BYTES + KIB };
      await this.#leadership.read(log, stretch, ({ baseOffset, endOffset, records }) =>
        this.#enter({ baseOffset, endOffset, bytes: Buffer.from(records) }),
      );
      if (this.page) return;
      // To learn how far the damage goes.
      let isRepaired = false;
      const next = await this.#leadership.read(log, { ...stretch, to: this.run.to }, () => {
        isRepaired = true;
      });
      if (isRepaired) continue;
      this.hasMetDamage = true;
      const end = Math.min(next, this.run.to);
      await this.#leadership.reportLoss(`${log.key} below ${end}`, end - this.offset, this.run.targets);
      this.offset = end;
    }
  }

  /** Moves to the next entry. It gives a promise if that has to be read. */
  advance(): Promise<void> | undefined {
    const { bytes, endOffset } = this.page as Page;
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
    if (this.page && !isWorthKeeping(this.page)) this.page = undefined;
  }

  #enter(page: Page): void {
    this.page = page;
    this.position = 0;
    for (let offset = page.baseOffset; offset < this.offset; offset++)
      this.position = entryEnd(page.bytes, this.position);
    this.key = entryKey(page.bytes, this.position);
  }
}

/**
 * Gives `take` the entries of all the runs, the earliest first, for as long as `wants` does. Releases and
 * merges share this one order, so what is released of some runs is always the start of their merge.
 */
export async function inDueOrder(
  cursors: readonly RunCursor[],
  wants: (key: DueKey) => boolean,
  take: (page: Buffer, position: number) => Promise<void> | undefined,
): Promise<void> {
  // A sorted array is a heap.
  const heap = cursors.toSorted(compare);
  for (let first = heap[0]; first && wants(first.key); first = heap[0]) {
    if (first.page) {
      const taking = take(first.page.bytes, first.position);
      if (taking) await taking;
      const reading = first.advance();
      if (reading) await reading;
    } else await first.load();
    sink(heap, first.isDone ? (heap.pop() as RunCursor) : first);
  }
}

function compare(a: RunCursor, b: RunCursor): number {
  return a.key.dueMs - b.key.dueMs || a.key.number - b.key.number || a.run.id - b.run.id;
}

/** Puts `cursor` at the heap's top, and lets it sink to its place. */
function sink(heap: RunCursor[], cursor: RunCursor): void {
  let place = 0;
  for (let child = 1; child < heap.length; child = 2 * place + 1) {
    const right = heap[child + 1];
    if (right && compare(right, heap[child] as RunCursor) < 0) child++;
    if (compare(cursor, heap[child] as RunCursor) <= 0) break;
    heap[place] = heap[child] as RunCursor;
    place = child;
  }
  if (heap.length > 0) heap[place] = cursor;
}
