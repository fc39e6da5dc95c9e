import { MIB, packPlain, unpackPlain } from '@metaq/common/protocol';
import { type BatchFields, encodeBatchHeader } from '@metaq/common/records';
import { isFarAhead } from '../clock.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import { endsAcceptedLoss } from '../replication/core/history.ts';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import { batchAt, TIERS } from './logs.ts';
import type { BatchBytes, RetryingLogAccess } from './retrying-log-access.ts';
import { bytesOf, type Release, type StagingEvent, StagingState } from './staging-state.ts';

/** The offset of the last committed snapshot, and for each tier the offset below which that snapshot needs no data. */
export type SnapshotPointer = [snapshot: number, floors: number[]];

/** Every batch of the event log carries the snapshot pointer, so the last batch tells a replica where to start a replay. */
type EventMetadata = [snapshotPointer: SnapshotPointer, event?: StagingEvent];

/** The offsets that a replay could not read. Any release among them that matters was written at `sinceMs` or later. */
export interface LostEvents {
  offsets: [from: number, to: number][];
  sinceMs: number;
}

/** A snapshot follows about this many bytes of events, which bounds how much a new leader must replay. */
const BYTES_PER_SNAPSHOT = 4 * MIB;

const UNSEQUENCED = { recordCount: 1, producerId: 0, firstNumber: 0, sequence: 0, lowestAwaited: 0 };

/**
 * Encodes a batch for a staging log. It is not checked for duplicates unless `fields` has a producer id. If it holds
 * messages, it must have their version, so that a replica that could not release them does not take it.
 */
export function internalBatch(body: Buffer, fields: Partial<BatchFields>): BatchBytes {
  return [encodeBatchHeader({ ...UNSEQUENCED, version: 1, ...fields, kind: 'staging' }, body), body];
}

/** Reads the snapshot pointer from the batch that ends at `endOffset`. */
export async function snapshotPointerAt(
  log: PartitionLog,
  endOffset: number,
): Promise<SnapshotPointer | undefined> {
  const batch = endOffset > log.startOffset ? await batchAt(log, endOffset - 1) : undefined;
  return batch && (batch.extensions.staged as EventMetadata)[0];
}

/**
 * Appends to and replays the staging event log, and owns the state that follows from it. An event changes the state as
 * soon as it is appended. That is safe because nothing acts on it before a later event is committed.
 */
export class StagingEventLog {
  readonly state = new StagingState();
  readonly log: PartitionLog;
  /** Data has been copied forward or lost, so a new snapshot would let its old segments be deleted. */
  hasMoved = false;
  readonly #logs: RetryingLogAccess;
  #snapshotPointer: SnapshotPointer = [0, []];
  #bytesSinceSnapshot = 0;
  #snapshotBytes = 0;
  /** The size of the messages that have been released or discarded since the last snapshot. */
  #releasedBytes = 0;

  constructor(logs: RetryingLogAccess) {
    this.#logs = logs;
    this.log = logs.tier(0);
  }

  get hasChanged(): boolean {
    return this.#bytesSinceSnapshot > 0;
  }

  get isSnapshotDue(): boolean {
    return this.#bytesSinceSnapshot > BYTES_PER_SNAPSHOT + 4 * this.#snapshotBytes;
  }

