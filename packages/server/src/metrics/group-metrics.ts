import type { WatchedGroup, WatchedPartition } from '@metaq/admin/lag';
import type { Principal } from '@metaq/broker';
import { parsePartition } from '@metaq/common/protocol';
import { visibleWatchedGroup } from '../http/visibility.ts';
import { gauge, type MetricFamily, type Sample } from './metric-family.ts';

/** Sums one group's lag over the partitions of one topic on one broker. */
interface GroupLag {
  labels?: { group: string; topic: string };
  lag: number;
  lagMs: number;
  expired: number;
  unowned: number;
  retrying: number;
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
    .flatMap((group) => lagsOf(visibleWatchedGroup(group, caller), brokerId))
    .sort((a, b) => b.lagMs - a.lagMs);
  const lags = all.slice(0, MAX_LABELLED_LAGS);
  if (all.length > lags.length) lags.push(all.slice(MAX_LABELLED_LAGS).reduce(add, noLag()));

  const each = (field: Exclude<keyof GroupLag, 'labels'>, divisor = 1): Sample[] =>
    lags.map((entry) => ({ labels: entry.labels, value: entry[field] / divisor }));
  const named = new Set(lags.map(({ labels }) => labels?.group));
  const members = seen
    .filter(({ group }) => named.has(group))
    .map(({ group, memberCount }) => ({ labels: { group }, value: memberCount }));
  const expired = each('expired');
  return [
    gauge('metaq_groups_known', '1 if this scrape could read the groups and all their lag here.', isComplete),
    gauge('metaq_group_lag_messages', 'Stored messages past the committed offsets.', each('lag')),
    gauge('metaq_group_lag_seconds', 'The age of the oldest of them.', each('lagMs', 1000)),
    gauge(
      'metaq_group_expired_messages',
      'Messages that retention took before the group read them.',
      expired,
    ),
    gauge('metaq_group_unowned_partitions', 'Partitions that no member owns.', each('unowned')),
    gauge('metaq_group_retrying_partitions', 'Partitions held up by a message that fails.', each('retrying')),
    gauge('metaq_group_members', 'Members of the whole group.', members),
  ];
}

function lagsOf({ group, partitions }: WatchedGroup, brokerId: number): GroupLag[] {
  const byTopic = new Map<string, GroupLag>();
  for (const { topic, partition, lag, lagMs, expired, owner, retry } of partitions) {
    if (lag === null || parsePartition(partition).brokerId !== brokerId) continue;
    const part = {
      lag,
      lagMs: lagMs ?? 0,
      expired: expired ?? 0,
      unowned: Number(owner === null),
      retrying: Number(retry !== null),
    };
    byTopic.set(topic, add(byTopic.get(topic) ?? { ...noLag(), labels: { group, topic } }, part));
  }
  return [...byTopic.values()];
}

function noLag(): GroupLag {
  return { lag: 0, lagMs: 0, expired: 0, unowned: 0, retrying: 0 };
}

function add(sum: GroupLag, part: GroupLag): GroupLag {
  return {
    labels: sum.labels,
    lag: sum.lag + part.lag,
    lagMs: Math.max(sum.lagMs, part.lagMs),
    expired: sum.expired + part.expired,
    unowned: sum.unowned + part.unowned,
    retrying: sum.retrying + part.retrying,
  };
}
