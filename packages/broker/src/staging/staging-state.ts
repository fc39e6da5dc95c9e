/** The events of the staging event log, and the state that replaying them gives. The field names are a stored format. */
import type { PartitionRef } from '@metaq/common/protocol';
import type { DueKey } from './page.ts';

/** One staged batch of a transaction. */
export interface TransactionPart {
  transaction: string;
  /** The batch's number within its transaction, which gives the order of release. */
  number: number;
  target: PartitionRef;
  /** The batch's offset in the event log. */
  offset: number;
  bytes: number;
  messages: number;
  /** The producer's id. It is present only if the batch's messages were routed by key. */
  keyedBy?: number;
}

/** Delayed messages at consecutive offsets of one tier, sorted by due time. The `DueKey` is that of the first message. */
export interface SortedRun extends DueKey {
  /** The offset of the event that created the run. */
  id: number;
  tier: number;
  from: number;
  to: number;
  bytesEach: number;
  /** The partitions that the run's messages are for. It is absent if they are too many to list. */
  targets?: PartitionRef[];
}

/** Records which staged messages are being appended to their partitions. Only one release is in progress at a time. */
export interface Release {
  type: 'release';
  parts: TransactionPart[];
  discarded: TransactionPart[];
  /** For each run with due messages: the range that is released, and the key of the first message that remains. */
  takes: { stretch: SortedRun; next: DueKey }[];
  /** For each partition, the offset from which a new leader must search for this release's batches. */
  floors: [...PartitionRef, offset: number][];
}

export type StagingEvent =
  /** A part replaces an earlier one with the same transaction and number, as when it is copied forward. */
  | { type: 'part'; part: Omit<TransactionPart, 'offset'> }
  | { type: 'page'; first: DueKey; lastDueMs: number; count: number; bytes: number; target: PartitionRef }
  | { type: 'merge'; inputs: number[]; output: Omit<SortedRun, 'id'> }
  | Release
  /** Records that the last release is finished. */
  | { type: 'rest' }
  | Snapshot;

interface Snapshot {
  type: 'snapshot';
  parts: TransactionPart[];
  runs: SortedRun[];
  lastDues: [topicId: number, dueMs: number][];
}

/** The transactional batches and delayed messages that a broker holds, computed from events with no I/O. */
export class StagingState {
  /** The staged parts, by transaction token and then by part number. */
  readonly transactions = new Map<string, Map<number, TransactionPart>>();
  /** The sorted runs by id. A run keeps its object identity while it exists, so it can be a key of a WeakMap. */
  readonly runs = new Map<number, SortedRun>();
  /** The latest due time of each topic's delayed messages. A run mixes topics, so this cannot be read from the runs. */
  #lastDues = new Map<number, number>();
  partCount = 0;
  /** The number and total size of the runs in tier 0, which have not been merged yet. */
  unmergedRuns = 0;
  unmergedBytes = 0;
  /** The last release, until an event records that it is finished. Its id is the offset of its event. */
  unfinished: { id: number; release: Release } | undefined;

  get parts(): TransactionPart[] {
    return [...this.transactions.values()].flatMap((parts) => [...parts.values()]);
  }

  partsOf(token: string): TransactionPart[] {
    return [...(this.transactions.get(token)?.values() ?? [])];
  }

  get nextDueMs(): number {
    let earliestMs = Number.POSITIVE_INFINITY;
    for (const { dueMs } of this.runs.values()) earliestMs = Math.min(earliestMs, dueMs);
    return earliestMs;
  }

  get delayedMessages(): number {
    return this.#waiting.reduce((sum, { from, to }) => sum + to - from, 0);
  }

  /** The runs, together with the ranges that the unfinished release has taken from them. */
  get #waiting(): SortedRun[] {
    return [...this.runs.values(), ...(this.unfinished?.release.takes.map(({ stretch }) => stretch) ?? [])];
  }

  /** Returns when the topic's last delayed message is due, or undefined if all have been released. */
  lastDueOf(topicId: number): number | undefined {
    const lastMs = this.#lastDues.get(topicId);
    return lastMs !== undefined && this.#waiting.some(({ dueMs }) => dueMs <= lastMs) ? lastMs : undefined;
  }

  /** Returns a snapshot event. Call it only when the last release is finished. */
  snapshot(): Snapshot {
    const { nextDueMs } = this;
    this.#lastDues = new Map([...this.#lastDues].filter(([, dueMs]) => dueMs >= nextDueMs));
    return {
      type: 'snapshot',
      parts: this.parts,
      runs: [...this.runs.values()],
      lastDues: [...this.#lastDues],
    };
  }

  /** Applies an event. The parts and runs that it names may be unknown, since a replay can begin before a snapshot. */
  apply(event: StagingEvent, offset: number): void {
    switch (event.type) {
      case 'part':
        this.#addPart({ ...event.part, offset });
        break;
      case 'page': {
        const { first, lastDueMs, count, bytes, target } = event;
        const [topicId] = target;
        this.#lastDues.set(topicId, Math.max(lastDueMs, this.#lastDues.get(topicId) ?? lastDueMs));
        const bytesEach = Math.ceil(bytes / count);
        this.#addRun({
          ...first,
          id: offset,
          tier: 0,
          from: offset,
          to: offset + count,
          bytesEach,
          targets: [target],
        });
        break;
      }
      case 'merge':
        for (const id of event.inputs) this.#removeRun(id);
        this.#addRun({ ...event.output, id: offset });
        break;
      case 'release':
        for (const part of [...event.parts, ...event.discarded]) this.#removePart(part);
        for (const { stretch, next } of event.takes) {
          const run = this.#removeRun(stretch.id);
          if (run) this.#addRun(Object.assign(run, next, { from: stretch.to }));
        }
        this.unfinished = { id: offset, release: event };
        break;
      case 'rest':
        this.unfinished = undefined;
        break;
      case 'snapshot':
        this.#restore(event);
    }
  }

  #restore({ parts, runs, lastDues }: Snapshot): void {
    this.#lastDues = new Map(lastDues);
    this.transactions.clear();
    this.runs.clear();
    this.partCount = 0;
    this.unmergedRuns = 0;
    this.unmergedBytes = 0;
    this.unfinished = undefined;
    for (const part of parts) this.#addPart(part);
    for (const run of runs) this.#addRun(run);
  }

  #addPart(part: TransactionPart): void {
    const parts = this.transactions.get(part.transaction) ?? new Map<number, TransactionPart>();
    if (!parts.has(part.number)) this.partCount++;
    this.transactions.set(part.transaction, parts.set(part.number, part));
  }

  #removePart({ transaction, number }: TransactionPart): void {
    const parts = this.transactions.get(transaction);
    if (parts?.delete(number)) this.partCount--;
    if (parts?.size === 0) this.transactions.delete(transaction);
  }

  #addRun(run: SortedRun): void {
    if (run.from >= run.to) return;
    this.runs.set(run.id, run);
    this.#countUnmerged(run, 1);
  }

  #removeRun(id: number): SortedRun | undefined {
    const run = this.runs.get(id);
    this.runs.delete(id);
    if (run) this.#countUnmerged(run, -1);
    return run;
  }

  #countUnmerged(run: SortedRun, sign: 1 | -1): void {
    if (run.tier > 0) return;
    this.unmergedRuns += sign;
    this.unmergedBytes += sign * bytesOf(run);
  }
}

export function bytesOf({ from, to, bytesEach }: SortedRun): number {
  return (to - from) * bytesEach;
}
