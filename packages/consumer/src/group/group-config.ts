/** The config that the members of a group must agree on: the assignment strategy, and the tags for each topic. */
import { quote } from '@metaq/common/protocol';
import type { MemberNode } from '@metaq/common/zookeeper';

/** A subscription's tags, sorted. A subscription without tags reads every message. */
export type Tags = readonly string[] | undefined;

export interface GroupConfig {
  strategy: string;
  topics: ReadonlyMap<string, Tags>;
}

const DEFAULT_STRATEGY = 'range';

export function configOf({ strategy = DEFAULT_STRATEGY, topics, tags }: MemberNode): GroupConfig {
  const tagsOf = new Map(tags);
  return { strategy, topics: new Map(topics.map((topic) => [topic, tagsOf.get(topic)])) };
}

export function nodeOf({ strategy, topics }: GroupConfig): MemberNode {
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

/**
 * Describes how `own` differs from `current` for `topic`, if it does. The text completes the sentence "The group ...".
 */
export function differenceFor(current: GroupConfig, own: GroupConfig, topic: string): string | undefined {
  if (current.strategy !== own.strategy) {
    return `has the strategy ${quote(current.strategy)}, and this consumer ${quote(own.strategy)}`;
  }
  if (!current.topics.has(topic)) return undefined;
  const [theirs, ours] = [current, own].map(({ topics }) => describeTags(topics.get(topic)));
  return theirs === ours ? undefined : `reads ${quote(topic)} with ${theirs}, and this consumer with ${ours}`;
}

export function firstDifference(current: GroupConfig, own: GroupConfig): string | undefined {
  return Array.from(own.topics.keys(), (topic) => differenceFor(current, own, topic)).find(Boolean);
}

function describeTags(tags: Tags): string {
  return tags ? `the tags ${tags.map(quote).join(', ')}` : 'no tags';
}
