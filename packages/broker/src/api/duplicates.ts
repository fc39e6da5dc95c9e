import { MetaqError, type PartitionRef } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import { hasKnownExtensions } from './batch-check.ts';
import type { Service } from './service.ts';

/** Where the batch that this one repeats is, if it repeats one. */
export function originalOf(
  service: Service,
  [topicId, index]: PartitionRef,
  batch: Batch,
): BatchLocation | undefined {
  const topic = service.topics.withPartition(topicId, index);
  if (batch.kind === 'staging')
    return hasKnownExtensions(batch)
      ? service.staging.originalOf(batch, [topic.stored.storedId, index])
      : undefined;
  const log = topic.log(index);
  const baseOffset = log.producers.originalOf(batch);
  return baseOffset === undefined ? undefined : { log, baseOffset };
}

/** Like `originalOf`, ahead of the batch's turn, which is when any refusal is made. */
export function suspectedOriginalOf(
  service: Service,
  partition: PartitionRef,
  batch: Batch,
): BatchLocation | undefined {
  try {
    return originalOf(service, partition, batch);
  } catch {
    return undefined;
  }
}

/** Rejects unless a retry may be acknowledged in this one's name. Only a read can tell: damage is found by reading. */
export async function checkReadable({ log, baseOffset }: BatchLocation): Promise<void> {
  if (baseOffset >= log.durableEnd) return;
  const { gap, hole } = await log.inspect(baseOffset, baseOffset + 1, ({ gap, hole }) => ({
    gap,
    hole,
  }));
  if (gap?.reason !== 'damage') return;
  const subject = `An earlier attempt stored the batch at offset ${baseOffset} of ${log.key}`;
  // Consumers may have had it before the damage.
  const details = { outcome: 'unknown' } as const;
  throw hole?.isLost === false
    ? new MetaqError('REPAIRING', `${subject}, which is being repaired.`, details)
    : new MetaqError('DAMAGED', `${subject}, and every copy of that is damaged.`, details);
}
