/**
 * The one way out of staging. A release is committed to the event log first, and its batches are then
 * appended under its id. So whoever leads next can tell which of them are still missing.
 */
import { type Batch, messageId, readRecordNumber, recordEnd } from '@metaq/common/records';
import type { PartitionLog } from '../log/partition-log.ts';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Release } from './contents.ts';
import type { EventLog, LostEvents } from './event-log.ts';
import type { Leadership } from './leadership.ts';
import { encodeReleased, type Outgoing } from './released-batches.ts';

/** Resolves once `batches`, which are those of `choice`, are committed in their partitions. */
export async function release(
  leadership: Leadership,
  events: EventLog,
  choice: Omit<Release, 'type' | 'floors'>,
  batches: readonly Outgoing[],
): Promise<void> {
  const floors = new Map<PartitionLog, Release['floors'][number]>();
  for (const { target } of batches) {
    const log = leadership.partition(target);
    if (log) floors.set(log, [...target, log.highWatermark]);
  }
  const place = await events.note({ type: 'release', ...choice, floors: [...floors.values()] });
  await leadership.committed([place]);
  await appendBatches(leadership, place.baseOffset, batches.entries(), []);
}

/** What a release took, read again. Damage may have taken some of it since. */
export interface Retaken {
  /** One for each part. */
  ofParts: readonly Outgoing[];
  /** Its delayed messages, less those with these ids. */
  dueBut(delivered: ReadonlySet<string>): Promise<Outgoing[]>;
}

/** Finishes a release that an earlier leader epoch began. */
export async function resume(
  leadership: Leadership,
  events: EventLog,
  { id, release: { floors } }: { id: number; release: Release },
  { ofParts, dueBut }: Retaken,
): Promise<void> {
  await leadership.committed([{ log: events.log, baseOffset: id }]);
  // A partition that holds one of a release's batches holds its earlier ones too.
  const last = new Map<PartitionLog | undefined, BatchLocation & { sequence: number }>();
  const delivered = new Set<string>();
  for (const [topicId, index, floor] of floors) {
    const log = leadership.partition([topicId, index]);
    if (!log) continue;
    await leadership.scan(log, floor, (batch) => {
      const { extensions, sequence, baseOffset } = batch;
      if (extensions.release !== id) return;
      last.set(log, { log, baseOffset, sequence });
      if (sequence >= ofParts.length) collectIds(batch, delivered);
    });
  }
  const missing = [...[...ofParts, ...(await dueBut(delivered))].entries()].filter(
    ([sequence, { target }]) =>
      sequence >= ofParts.length || sequence > (last.get(leadership.partition(target))?.sequence ?? -1),
  );
  await appendBatches(leadership, id, missing, [...last.values()]);
}

/** Messages that seem to be staged only because damage took the note of their release. */
export interface Delivered {
  ids: Set<string>;
  /** The delayed ones among them were all due before it. */
  untilMs: number;
}

export async function findDelivered(
  leadership: Leadership,
  { offsets, sinceMs }: LostEvents,
): Promise<Delivered> {
  const delivered = { ids: new Set<string>(), untilMs: 0 };
  for (const log of leadership.partitions) {
    const start = await leadership.insist(() => log.offsetAt(sinceMs, log.endOffset));
    await leadership.scan(log, start, (batch) => {
      const { release: id = -1 } = batch.extensions;
      if (!offsets.some(([from, to]) => from <= id && id < to)) return;
      collectIds(batch, delivered.ids);
      // A log's times stay ahead of a clock that has been set back.
      delivered.untilMs = Math.max(delivered.untilMs, Math.min(batch.appendTimeMs, leadership.nowMs));
    });
  }
  return delivered;
}

/** Only a transaction's batch may be compressed. It is released whole, so its first message stands for it. */
function collectIds({ producerId, firstNumber, codec, records }: Batch, ids: Set<string>): void {
  if (codec !== 'none') ids.add(messageId(producerId, firstNumber));
  else {
    for (let position = 0; position < records.length; position = recordEnd(records, position))
      ids.add(messageId(producerId, firstNumber + readRecordNumber(records, position)));
  }
}

/** Resolves once they are committed, and so are the batches at `places`. */
async function appendBatches(
  leadership: Leadership,
  id: number,
  batches: Iterable<[sequence: number, batch: Outgoing]>,
  places: BatchLocation[],
): Promise<void> {
  let orphans = 0;
  for (const [sequence, batch] of batches) {
    const log = leadership.partition(batch.target);
    if (!log) orphans += batch.fields.recordCount;
    else places.push(await leadership.append(log, encodeReleased(batch, id, sequence)));
  }
  if (orphans > 0)
    leadership.logger.warn({ messages: orphans }, 'Dropping staged messages whose topic was deleted');
  await leadership.committed(places);
}
