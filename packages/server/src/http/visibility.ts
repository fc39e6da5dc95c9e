/** Filters the admin client's results by a caller's rights. */
import type { GroupDescription, GroupInfo, TopicDescription, TopicInfo } from '@metaq/admin';
import { totalsOf, type WatchedGroup } from '@metaq/admin/lag';
import type { Principal } from '@metaq/broker';

/** A user who may only publish to a topic sees its name, but not how much it holds. */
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

/** The total lag would reveal the hidden topics, so it is reported as unknown if any topic is hidden. */
function inReadableTopics<Info extends GroupInfo>(info: Info, principal: Principal): Info {
  const topics = info.topics.filter(({ topic }) => principal.maySubscribe(topic));
  return topics.length === info.topics.length ? info : { ...info, topics, lag: null, lagMs: null };
}

/** Limits a group to the topics that the user may read. Its history covers all topics, so it is dropped if any is hidden. */
export function visibleWatchedGroup(group: WatchedGroup, principal: Principal): WatchedGroup {
  const topics = group.members.flatMap(({ topics }) => topics).concat(group.topics.map(({ topic }) => topic));
  if (topics.every((topic) => principal.maySubscribe(topic))) return group;
  const visible = visibleGroup(group, principal);
  return { ...visible, ...totalsOf(visible.partitions), letterCount: null, letterRate: null, history: [] };
}
