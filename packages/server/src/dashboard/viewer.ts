/** Who is looking at the page, and what the page may offer them. The routes check every right again. */
import type { Principal } from '@metaq/broker';
import { checkName, likelySpelling } from '@metaq/common/protocol';

/** Whether a user has a right to every name, to some names or to none. */
export type Scope = 'all' | 'some' | 'none';

export interface Viewer {
  /** `null` where the broker has no users, and treats everyone as it treats another broker. */
  user: string | null;
  isAdmin: boolean;
  topics: Scope;
  groups: Scope;
  publishing: Scope;
  /** The existing topics that it may publish to. `null` stands for all that it sees, to keep the answer short. */
  destinations: string[] | null;
}

/** What a send to a name would meet. */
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
    // The right to a group brings the right to its dead-letter topic.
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
