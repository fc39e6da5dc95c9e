/** Cuts the admin client's results down to what a caller has rights to. */
import type { GroupDescription, GroupInfo, TopicDescription, TopicInfo } from '@metaq/admin';
import { totalsOf, type WatchedGroup } from '@metaq/admin/lag';
import type { Principal } from '@metaq/broker';

/** One who may only publish to a topic is not told how much it holds. */
export function visibleTopics(topics: TopicInfo[], principal: Principal): TopicInfo[] {
  return topics.flatMap((info) => {
    if (principal.maySubscribe(info.topic)) return info;
    return principal.mayPublish(info.topic) ? { ...info, messages: null, bytes: null } : [];
  });
}

export function visibleTopic(description: TopicDescription, principal: Principal): TopicDescription {
  return { ...description, groups: description.groups.filter((group) => principal.mayUseGroup(group)) };
}

export function visibleGroups(groups: GroupInfo[], principal: Principal): GroupInfo[] {
  return groups
    .filter(({ group }) => principal.mayUseGroup(group))
    .map((info) => inReadableTopics(info, principal));
}

export function visibleGroup<Group extends GroupDescription>(
  description: Group,
  principal: Principal,
): Group {
  return {
    ...inReadableTopics(description, principal),
    members: description.members.map((member) => ({
      ...member,
      topics: member.topics.filter((topic) => principal.maySubscribe(topic)),
    })),
    partitions: description.partitions.filter(({ topic }) => principal.maySubscribe(topic)),
  };
}

/** The totals would tell of the other topics, so with any of those they are unknown. */
function inReadableTopics<Info extends GroupInfo>(info: Info, principal: Principal): Info {
  const topics = info.topics.filter(({ topic }) => principal.maySubscribe(topic));
  return topics.length === info.topics.length ? info : { ...info, topics, lag: null, lagMs: null };
}

/** The group in the topics that `principal` may read. Its history is of all topics, so it goes with any of them. */
export function visibleWatchedGroup(group: WatchedGroup, principal: Principal): WatchedGroup {
  const topics = group.members.flatMap(({ topics }) => topics).concat(group.topics.map(({ topic }) => topic));
  if (topics.every((topic) => principal.maySubscribe(topic))) return group;
  const visible = visibleGroup(group, principal);
  return { ...visible, ...totalsOf(visible.partitions), letterCount: null, letterRate: null, history: [] };
}
