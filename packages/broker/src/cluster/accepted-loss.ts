import { type Logger, OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import type { OpenLogStore } from '../log/open-log-store.ts';
import type { Admission } from './admission.ts';

/** Counts the accepted data losses from the offsets, which jump at each one. ZooKeeper may have lost its own count. */
export function lossesIn(store: OpenLogStore): number {
  const highest = store.logs.reduce((most, log) => Math.max(most, log.endOffset, log.floorOffset), 0);
  return Math.floor(highest / OFFSETS_PER_LOSS);
}

/** Logs what may be lost, and raises each log's floor so that the leader appends a gap. Call it before registering. */
export async function acceptLoss(
  store: OpenLogStore,
  { replicaSet }: Admission,
  logger: Logger,
): Promise<void> {
  const nextOffset = (Math.max(replicaSet?.losses ?? 0, lossesIn(store)) + 1) * OFFSETS_PER_LOSS;
  for (const log of store.logs) {
    log.raiseFloor(nextOffset);
    const since = log.lastTimeMs > 0 ? `after ${new Date(log.lastTimeMs).toISOString()}` : 'so far';
    logger.warn(
      { partition: log.key, fromOffset: log.endOffset, nextOffset },
      `Accepting the loss of any message stored ${since}. Consumers are told of a gap`,
    );
  }
  await store.checkpoint();
}
