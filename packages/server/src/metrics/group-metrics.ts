import type { WatchedGroup, WatchedPartition } from '@metaq/admin/lag';
import type { Principal } from '@metaq/broker';
import { parsePartition } from '@metaq/common/protocol';
import { visibleWatchedGroup } from '../http/visibility.ts';
import { gauge, type MetricFamily, type Sample } from './metric-family.ts';

/** The partitions that one sample covers: those of one group and topic on this broker, or all that have no labels. */
interface LagSeries {
  labels?: { group: string; topic: string };
  partitions: WatchedPartition[];
}

export const MAX_LABELLED_LAGS = 2000;

/** Each leader reports only its own partitions, so that a sum over the cluster counts each partition once. */
export function groupMetrics(
  groups: readonly WatchedGroup[] | undefined,
  brokerId: number,
  caller: Principal,
): MetricFamily[] {
  const isUnknown = ({ partition, offset, lag }: WatchedPartition): boolean =>
    lag === null && offset !== null && parsePartition(partition).brokerId === brokerId;
  const isComplete = groups?.every(({ partitions }) => !partitions.some(isUnknown)) ?? false;

  const seen = groups?.filter(({ group }) => caller.mayUseGroup(group)) ?? [];
  const all = seen
    .flatMap((group) => seriesOf(visibleWatchedGroup(group, caller), brokerId))
    .sort((a, b) => oldestMs(b) - oldestMs(a));
  const lags = all.slice(0, MAX_LABELLED_LAGS);
  const rest = all.slice(MAX_LABELLED_LAGS).flatMap(({ partitions }) => partitions);
  if (rest.length > 0) lags.push({ partitions: rest });
  const sums = (measure: (partition: WatchedPartition) => number | boolean | null): Sample[] =>
    lags.map(({ labels, partitions }) => ({
      labels,
      value: partitions.reduce((sum, each) => sum + Number(measure(each) ?? 0), 0),
    }));
  const named = new Set(lags.map(({ labels }) => labels?.group));
  const members = seen
    .filter(({ group }) => named.has(group))
    .map(({ group, memberCount }) => ({ labels: { group }, value: memberCount }));
  const ages = lags.map((series) => ({ labels: series.labels, value: oldestMs(series) / 1000 }));
  const [lag, expired] = [sums(({ lag }) => lag), sums(({ expired }) => expired)];
  const [unowned, retrying] = [sums(({ owner }) => owner === null), sums(({ retry }) => retry !== null)];
  return [
    gauge('metaq_groups_known', '1 if this scrape could read the groups and all their lag here.', isComplete),
    gauge('metaq_group_lag_messages', 'Stored messages past the committed offsets.', lag),
    gauge('metaq_group_lag_seconds', 'The age of the oldest of them.', ages),
    gauge(
      'metaq_group_expired_messages',
      'Messages that retention took before the group read them.',
      expired,
    ),
    gauge('metaq_group_unowned_partitions', 'Partitions that no member owns.', unowned),
    gauge('metaq_group_retrying_partitions', 'Partitions held up by a message that fails.', retrying),
    gauge('metaq_group_members', 'Members of the whole group.', members),
  ];
}

function seriesOf({ group, partitions }: WatchedGroup, brokerId: number): LagSeries[] {
  const byTopic = new Map<string, WatchedPartition[]>();
  for (const each of partitions) {
    if (each.lag === null || parsePartition(each.partition).brokerId !== brokerId) continue;
    if (!byTopic.get(each.topic)?.push(each)) byTopic.set(each.topic, [each]);
  }
  return Array.from(byTopic, ([topic, partitions]) => ({ labels: { group, topic }, partitions }));
}

function oldestMs({ partitions }: LagSeries): number {
  return partitions.reduce((oldest, { lagMs }) => Math.max(oldest, lagMs ?? 0), 0);
}
