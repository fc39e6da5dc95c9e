import { MIB, packPlain, unpackPlain } from '@metaq/common/protocol';
import { type BatchFields, encodeBatchHeader } from '@metaq/common/records';
import type { PartitionLog } from '../log/partition-log.ts';
import { isFarAhead } from '../log/segment.ts';
import { endsAcceptedLoss } from '../replication/core/history.ts';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import { bytesOf, Contents, type Release, type StagingEvent } from './contents.ts';
import type { BatchBytes, Leadership } from './leadership.ts';
import { batchAt, TIERS } from './logs.ts';

/** Where the last committed snapshot lies, and the offset in each tier below which it needs nothing. */
export type Bookmark = [snapshot: number, floors: number[]];

/** Every batch carries the bookmark, so the log's last one tells any replica where to begin. */
type Label = [bookmark: Bookmark, event?: StagingEvent];

/** What damage took from a replay. Any release that matters among it came at `sinceMs` or later. */
export interface LostEvents {
  offsets: [from: number, to: number][];
  sinceMs: number;
}

/** It bounds what a new leader reads. */
const BYTES_PER_SNAPSHOT = 4 * MIB;

const UNSEQUENCED = { recordCount: 1, producerId: 0, firstNumber: 0, sequence: 0, lowestAwaited: 0 };

/** A batch for an internal log. Unless `fields` name a producer, it is the broker's own. */
export function internalBatch(body: Buffer, fields: Partial<BatchFields>): BatchBytes {
  return [encodeBatchHeader({ ...UNSEQUENCED, ...fields, kind: 'staging' }, body), body];
}

/** The bookmark of the batch that ends at `endOffset`. */
export async function bookmarkAt(log: PartitionLog, endOffset: number): Promise<Bookmark | undefined> {
  const batch = endOffset > log.startOffset ? await batchAt(log, endOffset - 1) : undefined;
  return batch && (batch.extensions.staged as Label)[0];
}

/**
 * The first staging log, and the contents that follow from it. An event takes effect when it is appended:
 * whatever is done about it waits for a later event's commit, and so for its own.
 */
export class EventLog {
  readonly contents = new Contents();
  readonly log: PartitionLog;
  /** Something has been copied forward or lost. Only the next snapshot lets its old place be deleted. */
  hasMoved = false;
  readonly #leadership: Leadership;
  #bookmark: Bookmark = [0, []];
  #bytesSinceSnapshot = 0;
  #snapshotBytes = 0;
  /** Of the messages that have left staging since the last snapshot. */
  #releasedBytes = 0;

  constructor(leadership: Leadership) {
    this.#leadership = leadership;
    this.log = leadership.tier(0);
  }

  get hasChanged(): boolean {
    return this.#bytesSinceSnapshot > 0;
  }

  get isSnapshotDue(): boolean {
    return this.#bytesSinceSnapshot > BYTES_PER_SNAPSHOT + 4 * this.#snapshotBytes;
  }

  /** Whether one is worth taking only to let the logs be trimmed. */
  get isSnapshotCheap(): boolean {
    if (this.hasMoved || this.wouldFree(0)) return true;
    const { runs, partCount } = this.contents;
    return this.hasChanged && (runs.size + partCount === 0 || this.#bytesSinceSnapshot > this.#snapshotBytes);
  }

  /** Whether a snapshot would mark this much as no longer needed, beyond the space that it takes itself. */
  wouldFree(bytes: number): boolean {
    return this.#releasedBytes > bytes + this.#snapshotBytes;
  }

  /** Comes before any append. */
  async replay(): Promise<LostEvents | undefined> {
    const { log } = this;
    const bookmark = await this.#leadership.insist(() => bookmarkAt(log, log.endOffset));
    // Without that snapshot, an earlier or a later one will do.
    const isThere = bookmark && (await this.#leadership.insist(() => batchAt(log, bookmark[0])));
    if (bookmark) this.#bookmark = bookmark;
    let next = isThere ? bookmark[0] : log.startOffset;
    let lost: LostEvents['offsets'] = [];
    let sinceMs: number | undefined;
    const skipTo = (offset: number): void => {
      if (offset > next && !endsAcceptedLoss(offset)) lost.push([next, offset]);
    };
    await this.#leadership.scan(log, next, (batch) => {
      const [, event = unpackPlain(batch.records) as StagingEvent] = batch.extensions.staged as Label;
      skipTo(batch.baseOffset);
      if (event.type === 'snapshot') lost = [];
      if (lost.length === 0 || sinceMs === undefined) sinceMs = batch.appendTimeMs;
      next = batch.endOffset;
      this.contents.apply(event, batch.baseOffset);
      this.#bytesSinceSnapshot += batch.bytes.length;
    });
    skipTo(log.endOffset);
    if (lost.length === 0) return undefined;
    // The events that said where the messages were going are lost with them.
    await this.#leadership.reportLoss(log.key, 1, undefined);
    this.hasMoved = true;
    const { nowMs } = this.#leadership;
    // A timestamp in the future says nothing of what came after it.
    return { offsets: lost, sinceMs: isFarAhead(sinceMs ?? nowMs, nowMs) ? 0 : (sinceMs ?? nowMs) };
  }

