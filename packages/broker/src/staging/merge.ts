import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB, type PartitionRef } from '@metaq/common/protocol';
import type { PartitionLog } from '../log/partition-log.ts';
import { bytesOf, type Run, type StagingEvent } from './contents.ts';
import { internalBatch } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { TIERS } from './logs.ts';
import { entryEnd } from './page.ts';
import { inDueOrder, PAGE_BYTES, RunCursor } from './run-cursor.ts';

/** The first tier's runs are in memory, and may be as short as one message. */
export const FRESH_LIMITS = { runs: 256, bytes: 4 * MIB };
const RUNS_PER_TIER = 32;
/** A log may hold this much that is no longer needed, or as much as is, before what is needed moves on. */
const SLACK_BYTES = 128 * MIB;
const MAX_LISTED_TARGETS = 256;
const PAGES_PER_TURN = 4;
const PAGES_PER_COMMIT = 64;

/** Whether what is left at `offset` keeps too much from being deleted. */
export function pinsTooMuch(
  leadership: Leadership,
  log: PartitionLog,
  offset: number,
  neededBytes: number,
): boolean {
  if (!hasRoomToCopy(leadership, neededBytes)) return false;
  const slackBytes = leadership.isShortOfSpace ? 0 : SLACK_BYTES;
  const later = log.segments.filter(({ baseOffset }) => baseOffset > offset);
  return later.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) > slackBytes + 2 * neededBytes;
}

/** A copy leaves half of what is available to releases. */
export function hasRoomToCopy({ freeSpace }: Leadership, bytes: number): boolean {
  return 2 * bytes <= freeSpace.availableBytes;
}

/** Whether these runs, which are all of their tier, should become one. */
export function isDueToMerge(leadership: Leadership, tier: number, runs: readonly Run[]): boolean {
  if (runs.length === 0) return false;
  const log = leadership.tier(tier);
  const bytes = runs.reduce((sum, run) => sum + bytesOf(run), 0);
  const isFull =
    tier === 0
      ? runs.length >= FRESH_LIMITS.runs || bytes >= FRESH_LIMITS.bytes
      : runs.length >= RUNS_PER_TIER;
  const oldest = runs.reduce((lowest, { from }) => Math.min(lowest, from), log.endOffset);
  // A merge that frees nothing must not be the reason that producers are refused.
  const hasRoom =
    tier === 0 ? hasRoomToCopy(leadership, bytes) : 2 * bytes <= leadership.freeSpace.spareBytes;
  return (isFull && hasRoom && !leadership.isShortOfSpace) || pinsTooMuch(leadership, log, oldest, bytes);
}

export function tierAfter(tier: number): number {
  return Math.min(tier + 1, TIERS.length - 1);
}

/** Copies runs into one of the next tier, while releases go on taking from them. It is that tier's only writer. */
export class Merge {
  readonly tier: number;
  readonly cursors: readonly RunCursor[];
  readonly #leadership: Leadership;
  /** The inputs as they were when it began. */
  readonly #inputs: readonly Run[];
  readonly #log: PartitionLog;
  readonly #from: number;
  #page = Buffer.allocUnsafe(PAGE_BYTES);
  #pageBytes = 0;
  #pageEntries = 0;
  #pages = 0;
  #bytes = 0;
  #isAbandoned = false;

  constructor(leadership: Leadership, tier: number, cursors: readonly RunCursor[]) {
    this.tier = tier;
    this.#leadership = leadership;
    this.cursors = cursors;
    this.#inputs = cursors.map(({ run }) => ({ ...run }));
    this.#log = leadership.tier(tierAfter(tier));
    this.#from = this.#log.endOffset;
  }

  /** The offsets of a tier that it still needs. */
  pinned(tier: number): number[] {
    const inputs = tier === this.tier ? this.#inputs.map(({ from }) => from) : [];
    return tier === tierAfter(this.tier) ? [...inputs, this.#from] : inputs;
  }

  /** Call it when a release has passed over runs. What has been released is then no longer the start of the output. */
  abandonIfAmong(runs: readonly Run[]): void {
    this.#isAbandoned ||= this.cursors.some(({ run }) => runs.includes(run));
  }

  /** Resolves once the output is committed, or the merge has been abandoned. Nothing refers to the output yet. */
  async write(): Promise<void> {
    await inDueOrder(this.cursors, () => !this.#isAbandoned, this.#copy);
    await this.#flush();
    if (this.#isAbandoned) return;
    await this.#leadership.committed([{ log: this.#log, baseOffset: this.#log.endOffset - 1 }]);
  }

  /** What puts the output in the inputs' place. No release may come between this call and that event. */
  async event(): Promise<StagingEvent | undefined> {
    if (this.#isAbandoned) return undefined;
    const released = this.cursors.reduce(
      (sum, { run }, index) => sum + run.from - (this.#inputs[index] as Run).from,
      0,
    );
    // The count would include messages that the output lacks.
    if (released > 0 && this.cursors.some((cursor) => cursor.hasMetDamage)) return undefined;
    const to = this.#log.endOffset;
    const bytesEach = Math.ceil(this.#bytes / Math.max(1, to - this.#from));
    const output = {
      tier: tierAfter(this.tier),
      from: this.#from + released,
      to,
      bytesEach,
      ...targetsOf(this.#inputs),
    };
    const first = new RunCursor(this.#leadership, { ...output, id: 0, dueMs: 0, number: 0 });
    await first.load();
    if (first.isUnreadable) return undefined;
    return { type: 'merge', inputs: this.#inputs.map(({ id }) => id), output: { ...output, ...first.key } };
  }

  readonly #copy = (page: Buffer, position: number): Promise<void> | undefined => {
    if (this.#isAbandoned) return undefined;
    const end = entryEnd(page, position);
    if (this.#pageEntries > 0 && this.#pageBytes + end - position > PAGE_BYTES)
      return this.#flush().then(() => this.#copy(page, position));
    if (end - position > this.#page.length) this.#page = Buffer.allocUnsafe(end - position);
    this.#pageBytes += page.copy(this.#page, this.#pageBytes, position, end);
    this.#pageEntries++;
    return undefined;
  };

  async #flush(): Promise<void> {
    this.#isAbandoned ||= this.#cannotFinish();
    if (this.#isAbandoned) this.#pageEntries = 0;
    if (this.#pageEntries === 0) return;
    const bytes = this.#pageBytes;
    const batch = internalBatch(this.#page.subarray(0, bytes), { recordCount: this.#pageEntries });
    this.#bytes += bytes;
    this.#pageBytes = 0;
    this.#pageEntries = 0;
    const place = await this.#leadership.append(this.#log, batch);
    if (++this.#pages % PAGES_PER_COMMIT === 0 || bytes > PAGE_BYTES)
      await this.#leadership.committed([place]);
    else if (this.#pages % PAGES_PER_TURN === 0) await nextTurn();
  }

  #cannotFinish(): boolean {
    if (this.cursors.some(({ isUnreadable }) => isUnreadable)) return true;
    if (!this.#leadership.isShortOfSpace) return false;
    const leftBytes = this.#inputs.reduce((sum, run) => sum + bytesOf(run), -this.#bytes);
    return !hasRoomToCopy(this.#leadership, leftBytes);
  }
}

function targetsOf(runs: readonly Run[]): Pick<Run, 'targets'> {
  const byName = new Map<string, PartitionRef>();
  for (const { targets } of runs) {
    if (!targets) return {};
    for (const target of targets) byName.set(String(target), target);
  }
  return byName.size > MAX_LISTED_TARGETS ? {} : { targets: [...byName.values()] };
}
