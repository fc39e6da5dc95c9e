/** Tells the page who its user is and which actions to offer. The routes still check every right themselves. */
import type { Principal } from '@metaq/broker';
import { checkName, likelySpelling } from '@metaq/common/protocol';

/** Tells whether a user has a right to all topics or groups, to some of them, or to none. */
export type Scope = 'all' | 'some' | 'none';

export interface Viewer {
  /** This is `null` if the broker has no users configured, in which case every caller may do everything. */
  user: string | null;
  isAdmin: boolean;
  topics: Scope;
  groups: Scope;
  publishing: Scope;
  /** Lists the topics that the user may publish to. `null` means all visible topics, which keeps the reply short. */
  destinations: string[] | null;
}

/** Tells whether a topic that the user wants to publish to exists, and which existing name is most like it. */
export interface Destination {
  exists: boolean;
  nearest: string | null;
}

type Topics = readonly { topic: string }[];

export function viewerOf(principal: Principal, topics: Topics): Viewer {
  const { isAdmin, rights } = principal;
  const scopeOf = (patterns: readonly string[]): Scope =>
    isAdmin || patterns.includes('*') ? 'all' : patterns.length > 0 ? 'some' : 'none';
  const subscribing = scopeOf(rights.subscribe);
  const groups = scopeOf(rights.groups);
  const publishing = scopeOf(rights.publish);
  return {
    user: principal.isBroker ? null : principal.name,
    isAdmin,
    // The right to use a group includes the right to read its dead-letter topic.
    topics: subscribing === 'none' && groups !== 'none' ? 'some' : subscribing,
    groups,
    publishing,
    destinations: subscribing === 'all' && publishing === 'all' ? null : publishable(principal, topics),
  };
}

export function destinationOf(principal: Principal, topic: string, topics: Topics): Destination {
  checkName('topic', topic);
  const allowed = publishable(principal, topics);
  return { exists: allowed.includes(topic), nearest: likelySpelling(topic, allowed) ?? null };
}

function publishable(principal: Principal, topics: Topics): string[] {
  return topics.map(({ topic }) => topic).filter((topic) => principal.mayPublish(topic));
}
