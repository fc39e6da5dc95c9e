/** Recognizes a batch that its producer has sent before, so that a retry is acknowledged and not stored twice. */
import { MetaqError } from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { BatchLocation } from '../replication/leader-epoch.ts';
import type { Staging } from '../staging/staging.ts';
import type { HostedTopic } from '../topics/hosted-topic.ts';
import { hasKnownExtensions } from './batch-check.ts';

/** If the batch is a retry, returns where its original is stored. */
export function findOriginal(
  staging: Staging,
  topic: HostedTopic,
  index: number,
  batch: Batch,
): BatchLocation | undefined {
  if (batch.kind === 'staging')
    return hasKnownExtensions(batch) ? staging.originalOf(batch, [topic.stored.storedId, index]) : undefined;
  const log = topic.log(index);
  const baseOffset = log.producers.originalOf(batch);
  return baseOffset === undefined ? undefined : { log, baseOffset };
}

/** Rejects if the original of a retry is damaged, since the retry must then not be acknowledged. Only a read finds damage. */
export async function checkReadable({ log, baseOffset }: BatchLocation): Promise<void> {
  if (baseOffset >= log.durableEnd) return;
  const { gap, hole } = await log.inspect(baseOffset, baseOffset + 1, ({ gap, hole }) => ({ gap, hole }));
  if (gap?.reason !== 'damage') return;
  const subject = `An earlier attempt stored the batch at offset ${baseOffset} of ${log.key}`;
  // The outcome is unknown, because consumers may have read the batch before it was damaged.
  const details = { outcome: 'unknown' } as const;
  throw hole?.isLost === false
    ? new MetaqError('REPAIRING', `${subject}, which is being repaired.`, details)
    : new MetaqError('DAMAGED', `${subject}, and every copy of that is damaged.`, details);
}