  /** Appends messages, with the event that describes them. It throws if it has written nothing. */
  stage(
    event: StagingEvent,
    body: Buffer,
    { isAccepted = false, ...fields }: Partial<BatchFields> & { isAccepted?: boolean } = {},
  ): BatchLocation {
    const batch = internalBatch(body, { ...fields, extensions: { staged: [this.#bookmark, event] } });
    const place = this.#append(batch, isAccepted);
    this.contents.apply(event, place.baseOffset);
    return place;
  }

  /** Appends an event that comes with no messages. */
  note(event: StagingEvent): Promise<BatchLocation> {
    return this.#leadership.insist(() => {
      const place = this.#appendNote(event);
      this.contents.apply(event, place.baseOffset);
      if (event.type === 'release') this.#releasedBytes += releasedBytesOf(event);
      return place;
    });
  }

  /** The last release must be finished. `pinned` gives, for a tier, further offsets that must be kept. */
  async snapshot(pinned: (tier: number) => number[]): Promise<void> {
    const leadership = this.#leadership;
    const [place, floors] = await leadership.insist(() => {
      const snapshot = this.contents.snapshot();
      const { parts, runs } = snapshot;
      const floors = TIERS.map((tier) => Math.min(leadership.tier(tier).endOffset, ...pinned(tier)));
      for (const { offset } of parts) floors[0] = Math.min(floors[0] as number, offset);
      for (const { tier, from } of runs) floors[tier] = Math.min(floors[tier] as number, from);
      // So that all before it can go.
      if (floors[0] === this.log.endOffset && this.log.durableEnd === this.log.endOffset) this.log.roll();
      const before = this.#bytesSinceSnapshot;
      const place = this.#appendNote(snapshot);
      this.#snapshotBytes = this.#bytesSinceSnapshot - before;
      this.#bytesSinceSnapshot = 0;
      this.#releasedBytes = 0;
      this.hasMoved = false;
      this.contents.unfinished = undefined;
      return [place, floors] as const;
    });
    await leadership.committed([place]);
    this.#bookmark = [place.baseOffset, floors];
    await leadership.insist(() => {
      const before = this.#bytesSinceSnapshot;
      this.#appendNote({ type: 'rest' });
      this.#bytesSinceSnapshot = before;
    });
  }

  #appendNote(event: StagingEvent): BatchLocation {
    return this.#append(internalBatch(packPlain(event), { extensions: { staged: [this.#bookmark] } }), true);
  }

  #append(batch: BatchBytes, isAccepted: boolean): BatchLocation {
    const place = this.#leadership.appendNow(this.log, batch, isAccepted);
    this.#bytesSinceSnapshot += batch[0].length + batch[1].length;
    return place;
  }
}

function releasedBytesOf({ parts, discarded, takes }: Release): number {
  const ofParts = [...parts, ...discarded].reduce((sum, { bytes }) => sum + bytes, 0);
  return takes.reduce((sum, { stretch }) => sum + bytesOf(stretch), ofParts);
}
