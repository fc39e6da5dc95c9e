import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@metaq/common/protocol';
import type { LogStore } from '../log/log-store.ts';
import type { OpenStore } from '../log/open-store.ts';
import { bookmarkAt } from './event-log.ts';
import { stagingLog } from './logs.ts';

const TRIM_MS = 1000;
/** On a full disk, releases wait for the space. */
const URGENT_TRIM_MS = 50;

/** Deletes what the leader's last bookmark no longer needs, and never anything by age. Every replica does. */
export async function trimStagingLogs(store: LogStore, logger: Logger, signal: AbortSignal): Promise<void> {
  let trimmedAt = 0;
  for (;;) {
    await sleep(store.problem?.code === 'DISK_FULL' ? URGENT_TRIM_MS : TRIM_MS, undefined, {
      signal,
      ref: false,
    }).catch(() => {});
    if (signal.aborted) return;
    const durableEnd = store.isOpen ? stagingLog(store.current, 0).durableEnd : trimmedAt;
    if (durableEnd === trimmedAt) continue;
    try {
      if (await trim(store.current, durableEnd)) trimmedAt = durableEnd;
    } catch (err) {
      logger.warn({ err }, 'Could not trim the staging logs, and will try again');
      await sleep(TRIM_MS, undefined, { signal, ref: false }).catch(() => {});
    }
  }
}

/** Says whether it has finished. */
async function trim(store: OpenStore, durableEnd: number): Promise<boolean> {
  const log = stagingLog(store, 0);
  const [, [firstFloor, ...laterFloors] = []] = (await bookmarkAt(log, durableEnd)) ?? [];
  if (firstFloor === undefined) return true;
  // These come first, since the checkpoint may need their space.
  for (const [index, floor] of laterFloors.entries()) await store.trim(stagingLog(store, index + 1), floor);
  // A recovery learns of the batches that may be retried from the checkpoint, or else by reading them.
  const keptFrom = log.segmentAt(firstFloor)?.baseOffset ?? 0;
  const needsCheckpoint = log.producers.within(log.startOffset, keptFrom).length > 0;
  if (needsCheckpoint && !(await store.checkpointUnlessFull())) return false;
  await store.trim(log, firstFloor);
  return true;
}
