import { nextTurn } from '@metaq/common/async';
import { MIB, type PartitionRef } from '@metaq/common/protocol';
import type { PartitionLog } from '../log/partition-log.ts';
import { internalBatch } from './event-log.ts';
import { TIERS } from './logs.ts';
import { entryEnd, entryVersion } from './page.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import { inDueOrder, PAGE_BYTES, SortedRunCursor } from './sorted-run-cursor.ts';
import { bytesOf, type SortedRun, type StagingEvent } from './staging-state.ts';

/** Tier 0 is merged when it reaches either limit, because its runs are cached in memory and may be very short. */
export const UNMERGED_LIMITS = { runs: 256, bytes: 4 * MIB };
const RUNS_PER_TIER = 32;
/** Live data is copied forward once the dead data that it keeps on disk exceeds its own size by this much. */
const SLACK_BYTES = 128 * MIB;
const MAX_LISTED_TARGETS = 256;
const PAGES_PER_TURN = 4;
const PAGES_PER_COMMIT = 64;

/** Whether the live data at `offset` prevents so much from being deleted that it should be copied forward. */
export function pinsTooMuch(
  logs: RetryingLogAccess,
  log: PartitionLog,
  offset: number,
  neededBytes: number,
): boolean {
  if (!hasRoomToCopy(logs, neededBytes)) return false;
  const slackBytes = logs.isShortOfSpace ? 0 : SLACK_BYTES;
  const later = log.segments.filter(({ baseOffset }) => baseOffset > offset);
  return later.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) > slackBytes + 2 * neededBytes;
}

/** Whether the disk has room for a copy of `bytes`, with half of the available space left for releases. */
function hasRoomToCopy({ leaderEpoch }: RetryingLogAccess, bytes: number): boolean {
  return 2 * bytes <= leaderEpoch.room.availableBytes;
}

/** Whether a merge of `bytes` leaves alone the room that is kept for releases. Its inputs may stay on disk long after it. */
export function hasRoomToMerge(logs: RetryingLogAccess, bytes: number): boolean {
  return !logs.isShortOfSpace && 2 * bytes <= logs.leaderEpoch.room.spareBytes;
}

/** Whether a tier's runs should be merged into one now. */
export function isDueToMerge(logs: RetryingLogAccess, tier: number, runs: readonly SortedRun[]): boolean {
  if (runs.length === 0) return false;
  const log = logs.tier(tier);
  const bytes = runs.reduce((sum, run) => sum + bytesOf(run), 0);
  const isFull =
    tier === 0
      ? runs.length >= UNMERGED_LIMITS.runs || bytes >= UNMERGED_LIMITS.bytes
      : runs.length >= RUNS_PER_TIER;
  const oldest = runs.reduce((lowest, { from }) => Math.min(lowest, from), log.endOffset);
  return (isFull && hasRoomToMerge(logs, bytes)) || pinsTooMuch(logs, log, oldest, bytes);
}

export function tierAfter(tier: number): number {
  return Math.min(tier + 1, TIERS.length - 1);
}

/** Merges a tier's runs into one run of the next tier, while releases go on. It is the only writer of that next tier. */
export class SortedRunMerge {
  readonly tier: number;
  readonly cursors: readonly SortedRunCursor[];
  readonly #logs: RetryingLogAccess;
  /** Copies of the input runs as they were when the merge began. */
  readonly #inputs: readonly SortedRun[];
  readonly #log: PartitionLog;
  readonly #from: number;
  #page = Buffer.allocUnsafe(PAGE_BYTES);
  #pageBytes = 0;
  #pageEntries = 0;
  /** The highest batch version among the entries so far. */
  #version = 1;
  #pages = 0;
  #bytes = 0;
  #isAbandoned = false;

  constructor(logs: RetryingLogAccess, tier: number, cursors: readonly SortedRunCursor[]) {
    this.tier = tier;
    this.#logs = logs;
    this.cursors = cursors;
    this.#inputs = cursors.map(({ run }) => ({ ...run }));
    this.#log = logs.tier(tierAfter(tier));
    this.#from = this.#log.endOffset;
  }

  /** Returns the offsets in `tier` that must not be trimmed while the merge runs. */
  pinned(tier: number): number[] {
    const inputs = tier === this.tier ? this.#inputs.map(({ from }) => from) : [];
    return tier === tierAfter(this.tier) ? [...inputs, this.#from] : inputs;
  }

  /** Abandons the merge if a release has skipped one of its runs: the released messages are then no prefix of the output. */
  abandonIfAmong(runs: readonly SortedRun[]): void {
    this.#isAbandoned ||= this.cursors.some(({ run }) => runs.includes(run));
  }

  /** Resolves once the output is committed or the merge is abandoned. No event refers to the output yet. */
  async write(): Promise<void> {
    await inDueOrder(this.cursors, () => !this.#isAbandoned, this.#copy);
    await this.#flush();
    if (this.#isAbandoned) return;
    await this.#logs.committed([{ log: this.#log, baseOffset: this.#log.endOffset - 1 }]);
  }

  /** Returns the event that replaces the inputs with the output. No release may happen before that event is appended. */
  async event(): Promise<StagingEvent | undefined> {
    if (this.#isAbandoned) return undefined;
    const released = this.cursors.reduce(
      (sum, { run }, index) => sum + run.from - (this.#inputs[index] as SortedRun).from,
      0,
    );
    // After damage, the count of released messages would include some that the output lacks.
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
    const first = new SortedRunCursor(this.#logs, { ...output, id: 0, dueMs: 0, number: 0 });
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
    this.#version = Math.max(this.#version, entryVersion(page, position));
    return undefined;
  };

  async #flush(): Promise<void> {
    this.#isAbandoned ||= this.#cannotFinish();
    if (this.#isAbandoned) this.#pageEntries = 0;
    if (this.#pageEntries === 0) return;
    const bytes = this.#pageBytes;
    const batch = internalBatch(this.#page.subarray(0, bytes), {
      version: this.#version,
      recordCount: this.#pageEntries,
    });
    this.#bytes += bytes;
    this.#pageBytes = 0;
    this.#pageEntries = 0;
    const location = await this.#logs.append(this.#log, batch);
    if (++this.#pages % PAGES_PER_COMMIT === 0 || bytes > PAGE_BYTES) await this.#logs.committed([location]);
    else if (this.#pages % PAGES_PER_TURN === 0) await nextTurn();
  }

  #cannotFinish(): boolean {
    if (this.cursors.some(({ isUnreadable }) => isUnreadable)) return true;
    if (!this.#logs.isShortOfSpace) return false;
    const leftBytes = this.#inputs.reduce((sum, run) => sum + bytesOf(run), -this.#bytes);
    return !hasRoomToCopy(this.#logs, leftBytes);
  }
}

function targetsOf(runs: readonly SortedRun[]): Pick<SortedRun, 'targets'> {
  const byName = new Map<string, PartitionRef>();
  for (const { targets } of runs) {
    if (!targets) return {};
    for (const target of targets) byName.set(String(target), target);
  }
  return byName.size > MAX_LISTED_TARGETS ? {} : { targets: [...byName.values()] };
}