  /** Whether a snapshot is worth taking just so that the logs can be trimmed. */
  get isSnapshotCheap(): boolean {
    if (this.hasMoved || this.wouldFree(0)) return true;
    const { runs, partCount } = this.state;
    return this.hasChanged && (runs.size + partCount === 0 || this.#bytesSinceSnapshot > this.#snapshotBytes);
  }

  /** Whether a snapshot would let more than `bytes` be deleted, after allowing for its own size. */
  wouldFree(bytes: number): boolean {
    return this.#releasedBytes > bytes + this.#snapshotBytes;
  }

  /** Rebuilds the state from the log, and returns the offsets lost to damage. Call it before any append. */
  async replay(): Promise<LostEvents | undefined> {
    const { log } = this;
    const snapshotPointer = await this.#logs.retry(() => snapshotPointerAt(log, log.endOffset));
    // If that snapshot is unreadable, the replay starts at the start of the log and uses any other snapshot.
    const isThere = snapshotPointer && (await this.#logs.retry(() => batchAt(log, snapshotPointer[0])));
    if (snapshotPointer) this.#snapshotPointer = snapshotPointer;
    let next = isThere ? snapshotPointer[0] : log.startOffset;
    let lost: LostEvents['offsets'] = [];
    let sinceMs: number | undefined;
    const skipTo = (offset: number): void => {
      if (offset > next && !endsAcceptedLoss(offset)) lost.push([next, offset]);
    };
    await this.#logs.scan(log, next, (batch) => {
      const [, event = unpackPlain(batch.records) as StagingEvent] = batch.extensions.staged as EventMetadata;
      skipTo(batch.baseOffset);
      if (event.type === 'snapshot') lost = [];
      if (lost.length === 0 || sinceMs === undefined) sinceMs = batch.appendTimeMs;
      next = batch.endOffset;
      this.state.apply(event, batch.baseOffset);
      this.#bytesSinceSnapshot += batch.bytes.length;
    });
    skipTo(log.endOffset);
    if (lost.length === 0) return undefined;
    // The lost events named the partitions of the lost messages, so every partition gets a gap.
    await this.#logs.reportLoss(log.key, 1, undefined);
    this.hasMoved = true;
    const { nowMs } = this.#logs;
    // A timestamp in the future is no lower bound for the timestamps of later batches.
    return { offsets: lost, sinceMs: isFarAhead(sinceMs ?? nowMs, nowMs) ? 0 : (sinceMs ?? nowMs) };
  }

  /** Appends messages together with the event that describes them. If it throws, nothing was written. */
  stage(
    event: StagingEvent,
    body: Buffer,
    { isAccepted = false, ...fields }: Partial<BatchFields> & { isAccepted?: boolean } = {},
  ): BatchLocation {
    const batch = internalBatch(body, { ...fields, extensions: { staged: [this.#snapshotPointer, event] } });
    const location = this.#append(batch, isAccepted);
    this.state.apply(event, location.baseOffset);
    return location;
  }

  /** Appends an event that has no messages, and retries until that succeeds. */
  note(event: StagingEvent): Promise<BatchLocation> {
    return this.#logs.retry(() => {
      const location = this.#appendNote(event);
      this.state.apply(event, location.baseOffset);
      if (event.type === 'release') this.#releasedBytes += releasedBytesOf(event);
      return location;
    });
  }

  /** Writes a snapshot. The last release must be finished. `pinned` returns further offsets to keep in a tier. */
  async snapshot(pinned: (tier: number) => number[]): Promise<void> {
    const logs = this.#logs;
    const [location, floors] = await logs.retry(() => {
      const snapshot = this.state.snapshot();
      const { parts, runs } = snapshot;
      const floors = TIERS.map((tier) => Math.min(logs.tier(tier).endOffset, ...pinned(tier)));
      for (const { offset } of parts) floors[0] = Math.min(floors[0] as number, offset);
      for (const { tier, from } of runs) floors[tier] = Math.min(floors[tier] as number, from);
      // Starting a new segment lets all the earlier segments be deleted.
      if (floors[0] === this.log.endOffset && this.log.durableEnd === this.log.endOffset) this.log.roll();
      const before = this.#bytesSinceSnapshot;
      const location = this.#appendNote(snapshot);
      this.#snapshotBytes = this.#bytesSinceSnapshot - before;
      this.#bytesSinceSnapshot = 0;
      this.#releasedBytes = 0;
      this.hasMoved = false;
      this.state.unfinished = undefined;
      return [location, floors] as const;
    });
    await logs.committed([location]);
    this.#snapshotPointer = [location.baseOffset, floors];
    await logs.retry(() => {
      const before = this.#bytesSinceSnapshot;
      this.#appendNote({ type: 'rest' });
      this.#bytesSinceSnapshot = before;
    });
  }

  #appendNote(event: StagingEvent): BatchLocation {
    return this.#append(
      internalBatch(packPlain(event), { extensions: { staged: [this.#snapshotPointer] } }),
      true,
    );
  }

  #append(batch: BatchBytes, isAccepted: boolean): BatchLocation {
    const location = this.#logs.appendNow(this.log, batch, isAccepted);
    this.#bytesSinceSnapshot += batch[0].length + batch[1].length;
    return location;
  }
}

function releasedBytesOf({ parts, discarded, takes }: Release): number {
  const ofParts = [...parts, ...discarded].reduce((sum, { bytes }) => sum + bytes, 0);
  return takes.reduce((sum, { stretch }) => sum + bytesOf(stretch), ofParts);
}
