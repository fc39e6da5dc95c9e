import { type Logger, OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import type { OpenStore } from '../log/open-store.ts';
import type { Admission } from './admission.ts';

/** How many the offsets show. A registry that has been adopted or restored has no other record of them. */
export function lossesIn(store: OpenStore): number {
  const highest = store.logs.reduce((most, log) => Math.max(most, log.endOffset, log.floorOffset), 0);
  return Math.floor(highest / OFFSETS_PER_LOSS);
}

/** Says what may be lost, and makes every log owe a gap for it. This comes before the registry is changed. */
export async function acceptLoss(store: OpenStore, { found }: Admission, logger: Logger): Promise<void> {
  const nextOffset = (Math.max(found?.losses ?? 0, lossesIn(store)) + 1) * OFFSETS_PER_LOSS;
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
