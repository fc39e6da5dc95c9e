/**
 * A release moves messages from staging to their partitions. Its event is committed to the event log first, and each
 * batch that it then appends carries the event's offset. So the next leader can tell which batches are missing.
 */
import { type Batch, messageId, upgradeBatch } from '@metaq/common/records';
import type { PartitionLog } from '../log/partition-log.ts';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { LostEvents, StagingEventLog } from './event-log.ts';
import { encodeReleased, partIdOf, type ReleasedBatch } from './released-batches.ts';
import type { RetryingLogAccess } from './retrying-log-access.ts';
import type { Release } from './staging-state.ts';

/** Resolves once `batches` are committed in their partitions, to their locations by their index in `batches`. */
export async function release(
  logs: RetryingLogAccess,
  events: StagingEventLog,
  choice: Omit<Release, 'type' | 'floors'>,
  batches: readonly ReleasedBatch[],
): Promise<Map<number, BatchLocation>> {
  const floors = new Map<PartitionLog, Release['floors'][number]>();
  for (const { target } of batches) {
    const log = logs.partition(target);
    if (log) floors.set(log, [...target, log.highWatermark]);
  }
  const location = await events.note({ type: 'release', ...choice, floors: [...floors.values()] });
  await logs.committed([location]);
  return appendBatches(logs, location.baseOffset, batches.entries(), []);
}

/** The messages of an unfinished release, read again. Damage may have destroyed some of them since. */
export interface RereadRelease {
  /** The batch to append for each transaction part of the release. */
  ofParts: readonly ReleasedBatch[];
  /** Reads the release's delayed messages, except those with these ids. */
  dueExcept(delivered: ReadonlySet<string>): Promise<ReleasedBatch[]>;
}

/** Finishes a release that an earlier leader began, by appending the batches that are not in their partitions yet. */
export async function resume(
  logs: RetryingLogAccess,
  events: StagingEventLog,
  { id, release: { floors } }: { id: number; release: Release },
  { ofParts, dueExcept }: RereadRelease,
): Promise<void> {
  await logs.committed([{ log: events.log, baseOffset: id }]);
  // A partition that holds one of a release's batches holds its earlier ones too.
  const last = new Map<PartitionLog | undefined, BatchLocation & { sequence: number }>();
  const delivered = new Set<string>();
  for (const [topicId, index, floor] of floors) {
    const log = logs.partition([topicId, index]);
    if (!log) continue;
    await logs.scan(log, floor, (batch) => {
      const { extensions, sequence, baseOffset } = batch;
      if (extensions.release !== id) return;
      last.set(log, { log, baseOffset, sequence });
      if (sequence >= ofParts.length) collectIds(batch, delivered);
    });
  }
  const missing = [...[...ofParts, ...(await dueExcept(delivered))].entries()].filter(
    ([sequence, { target }]) =>
      sequence >= ofParts.length || sequence > (last.get(logs.partition(target))?.sequence ?? -1),
  );
  await appendBatches(logs, id, missing, [...last.values()]);
}

/** Messages that were released already, and appear to be staged only because damage destroyed their release event. */
export interface ReleasedMessages {
  ids: Set<string>;
  /** All the delayed messages among them were due before this time. */
  untilMs: number;
}

export async function findDelivered(
  logs: RetryingLogAccess,
  { offsets, sinceMs }: LostEvents,
): Promise<ReleasedMessages> {
  const delivered = { ids: new Set<string>(), untilMs: 0 };
  for (const log of logs.partitions) {
    const start = await logs.retry(() => log.offsetAt(sinceMs, log.endOffset));
    await logs.scan(log, start, (batch) => {
      const { release: id = -1 } = batch.extensions;
      if (!offsets.some(([from, to]) => from <= id && id < to)) return;
      collectIds(batch, delivered.ids);
      // A log's timestamps stay ahead of a clock that has been set back, so the current time is the upper limit.
      delivered.untilMs = Math.max(delivered.untilMs, Math.min(batch.appendTimeMs, logs.nowMs));
    });
  }
  return delivered;
}

/** Only a transaction's batch can be compressed, so the messages of a compressed batch need not be listed. */
function collectIds(stored: Batch, ids: Set<string>): void {
  if (stored.kind !== 'data') return;
  if (stored.codec !== 'none') return void ids.add(partIdOf(stored));
  const batch = upgradeBatch(stored);
  for (let offsetDelta = 0; offsetDelta < batch.endOffset - batch.baseOffset; offsetDelta++)
    ids.add(messageId(batch.producerId, batch.numberAt(offsetDelta)));
}

/** Appends the batches of release `id`, and resolves once they and the `earlier` ones are committed. */
async function appendBatches(
  logs: RetryingLogAccess,
  id: number,
  batches: Iterable<[sequence: number, batch: ReleasedBatch]>,
  earlier: readonly BatchLocation[],
): Promise<Map<number, BatchLocation>> {
  const appended = new Map<number, BatchLocation>();
  let orphans = 0;
  for (const [sequence, batch] of batches) {
    const log = logs.partition(batch.target);
    if (!log) orphans += batch.fields.recordCount;
    else appended.set(sequence, await logs.append(log, encodeReleased(batch, id, sequence)));
  }
  if (orphans > 0)
    logs.logger.warn({ messages: orphans }, 'Dropping staged messages whose topic was deleted');
  await logs.committed([...earlier, ...appended.values()]);
  return appended;
}
