/** A watched group, cut down to some of its topics. */
import { totalsOf, type WatchedGroup } from '@metaq/admin/lag';
import type { Principal } from '@metaq/broker';
import { visibleGroup } from '../http/visibility.ts';

/** The group in the topics that `caller` may read. Its history is of all topics, so it goes with any of them. */
export function asSeenBy(caller: Principal, group: WatchedGroup): WatchedGroup {
  const topics = [
    ...group.topics.map(({ topic }) => topic),
    ...group.members.flatMap(({ topics }) => topics),
  ];
  if (topics.every((topic) => caller.maySubscribe(topic))) return group;
  const visible = visibleGroup(group, caller);
  return { ...visible, ...totalsOf(visible.partitions), letterCount: null, letterRate: null, history: [] };
}

/** The group as if it read only this one of its topics. */
export function inTopic(topic: string, group: WatchedGroup): WatchedGroup {
  if (group.topics.length === 1) return group;
  const partitions = group.partitions.filter((each) => each.topic === topic);
  const topics = group.topics.filter((each) => each.topic === topic);
  return { ...group, ...totalsOf(partitions), topics, partitions, letterRate: null, history: [] };
}
