/** Questions about a topic as a whole. */
import type { ReplyOf, RequestOf } from '@metaq/common/protocol';
import type { Service } from './service.ts';

/** The settings have no word for "never", so those of dead-letter topics say it with figures of this size. */
const FOR_EVER_MS = 365_000 * 86_400_000;
const UNLIMITED_BYTES = 2 ** 50;

export function describeRetention(
  { topics }: Service,
  { topicId }: RequestOf<'describeRetention'>,
): ReplyOf<'describeRetention'> {
  const { retention, redrivenRetention } = topics.withPartition(topicId, 0);
  const { action, ageMs, retentionBytes = UNLIMITED_BYTES } = retention;
  return {
    action,
    ageMs: ageMs < FOR_EVER_MS ? ageMs : null,
    retentionBytes: retentionBytes < UNLIMITED_BYTES ? Math.round(retentionBytes) : null,
    redrivenAgeMs: redrivenRetention?.ageMs ?? null,
  };
}

export function countWaiting(
  { topics, staging }: Service,
  { topicId }: RequestOf<'countWaiting'>,
): Promise<ReplyOf<'countWaiting'>> {
  return staging.countWaiting(topics.withPartition(topicId, 0).stored.storedId);
}
