import { sleepUnlessAborted } from '@metaq/common/async';
import type { Logger } from '@metaq/common/protocol';
import type { LogStore } from '../log/log-store.ts';
import type { OpenLogStore } from '../log/open-log-store.ts';
import { snapshotPointerAt } from './event-log.ts';
import { stagingLog } from './logs.ts';

const TRIM_MS = 1000;
/** The interval while the disk is full, when releases are waiting for the space. */
const URGENT_TRIM_MS = 50;

/** Runs on every replica, and deletes the segments that the last snapshot does not need. Age plays no part. */
export async function trimStagingLogs(store: LogStore, logger: Logger, signal: AbortSignal): Promise<void> {
  const sleep = (delayMs: number): Promise<unknown> => sleepUnlessAborted(delayMs, { signal, ref: false });
  let trimmedAt = 0;
  for (;;) {
    await sleep(store.problem?.code === 'DISK_FULL' ? URGENT_TRIM_MS : TRIM_MS);
    if (signal.aborted) return;
    const durableEnd = store.isOpen ? stagingLog(store.current, 0).durableEnd : trimmedAt;
    if (durableEnd === trimmedAt) continue;
    try {
      if (await trim(store.current, durableEnd)) trimmedAt = durableEnd;
    } catch (err) {
      logger.warn({ err }, 'Could not trim the staging logs, and will try again');
      await sleep(TRIM_MS);
    }
  }
}

/** Returns false if the trim must be tried again later. */
async function trim(store: OpenLogStore, durableEnd: number): Promise<boolean> {
  const log = stagingLog(store, 0);
  const [, [firstFloor, ...laterFloors] = []] = (await snapshotPointerAt(log, durableEnd)) ?? [];
  if (firstFloor === undefined) return true;
  // The later tiers are trimmed first, since the checkpoint below may need their space.
  for (const [index, floor] of laterFloors.entries()) await store.trim(stagingLog(store, index + 1), floor);
  // Recovery finds producers' sequence numbers in the checkpoint or in the segments, so they are checkpointed before
  // deletion.
  const keptFrom = log.segmentAt(firstFloor)?.baseOffset ?? 0;
  const needsCheckpoint = log.producers.within(log.startOffset, keptFrom).length > 0;
  if (needsCheckpoint && !(await store.checkpointUnlessFull())) return false;
  await store.trim(log, firstFloor);
  return true;
}
