import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@metaq/common/protocol';
import type { LogStore } from '../log/log-store.ts';
import type { OpenStore } from '../log/open-store.ts';
import { bookmarkAt } from './event-log.ts';
import { stagingLog } from './logs.ts';

const TRIM_MS = 1000;

/** Deletes what the leader's last bookmark no longer needs, and never anything by age. Every replica does. */
export async function trimStagingLogs(store: LogStore, logger: Logger, signal: AbortSignal): Promise<void> {
  let trimmedAt = 0;
  for (;;) {
    await sleep(TRIM_MS, undefined, { signal, ref: false }).catch(() => {});
    if (signal.aborted) return;
    const durableEnd = store.isOpen ? stagingLog(store.current, 0).durableEnd : trimmedAt;
    if (durableEnd === trimmedAt) continue;
    try {
      await trim(store.current, durableEnd);
      trimmedAt = durableEnd;
    } catch (err) {
      logger.warn({ err }, 'Could not trim the staging logs, and will try again');
    }
  }
}

async function trim(store: OpenStore, durableEnd: number): Promise<void> {
  const log = stagingLog(store, 0);
  const [, floors = []] = (await bookmarkAt(log, durableEnd)) ?? [];
  // A recovery learns of the batches that may be retried from the checkpoint, or else by reading them.
  const keptFrom = log.segmentAt(floors[0] ?? 0)?.baseOffset ?? 0;
  if (log.producers.within(log.startOffset, keptFrom).length > 0) await store.checkpoint();
  for (const [tier, floor] of floors.entries()) await store.trim(stagingLog(store, tier), floor);
}
