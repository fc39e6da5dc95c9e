/** What the members of a group must agree on: the strategy, and for each topic the tags. */
import { quote } from '@metaq/common/protocol';
import type { MemberNode } from '@metaq/common/zookeeper';

/** Sorted. Absent where every message is read. */
export type Tags = readonly string[] | undefined;

export interface Terms {
  strategy: string;
  topics: ReadonlyMap<string, Tags>;
}

const DEFAULT_STRATEGY = 'range';

export function termsOf({ strategy = DEFAULT_STRATEGY, topics, tags }: MemberNode): Terms {
  const tagsOf = new Map(tags);
  return { strategy, topics: new Map(topics.map((topic) => [topic, tagsOf.get(topic)])) };
}

export function nodeOf({ strategy, topics }: Terms): MemberNode {
  const names = [...topics.keys()].sort();
  const tags = names.flatMap((topic): [string, string[]][] => {
    const list = topics.get(topic);
    return list ? [[topic, [...list]]] : [];
  });
  return {
    topics: names,
    ...(strategy !== DEFAULT_STRATEGY && { strategy }),
    ...(tags.length > 0 && { tags }),
  };
}

/** How `own` departs from `standing` in what bears on `topic`, if it does. It completes "The group ...". */
export function departure(standing: Terms, own: Terms, topic: string): string | undefined {
  if (standing.strategy !== own.strategy) {
    return `has the strategy ${quote(standing.strategy)}, and this consumer ${quote(own.strategy)}`;
  }
  if (!standing.topics.has(topic)) return undefined;
  const [theirs, ours] = [standing, own].map(({ topics }) => describeTags(topics.get(topic)));
  return theirs === ours ? undefined : `reads ${quote(topic)} with ${theirs}, and this consumer with ${ours}`;
}

export function firstDeparture(standing: Terms, own: Terms): string | undefined {
  return Array.from(own.topics.keys(), (topic) => departure(standing, own, topic)).find(Boolean);
}

function describeTags(tags: Tags): string {
  return tags ? `the tags ${tags.map(quote).join(', ')}` : 'no tags';
}
