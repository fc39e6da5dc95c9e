/** What is staged on a broker, as a pure function of the events in its first staging log. */
import type { PartitionRef } from '@metaq/common/protocol';
import type { DueKey } from './page.ts';

/** One batch of a transaction. */
export interface Part {
  transaction: string;
  /** Its place in the transaction. */
  number: number;
  target: PartitionRef;
  /** Where it lies in the first log. */
  offset: number;
  bytes: number;
  messages: number;
  /** The id of its producer, if its messages have keys. */
  keyedBy?: number;
}

/** Delayed messages at consecutive offsets of one tier's log, in due order. The key is that of the first. */
export interface Run extends DueKey {
  /** The offset of the event that made it. */
  id: number;
  tier: number;
  from: number;
  to: number;
  bytesEach: number;
  /** The partitions that its messages are for, unless they are too many to list. */
  targets?: PartitionRef[];
}

/** Which staged messages go to their partitions now. Until it is finished, no other begins. */
export interface Release {
  type: 'release';
  parts: Part[];
  discarded: Part[];
  /** The start of each run that is taken from, and the key that it begins with afterwards. */
  takes: { stretch: Run; next: DueKey }[];
  /** For each partition, an offset below which none of this release's batches can lie. */
  floors: [...PartitionRef, offset: number][];
}

export type StagingEvent =
  /** A part that is staged again has only moved. */
  | { type: 'part'; part: Omit<Part, 'offset'> }
  | { type: 'page'; first: DueKey; lastDueMs: number; count: number; bytes: number; target: PartitionRef }
  | { type: 'merge'; inputs: number[]; output: Omit<Run, 'id'> }
  | Release
  /** The last release is finished. */
  | { type: 'rest' }
  | Snapshot;

interface Snapshot {
  type: 'snapshot';
  parts: Part[];
  runs: Run[];
  lastDues: [topicId: number, dueMs: number][];
}

export class Contents {
  /** By token, and then by number. */
  readonly transactions = new Map<string, Map<number, Part>>();
  /** By id. A run is one object for as long as it lasts. */
  readonly runs = new Map<number, Run>();
  /** By topic id: when the last of its delayed messages is due, or was. Runs mix topics, so they cannot tell. */
  #lastDues = new Map<number, number>();
  partCount = 0;
  /** Of the runs that are still in the first log. */
  freshRuns = 0;
  freshBytes = 0;
  /** The release that may not be finished. Its id is its offset. */
  unfinished: { id: number; release: Release } | undefined;

  get parts(): Part[] {
    return [...this.transactions.values()].flatMap((parts) => [...parts.values()]);
  }

  get nextDueMs(): number {
    let earliestMs = Number.POSITIVE_INFINITY;
    for (const { dueMs } of this.runs.values()) earliestMs = Math.min(earliestMs, dueMs);
    return earliestMs;
  }

  get delayedMessages(): number {
    return this.#waiting.reduce((sum, { from, to }) => sum + to - from, 0);
  }

  /** Also what the release that may not be finished has taken. */
  get #waiting(): Run[] {
    return [...this.runs.values(), ...(this.unfinished?.release.takes.map(({ stretch }) => stretch) ?? [])];
  }

  /** When the topic's last delayed message is due, unless all have been released. */
  lastDueOf(topicId: number): number | undefined {
    const lastMs = this.#lastDues.get(topicId);
    return lastMs !== undefined && this.#waiting.some(({ dueMs }) => dueMs <= lastMs) ? lastMs : undefined;
  }

  /** The last release must be finished. */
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

  /** What an event names may be missing, since a replay can begin before its snapshot. */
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
    this.freshRuns = 0;
    this.freshBytes = 0;
    this.unfinished = undefined;
    for (const part of parts) this.#addPart(part);
    for (const run of runs) this.#addRun(run);
  }

  #addPart(part: Part): void {
    const parts = this.transactions.get(part.transaction) ?? new Map<number, Part>();
    if (!parts.has(part.number)) this.partCount++;
    this.transactions.set(part.transaction, parts.set(part.number, part));
  }

  #removePart({ transaction, number }: Part): void {
    const parts = this.transactions.get(transaction);
    if (parts?.delete(number)) this.partCount--;
    if (parts?.size === 0) this.transactions.delete(transaction);
  }

  #addRun(run: Run): void {
    if (run.from >= run.to) return;
    this.runs.set(run.id, run);
    this.#countFresh(run, 1);
  }

  #removeRun(id: number): Run | undefined {
    const run = this.runs.get(id);
    this.runs.delete(id);
    if (run) this.#countFresh(run, -1);
    return run;
  }

  #countFresh(run: Run, sign: 1 | -1): void {
    if (run.tier > 0) return;
    this.freshRuns += sign;
    this.freshBytes += sign * bytesOf(run);
  }
}

export function bytesOf({ from, to, bytesEach }: Run): number {
  return (to - from) * bytesEach;
}
