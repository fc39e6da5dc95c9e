/**
 * The one way out of staging. A release is committed to the event log first, and its batches are then
 * appended under its id. So whoever leads next can tell which of them are still missing.
 */
import type { PartitionLog } from '../log/partition-log.ts';
import type { Place } from '../replication/term.ts';
import type { Release } from './contents.ts';
import type { EventLog } from './event-log.ts';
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
    if (log) floors.set(log, [...target, log.committedEnd]);
  }
  const place = await events.note({ type: 'release', ...choice, floors: [...floors.values()] });
  await leadership.committed([place]);
  await appendMissing(leadership, place.baseOffset, batches, new Map());
}

/** Finishes a release that an earlier term began. */
export async function resume(
  leadership: Leadership,
  events: EventLog,
  { id, release: { floors } }: { id: number; release: Release },
  batches: readonly Outgoing[],
): Promise<void> {
  await leadership.committed([{ log: events.log, baseOffset: id }]);
  const found = new Map<PartitionLog, Found>();
  for (const [topicId, index, floor] of floors) {
    const log = leadership.partition([topicId, index]);
    if (!log) continue;
    await leadership.scan(log, floor, ({ extensions, sequence, baseOffset }) => {
      if (extensions.release === id) found.set(log, { log, baseOffset, sequence });
    });
  }
  await appendMissing(leadership, id, batches, found);
}

/** The last batch of a release that a partition holds. It holds its earlier ones too. */
interface Found extends Place {
  sequence: number;
}

async function appendMissing(
  leadership: Leadership,
  id: number,
  batches: readonly Outgoing[],
  found: ReadonlyMap<PartitionLog, Found>,
): Promise<void> {
  const places: Place[] = [...found.values()];
  let orphans = 0;
  for (const [sequence, batch] of batches.entries()) {
    const log = leadership.partition(batch.target);
    if (!log) orphans += batch.fields.recordCount;
    else if (sequence > (found.get(log)?.sequence ?? -1))
      places.push(await leadership.append(log, encodeReleased(batch, id, sequence)));
  }
  if (orphans > 0)
    leadership.logger.warn({ messages: orphans }, 'Dropping staged messages whose topic was deleted');
  await leadership.committed(places);
}
